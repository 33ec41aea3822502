//! The command line. A command is a variant of [`Command`] and a type that holds its arguments;
//! one that talks to a server implements [`remote::Action`].

mod client;
mod demo;
mod dev;
mod events;
mod keygen;
mod load;
mod logging;
mod output;
mod remote;
mod serve;
mod signals;
mod terminal;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use remote::{
    Remote, companies, control, decisions, follow, inspect, keys, secrets, servers, start, tokens,
    upkeep,
};

/// Keeps AI-agent runs alive while the server that supervises them is redeployed or killed.
#[derive(Parser)]
#[command(name = "holdover", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "Start with `holdover demo`. Commands from `run` onwards talk to the \
                          server at HOLDOVER_URL, with the token in HOLDOVER_TOKEN.";

#[derive(Subcommand)]
enum Command {
    /// Watch a run outlive its server
    Demo,
    /// Run a server with a private Postgres, for development
    Dev(dev::Dev),
    /// Run a server
    Serve(serve::Serve),
    /// Print a new key
    Keygen(keygen::Keygen),
    /// Simulate load, and report what it costs
    Load(holdover_load::Load),
    /// The agent that `load stream` puts under Paperclip's Runner
    #[command(hide = true)]
    LoadAgent,
    /// Run the built-in Runner (a server does this itself)
    Runner(Box<holdover_runner::Options>),
    /// Start a run and follow its output
    Run(Remote<start::Run>),
    /// List runs, newest first
    Runs(Remote<inspect::Runs>),
    /// Show a run
    Show(Remote<inspect::Show>),
    /// Say what a run is waiting on, and what would move it
    Why(Remote<inspect::Why>),
    /// Print a run's output
    Logs(Remote<follow::Logs>),
    /// Print a run's messages
    Transcript(Remote<inspect::Transcript>),
    /// List a run's tool calls
    Calls(Remote<inspect::Calls>),
    /// List a run's usage receipts
    Usage(Remote<inspect::Usage>),
    /// Stop runs, by id or by filter
    Stop(Remote<control::Stop>),
    /// Send text to a turn that is under way
    Steer(Remote<control::Steer>),
    /// Clear a run's hold
    Resolve(Remote<control::Resolve>),
    /// Make a task's next run start a new conversation
    Reset(Remote<control::Reset>),
    /// List the questions and approvals that wait for a person
    Decisions(Remote<decisions::Decisions>),
    /// Answer an agent's question
    Answer(Remote<decisions::Answer>),
    /// Allow a tool call
    Approve(Remote<decisions::Approve>),
    /// Refuse a tool call
    Deny(Remote<decisions::Deny>),
    /// Create, list and revoke company tokens
    Token(Remote<tokens::Token>),
    /// Store, list and remove a company's secrets
    Secret(Remote<secrets::Secret>),
    /// Pause a company or an agent
    Pause(Remote<companies::Pause>),
    /// Lift a pause
    Resume(Remote<companies::Resume>),
    /// List pauses
    Pauses(Remote<companies::Pauses>),
    /// Show or change a company's budget
    Budget(Remote<companies::CompanyBudget>),
    /// Make a server hand its runs over and take no more
    Drain(Remote<servers::Drain>),
    /// List servers
    Servers(Remote<servers::Servers>),
    /// Say whether another server could take over, as after a deploy
    Readiness(Remote<upkeep::Readiness>),
    /// Remove what no run can need any more
    Prune(Remote<upkeep::Prune>),
    /// List and rotate the keys
    Keys(Remote<keys::Keys>),
    /// Take over a turn from a file-backed Paperclip controller
    Import(Remote<upkeep::Import>),
}

/// Exit statuses. clap exits with 2 for bad usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Error = 1,
    RunFailed = 3,
    RunStopped = 4,
    /// The verdicts of `readiness`.
    Blocked = 5,
    Unknown = 6,
    /// As a shell reports SIGINT.
    Interrupted = 130,
    /// As a shell reports SIGPIPE.
    OutputClosed = 141,
}

impl Cli {
    pub fn run(self) -> ExitCode {
        logging::start(self.command.log_filter());
        let exit = self.command.run().unwrap_or_else(|error| {
            if error.is::<terminal::Closed>() {
                return Exit::OutputClosed;
            }
            terminal::complain(&error);
            Exit::Error
        });
        ExitCode::from(exit as u8)
    }
}

impl Command {
    fn run(self) -> Result<Exit> {
        match self {
            Self::Demo => demo::run(),
            Self::Dev(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Keygen(command) => command.run(),
            Self::Load(command) => load::run(&command),
            Self::LoadAgent => holdover_load::app_server::serve().map(|()| Exit::Success),
            Self::Runner(options) => {
                runtime()?.block_on(holdover_runner::run(*options))?;
                Ok(Exit::Success)
            }
            Self::Run(command) => command.run(),
            Self::Runs(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Logs(command) => command.run(),
            Self::Transcript(command) => command.run(),
            Self::Calls(command) => command.run(),
            Self::Usage(command) => command.run(),
            Self::Stop(command) => command.run(),
            Self::Steer(command) => command.run(),
            Self::Resolve(command) => command.run(),
            Self::Reset(command) => command.run(),
            Self::Decisions(command) => command.run(),
            Self::Answer(command) => command.run(),
            Self::Approve(command) => command.run(),
            Self::Deny(command) => command.run(),
            Self::Token(command) => command.run(),
            Self::Secret(command) => command.run(),
            Self::Pause(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Pauses(command) => command.run(),
            Self::Budget(command) => command.run(),
            Self::Drain(command) => command.run(),
            Self::Servers(command) => command.run(),
            Self::Readiness(command) => command.run(),
            Self::Prune(command) => command.run(),
            Self::Keys(command) => command.run(),
            Self::Import(command) => command.run(),
        }
    }

    /// What is logged unless `RUST_LOG` says otherwise.
    fn log_filter(&self) -> &'static str {
        match self {
            Self::Serve(_) | Self::Runner(_) => "info",
            // At this level, only a download of Postgres has anything to say.
            Self::Dev(_) | Self::Demo | Self::Load(_) => "warn,holdover_storage::dev=info",
            _ => "warn",
        }
    }
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
