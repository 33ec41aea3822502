//! Holdover's controller: the actors that own, drive and hand over runs.
//!
//! | Actor | One per | Module |
//! | --- | --- | --- |
//! | Registry | boot of a server | `registry` |
//! | Lease | boot | `lease` |
//! | Checkpoint writer | boot | `writer` |
//! | Run | active run or warm session | `run` |
//! | Connection | Runner socket | `connection` |
//!
//! [`Controller`] supervises them, and is all that the HTTP layer sees.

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
