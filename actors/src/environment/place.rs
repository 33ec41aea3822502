//! Where one launch of a Runner is: its host, and its paths there.

use std::cmp::Reverse;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use holdover_config::environment::Environment;
use holdover_storage::{Lineage, SessionId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Host;

/// How the names of a launch's directory and of its marker begin.
const DIRECTORY: &str = "runner-";
const MARKER: &str = "launch-";

/// One launch of one Runner. A session's launches are ordered by `(run_number, launch)`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub host: Host,
    pub session_dir: PathBuf,
    pub run_number: i32,
    pub launch: u32,
}

impl Place {
    /// The place for a run's next launch by a server on `here`.
    pub fn new(
        here: &Host,
        environment: &Environment,
        lineage: Lineage,
        previous: Option<Self>,
    ) -> Self {
        let previous = previous.filter(|previous| previous.run_number == lineage.number);
        Self {
            run_number: lineage.number,
            launch: previous.map_or(1, |previous| previous.launch + 1),
            ..Self::of_session(here, environment, lineage.session)
        }
    }

    /// Stands for the session, and for none of its launches.
    pub(crate) fn of_session(here: &Host, environment: &Environment, session: SessionId) -> Self {
        let session_dir = environment.state_dir.join("sessions").join(session.to_string());
        Self { host: Host::of(environment, here), session_dir, run_number: 0, launch: 0 }
    }

    /// The session's id.
    pub(crate) fn session(&self) -> &str {
        self.session_dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Names the launch within its session.
    pub(crate) fn label(&self) -> String {
        format!("{}-{}", self.run_number, self.launch)
    }

    /// The session's launch that has this [`label`](Self::label).
    pub(crate) fn labelled(&self, label: &str) -> Option<Self> {
        let (run_number, launch) = label.split_once('-')?;
        let (run_number, launch) = (run_number.parse().ok()?, launch.parse().ok()?);
        Some(Self { run_number, launch, ..self.clone() })
    }

    pub(super) fn precedes(&self, other: &Self) -> bool {
        (self.run_number, self.launch) < (other.run_number, other.launch)
    }

    /// The Runner's own directory, which is removed when it has ended.
    pub(super) fn dir(&self) -> PathBuf {
        self.session_dir.join(format!("{DIRECTORY}{}", self.label()))
    }

    pub(super) fn state(&self) -> PathBuf {
        self.dir().join("state")
    }

    pub(crate) fn ca_bundle(&self) -> PathBuf {
        self.dir().join("ca.pem")
    }

    pub(super) fn marker(&self) -> PathBuf {
        self.session_dir.join(format!("{MARKER}{}", self.label()))
    }

    pub(super) fn log(&self) -> PathBuf {
        self.marker().with_extension("log")
    }

    /// The agent's home. It outlives each Runner, because the provider keeps its session there.
    pub(crate) fn home(&self) -> PathBuf {
        self.session_dir.join("home")
    }

    /// The session's launches that still have a directory.
    pub(super) fn with_directories(&self) -> Vec<Self> {
        self.listed(DIRECTORY)
    }

    /// Removes the marker and the log of all but the session's latest launches.
    pub(super) fn forget_all_but(&self, kept: usize) {
        let mut marked = self.listed(MARKER);
        marked.sort_by_key(|place| Reverse((place.run_number, place.launch)));
        for old in marked.iter().skip(kept).filter(|old| !old.dir().exists()) {
            // What is left goes with the session.
            let _ = (fs::remove_file(old.log()), fs::remove_file(old.marker()));
        }
    }

    fn listed(&self, prefix: &str) -> Vec<Self> {
        let place =
            |entry: fs::DirEntry| self.labelled(entry.file_name().to_str()?.strip_prefix(prefix)?);
        fs::read_dir(&self.session_dir).into_iter().flatten().flatten().filter_map(place).collect()
    }
}

/// A name as one path component that no other name shares, and that leads nowhere else.
pub(crate) fn path_component(name: &str) -> String {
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
