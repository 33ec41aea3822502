//! Who Postgres runs as.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User};

use super::DevError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Account {
    Ours,
    /// We are root, which Postgres refuses to be.
    Unprivileged {
        uid: u32,
        gid: u32,
    },
}

impl Account {
    pub fn choose(data: &Path) -> Result<Account, DevError> {
        if !Uid::effective().is_root() {
            return Ok(Account::Ours);
        }
        if let Some(owner) = data.metadata().ok().filter(|owner| owner.uid() != 0) {
            return Ok(Account::Unprivileged { uid: owner.uid(), gid: owner.gid() });
        }
        // initdb wants a user with a name, so an unused id will not do.
        let user =
            ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
        let user = user.ok_or(DevError::NoAccount)?;
        Ok(Account::Unprivileged { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    pub fn give(self, file: &File) -> io::Result<()> {
        let Account::Unprivileged { uid, gid } = self else { return Ok(()) };
        std::os::unix::fs::fchown(file, Some(uid), Some(gid))
    }

    /// A command that inherits none of our secrets and no `PG*` variable.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let inherited =
            ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(inherited.into_iter().flatten()).env("LC_ALL", "C");
        command.current_dir("/").stdin(Stdio::null());
        if let Account::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }
}
