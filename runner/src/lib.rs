//! Holdover's built-in Runner: the daemon that keeps an agent working while servers come and go.
//!
//! The protocol's decisions are made in [`holdover_protocol::runner`]. This crate gives that state
//! machine a socket, a disk and an agent.

mod acp;
mod agent;
mod driver;
mod error;
mod files;
mod invocation;
mod log;
mod options;
mod preparation;
mod process;
mod program;
pub mod provider;
mod redact;
mod scripted;
mod socket;
mod store;
mod transport;

use holdover_protocol::TICKET_VARIABLE;
use holdover_protocol::credential::Token;
use holdover_protocol::runner::Durable;
use tokio::signal::unix::{SignalKind, signal};

pub use driver::Platform;
pub use error::Error;
pub use invocation::Invocation;
pub use options::Options;
pub use program::main;

use crate::agent::Agent;
use crate::driver::Driver;
use crate::invocation::Role;
use crate::provider::{Environment, Launcher, RunnerContext};
use crate::store::Store;

/// What the fuzz targets call. It is no part of the crate's interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::acp::lines::read as read_lines;
    pub use crate::acp::relay::Relay;
    pub use crate::acp::updates::{Ruling, Updates};
    pub use crate::agent::Agent;
    pub use crate::log::Log;
    pub use crate::redact::Redactor;
    pub use crate::scripted::script::{Step, parse as parse_script};
    pub use crate::store::Store;
}

/// Runs until a suspend, a shutdown, a revocation or SIGTERM, which are all `Ok`.
///
/// It blocks its thread while it writes to disk, so give it a runtime of its own. For `wss`, the
/// process must have installed a rustls crypto provider.
///
/// Invoked as one of the Runner's helpers, it ends the process instead of returning.
pub async fn run(invocation: Invocation) -> Result<(), Error> {
    let status = match invocation.0 {
        Role::Runner(options) => return supervise(*options).await,
        Role::Keeper { runner, command } => process::keeper::keep(&runner, &command).await,
        Role::Bridge { socket } => match acp::mcp::bridge(&socket).await {
            Ok(()) => 0,
            Err(error) => {
                eprintln!("cannot pass tool calls to the Runner: {error}");
                1
            }
        },
    };
    // A runtime that is dropped would wait for the read of standard input.
    std::process::exit(status)
}

async fn supervise(options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signal)?;
    let (ticket, environment) = split_ticket(std::env::vars_os().collect())?;
    let dir = options.state_dir.clone();
    let session_dir = options.session_dir.clone().unwrap_or_else(|| dir.clone());
    let (config, transport) = options.into_parts().await?;
    let (store, durable) = Store::open(&dir, &config.identity)?;
    let mut driver = Driver::new(config, transport, &ticket, store, durable)?;
    let mut agent = Agent::restore(
        driver.durable(),
        RunnerContext { environment, session_dir },
        Box::new(provider::launch),
    )?;
    let ended = tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        ended = driver.run(&mut agent) => ended,
    };
    agent.end_provider().await;
    ended
}

/// Runs a new Runner as one task among others, with the caller's disk and agent.
pub async fn run_embedded(
    options: Options,
    ticket: &Token,
    platform: impl Platform,
    launcher: Launcher,
) -> Result<(), Error> {
    let (config, transport) = options.into_parts().await?;
    let durable = Durable::new(config.identity.clone());
    let mut agent = Agent::restore(&durable, RunnerContext::default(), launcher)?;
    Driver::new(config, transport, ticket, platform, durable)?.run(&mut agent).await
}

/// Takes the ticket out of the variables. A provider sees only the rest.
fn split_ticket(mut environment: Environment) -> Result<(Token, Environment), Error> {
    let ticket = environment.remove(std::ffi::OsStr::new(TICKET_VARIABLE));
    let ticket = ticket.and_then(|ticket| ticket.into_string().ok()).filter(|it| !it.is_empty());
    Ok((ticket.ok_or(Error::NoTicket)?.into(), environment))
}

#[cfg(test)]
mod tests {
    use holdover_protocol::Identity;

    use super::*;

    pub fn identity() -> Identity {
        let id = || "id".to_owned();
        Identity {
            runner_instance_id: id(),
            environment_lease_id: id(),
            run_id: id(),
            normalized_session_id: id(),
            turn_id: id(),
            item_id: id(),
        }
    }

    #[test]
    fn the_ticket_is_taken_out_of_the_agents_environment() {
        let given = [(TICKET_VARIABLE, "secret"), ("HOME", "/home")];
        let (ticket, rest) = split_ticket(given.map(|(k, v)| (k.into(), v.into())).into()).unwrap();
        assert_eq!(ticket.expose(), "secret");
        assert_eq!(rest.keys().collect::<Vec<_>>(), ["HOME"]);
        assert!(matches!(split_ticket(rest), Err(Error::NoTicket)));
    }
}
