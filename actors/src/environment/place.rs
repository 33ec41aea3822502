//! The machine and the directories of a local Runner.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use holdover_storage::{Lineage, SessionId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The scope in which a pid means something.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    /// Only for people: it can change while everything runs on.
    pub name: String,
    /// The kernel's boot and the pid namespace.
    pub scope: String,
}

impl Host {
    pub fn current() -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let namespace = fs::read_link("/proc/self/ns/pid")?;
        Ok(Self {
            name: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            scope: format!("{}/{}", boot.trim(), namespace.display()),
        })
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.scope == other.scope
    }
}

/// One launch of one Runner. A session's launches are ordered by `(run_number, launch)`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub host: Host,
    pub session_dir: PathBuf,
    pub run_number: i32,
    pub launch: u32,
}

impl Place {
    /// The place for a run's next launch.
    pub fn new(host: &Host, state_dir: &Path, lineage: Lineage, previous: Option<Self>) -> Self {
        let previous = previous.filter(|previous| previous.run_number == lineage.number);
        Self {
            host: host.clone(),
            session_dir: session_dir(state_dir, lineage.session),
            run_number: lineage.number,
            launch: previous.map_or(1, |previous| previous.launch + 1),
        }
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.session_dir.join(format!("runner-{}-{}", self.run_number, self.launch))
    }

    /// It outlives each Runner, because the provider keeps its session there.
    pub(super) fn home(&self) -> PathBuf {
        self.session_dir.join("home")
    }

    /// The session's launches before this one that still have a directory. A later one is never
    /// included, so that an owner which thaws cannot end its successor's Runner.
    pub(super) fn earlier(&self) -> Vec<Self> {
        let place = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (run_number, launch) = name.to_str()?.strip_prefix("runner-")?.split_once('-')?;
            let (run_number, launch) = (run_number.parse().ok()?, launch.parse().ok()?);
            let earlier = (run_number, launch) < (self.run_number, self.launch);
            earlier.then(|| Self { run_number, launch, ..self.clone() })
        };
        fs::read_dir(&self.session_dir).into_iter().flatten().flatten().filter_map(place).collect()
    }
}

pub fn session_dir(state_dir: &Path, session: SessionId) -> PathBuf {
    state_dir.join("sessions").join(session.to_string())
}

/// A name as one path component that no other name shares, and that leads nowhere else.
pub fn path_component(name: &str) -> String {
    const LONGEST: usize = 160;
    let mut component = String::new();
    for (index, c) in name.char_indices() {
        if c.is_alphanumeric() || c == '_' || index > 0 && matches!(c, '-' | '.') {
            component.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(component, "%{byte:02X}");
            }
        }
    }
    if component.len() > LONGEST {
        component.truncate(component.floor_char_boundary(LONGEST));
        component = format!("{component}~{}", const_hex::encode(Sha256::digest(name)));
    }
    component
}

#[cfg(test)]
mod tests {
    use super::path_component;

    #[test]
    fn no_name_leaves_its_directory() {
        assert_eq!(path_component("invoice-7.v2"), "invoice-7.v2");
        assert_eq!(path_component("請求書"), "請求書");
        assert_eq!(path_component(".."), "%2E.");
        assert_eq!(path_component("../{task} $(x)"), "%2E.%2F%7Btask%7D%20%24%28x%29");
        assert_ne!(path_component("a/b"), path_component("a%2Fb"));
        let long = |end| path_component(&format!("{}{end}", "語".repeat(199)));
        assert!(long('a') != long('b') && long('a').len() <= 255);
    }
}
