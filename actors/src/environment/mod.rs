//! Where Runners live.
//!
//! Each kind of environment is a `Driver`. What is done on a Runner's machine is written once, in
//! [`Site`]: the server calls it for `local`, and elsewhere a `holdover` there does, on request.

mod command;
mod daytona;
mod driver;
mod drivers;
mod external;
mod launch;
mod logs;
mod marker;
mod place;
mod process;
mod remote;
mod request;
mod service;
mod site;
mod ssh;
mod staged;
mod stranger;
mod task;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use holdover_config::Secret;
use holdover_protocol::Identity;
use holdover_protocol::credential::Token;
use holdover_protocol::endpoint::Endpoint;
use serde::{Deserialize, Serialize};

pub use self::driver::Fault;
pub(crate) use self::driver::{Driver, MayStart, Route};
pub(crate) use self::drivers::Drivers;
pub use self::place::{Host, Place, path_component, session_dir};
pub use self::process::Process;
use self::remote::{Courier, Remote};
pub use self::request::{MAX_REQUEST_BYTES, SITE_PATH};
pub use self::site::Site;
use self::staged::{Input, Program, Shell, Staged};

/// How much of a Runner's log is read, from its end.
const LOG_BYTES: usize = 256 * 1024;
/// JSON takes up to six bytes for one.
const MAX_REPLY_BYTES: usize = 8 * LOG_BYTES;
/// How much of it goes into a run's error.
const DIAGNOSTIC_BYTES: usize = 1024;

/// What an environment knows of a Runner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Alive(Process),
    /// Alive, in an environment that names no process.
    Running,
    /// Proven. `diagnostics` is the end of its stderr, or why it could not be started.
    Exited {
        diagnostics: String,
    },
    /// There is none of that name. A launch that is still under way could yet make one.
    Absent,
    /// It has exited, along with its agent, and its directory is gone.
    Removed,
    /// It is out of sight, which is never a sign that it is dead.
    Unknown,
}

/// What became of the directory of a session that cannot be continued.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Swept {
    Absent,
    Removed,
    Left,
    /// The environment is not set to remove it, and was not asked.
    Kept,
}

/// Everything needed to start one Runner. Using it twice starts one.
///
/// A `holdover` of another release may read it, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub place: Place,
    pub identity: Identity,
    pub ticket: Token,
    pub endpoint: Endpoint,
    /// PEM, for the file that `endpoint` names.
    pub ca_bundle: Option<String>,
    pub private_network: bool,
    pub version: String,
    pub digest: String,
    pub grace: Duration,
    /// After this much silence the built-in Runner redials.
    pub silence: Duration,
    /// The command of a Runner other than the built-in one.
    pub runner: Option<Vec<String>>,
    pub env: BTreeMap<String, Secret>,
    pub workspace: PathBuf,
    /// This server or another may have attempted it before.
    #[serde(skip)]
    pub repeated: bool,
}

/// At most the last `bytes` of a text.
fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
