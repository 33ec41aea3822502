//! Holdover's settings: [`Config`] from the TOML file, and [`ServerSettings`] from variables.
//!
//! Each table of the file is first read as it is written, into a private type such as `AgentTable`.
//! Its `resolve` checks it and fills in defaults and references, which gives the public type.

mod acp;
mod agent;
mod budget;
pub mod duration;
pub mod environment;
mod error;
mod file;
mod keys;
mod name;
mod network;
mod paperclip;
pub mod schema;
mod server;
pub mod text;
mod timing;
mod tool;
mod urls;
mod value;
mod webhook;

pub use acp::{AcpAgent, McpServer, Permissions};
pub use agent::{Agent, Lifecycle, RunnerChoice};
pub use budget::Budget;
pub use error::ConfigError;
pub use file::Config;
pub use keys::{MasterKey, parse_keys};
pub use name::{InvalidName, Name};
pub use network::{Network, PlainRefused, TlsIdentity};
pub use paperclip::PaperclipProvider;
pub use server::{
    DEFAULT_LISTEN, DEFAULT_SCHEMA, ServerSettings, listen_address, trimmed_variable,
};
pub use timing::Timing;
pub use tool::{Effect, Endpoint, Tool};
pub use urls::is_loopback;
pub use value::{InvalidValue, Secret};
pub use webhook::{SigningSecret, Webhook};

/// Reads one environment variable. Tests and embedding programs can supply their own.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The process's own environment.
pub fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
