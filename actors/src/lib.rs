//! Holdover's controller: the actors that own, drive and hand over runs.
//!
//! [`Controller`] supervises them, and is all that the HTTP layer sees. `docs/architecture.md`
//! describes the actors, and follows a run and a takeover through these modules.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `controller`, `boot` | The supervision tree, and taking runs on and handing them over |
//! | `lease`, `registry`, `ownership`, `peer` | Who owns what: this server's lease, and dead peers |
//! | `requests`, `decision`, `goal`, `hold`, `fleet` | What callers ask of runs and servers |
//! | `run`, `writer` | One run's machine and actor, and the commit of their checkpoints |
//! | `connection`, `arrivals` | Runners' sockets |
//! | `environment` | Launching, finding and ending Runners |
//! | `tools`, `webhooks`, `application` | Calling the operator's endpoints and functions |
//! | `log`, `metrics` | What viewers and operators are shown |
//! | `readiness`, `retention`, `import` | The operator's upkeep |
//! | `simulation`, `write_path` | For tests, and for the load simulator |

pub mod application;
mod arrivals;
mod backoff;
mod boot;
mod connection;
mod controller;
pub mod decision;
pub mod environment;
mod fleet;
pub mod goal;
pub mod hold;
mod http;
pub mod import;
mod json;
mod lease;
pub mod log;
pub mod metrics;
mod ownership;
mod peer;
pub mod readiness;
mod registry;
mod requests;
pub mod retention;
pub mod run;
mod signing;
#[cfg(test)]
mod simulation;
pub mod tools;
mod webhooks;
pub mod write_path;
mod writer;

pub use connection::Greeter;
pub use controller::{Controller, ControllerOptions};
pub use fleet::FleetError;
pub use peer::{HEARTBEAT, PEER_PATH};
pub use requests::{Admission, KeptRequest, RequestError, RunRequest};
