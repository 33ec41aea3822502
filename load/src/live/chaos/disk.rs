//! Looks for files that a server writes anywhere but on the Runners' disk.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use procfs::process::{FDInfo, FDPermissions, FDTarget, Process};
use tempfile::TempDir;

use super::breach::{Breach, Findings};
use super::entries;

pub struct ServerDisk {
    /// Every server's working, home and temporary directory.
    empty: TempDir,
    /// Where the servers' configuration and logs are.
    config_dir: PathBuf,
    runners_dir: PathBuf,
    /// Files that servers may have inherited from whoever started this process.
    inherited: HashSet<PathBuf>,
}

impl ServerDisk {
    pub fn new(config_dir: &Path, runners_dir: &Path) -> Result<Self> {
        let empty = TempDir::with_prefix("holdover-load-")?;
        // Making a file there changes this, even if the file is removed again.
        File::open(&empty)?.set_modified(SystemTime::UNIX_EPOCH)?;
        fs::create_dir_all(runners_dir)?;
        Ok(Self {
            empty,
            config_dir: config_dir.canonicalize()?,
            runners_dir: runners_dir.canonicalize()?,
            inherited: open_for_writing(std::process::id()),
        })
    }

    pub fn give_to(&self, server: &mut Command) {
        let empty = self.empty.path();
        server.current_dir(empty).env("HOME", empty).env("TMPDIR", empty);
    }

    /// A server hides its descriptors from its own user, so this sees something only for root.
    pub fn judge_open_files(&self, server: u32, findings: &Findings) {
        // In one reading, a descriptor that is reused can show one file's path with another's mode.
        let (first, second) = (open_for_writing(server), open_for_writing(server));
        for path in first.intersection(&second).filter(|path| !self.inherited.contains(*path)) {
            if !path.starts_with(&self.runners_dir) && !path.starts_with("/dev") {
                findings.breach(Breach::FilesWritten, path.display());
            }
        }
    }

    pub fn judge_directories(&self, findings: &Findings) -> Result<()> {
        if self.empty.path().metadata()?.modified()? != SystemTime::UNIX_EPOCH {
            let left = Vec::from_iter(entries(self.empty.path()));
            findings
                .breach(Breach::FilesWritten, format_args!("in a server's home: {left:?} is left"));
        }
        for path in entries(&self.config_dir).filter(|path| *path != self.runners_dir) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name != "holdover.toml" && !(name.starts_with("server ") && name.ends_with(".log")) {
                findings.breach(Breach::FilesWritten, path.display());
            }
        }
        Ok(())
    }
}

/// But for standard input, output and error.
fn open_for_writing(pid: u32) -> HashSet<PathBuf> {
    let path = |open: FDInfo| {
        let counts = open.fd > 2 && open.mode().contains(FDPermissions::WRITE);
        match open.target {
            FDTarget::Path(path) if counts => Some(path),
            _ => None,
        }
    };
    let open = Process::new(pid.cast_signed()).and_then(|process| process.fd());
    open.into_iter().flatten().flatten().filter_map(path).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::Stdio;

    use super::*;

    /// The breaches of a server that runs these commands, with `$0` beside its configuration.
    fn breaches(commands: &str) -> usize {
        let (dir, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let disk = ServerDisk::new(dir.path(), &dir.path().join("runners")).unwrap();
        let mut server = Command::new("/bin/sh");
        server
            .arg("-c")
            .arg(format!("{commands}; echo; read -r _"))
            .args([&dir, &elsewhere].map(TempDir::path));
        disk.give_to(&mut server);
        let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        server.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let found = Findings::of(|findings| {
            disk.judge_open_files(server.id(), findings);
            disk.judge_directories(findings).unwrap();
        });
        server.wait().unwrap();
        found.len()
    }

    #[test]
    fn a_file_is_noticed_unless_it_is_on_the_runners_disk() {
        assert_eq!(breaches(r#"exec 3>"$0/runners/log" 4</bin/sh 5>/dev/null"#), 0);
        assert_eq!(breaches(r#": >"$TMPDIR/brief"; rm "$HOME/brief""#), 1);
        assert_eq!(breaches(r#": >"$0/cache""#), 1);
        assert_eq!(breaches(r#"exec 3>"$1/spool""#), 1);
    }
}
