//! Where Runners live. In the local environment they are detached processes on this machine.

mod launch;
mod local;
mod place;
mod process;
mod stranger;
mod sweep;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use holdover_config::{RunnerChoice, Secret};
use holdover_protocol::Identity;
use holdover_protocol::credential::Token;
use url::Url;

pub(crate) use self::local::Local;
pub use self::place::{Host, Place, path_component, session_dir};
pub use self::process::Process;
pub(crate) use self::sweep::{Swept, sweep_session};

/// What an environment knows of a Runner.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    Alive(Process),
    /// Proven. `diagnostics` is the end of its stderr, or why it could not be started.
    Exited {
        diagnostics: String,
    },
    /// It has exited, along with its agent, and its directory is gone.
    Removed,
    /// It is out of this server's sight, which is never a sign that it is dead.
    Unknown,
}

/// Everything needed to start one Runner. Using it twice starts one.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub place: Place,
    pub identity: Identity,
    pub ticket: Token,
    pub connect_url: Url,
    pub version: String,
    pub digest: String,
    pub grace: Duration,
    /// After this much silence the built-in Runner redials.
    pub silence: Duration,
    pub runner: RunnerChoice,
    pub env: BTreeMap<String, Secret>,
    pub workspace: PathBuf,
}
