//! Where Runners live, and how they are launched, found and ended there.
//!
//! ```text
//! run ─▶ Driver ─┬─ local ────────────────────────────────────▶ Site ─▶ Runner
//!                ├─ host ──────── HTTP ───▶ `holdover host` ──▶ Site ─▶ Runner
//!                ├─ ssh, daytona ─ shell ─▶ `holdover site` ──▶ Site ─▶ Runner
//!                └─ external ─── a script ▶ `holdover task` ──▶ Site ─▶ Runner
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `driver` | What a run asks of any environment |
//! | `kinds` | The server's side: a driver for each kind of environment |
//! | `site` | The Runners' side: what is done on their machine, whichever driver asks |
//! | `host`, `place`, `process` | Which machine, directories and process are a Runner's |
//! | `runner_log` | Fetching a Runner's log for the API |

mod driver;
mod host;
mod kinds;
mod place;
mod process;
mod runner_log;
mod site;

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
pub use self::host::Host;
pub(crate) use self::kinds::Drivers;
pub use self::place::Place;
pub(crate) use self::place::path_component;
pub use self::process::Process;
pub use self::site::{MAX_REQUEST_BYTES, SITE_PATH, Site};

/// How much of a Runner's log is read, from its end.
const LOG_BYTES: usize = 256 * 1024;
/// How much of that log goes into a run's error.
const DIAGNOSTIC_BYTES: usize = 1024;
/// The longest reply of another machine. That is a log, of which JSON can make one byte six.
const MAX_REPLY_BYTES: usize = 8 * LOG_BYTES;

/// What an environment knows of a Runner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Its process runs.
    Alive(Process),
    /// Alive, in an environment that names no process.
    Running,
    /// Proven. `diagnostics` is the end of its stderr, or why it could not be started.
    Exited { diagnostics: String },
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
    /// There was none.
    Absent,
    Removed,
    /// A Runner may live there, or it could not be removed.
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
    /// How long the Runner goes on without any server.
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

impl Launch {
    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.env.values().map(Secret::expose).chain([self.ticket.expose()])
    }
}
