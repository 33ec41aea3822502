//! Holdover's settings: the TOML file, the environment, and their validation.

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
mod tool;
mod value;
mod webhook;

pub use acp::{AcpAgent, McpServer, Permissions};
pub use agent::{Agent, Lifecycle, RunnerChoice};
pub use budget::Budget;
pub use error::ConfigError;
pub use file::{Config, Timing};
pub use keys::{MasterKey, parse_keys};
pub use name::{InvalidName, Name};
pub use network::{Network, PlainRefused, TlsIdentity};
pub use paperclip::PaperclipProvider;
pub use server::{DEFAULT_LISTEN, DEFAULT_SCHEMA, ServerSettings, listen_address};
pub use tool::{Effect, Endpoint, Tool};
pub use value::{InvalidValue, Secret};
pub use webhook::{SigningSecret, Webhook};

/// Reads one environment variable. Tests and embedding programs can supply their own.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The process's own environment.
pub fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
