//! The command line. A command is a variant of [`Command`] and a type that holds its arguments;
//! one that talks to a server implements [`remote::Action`].

mod client;
mod demo;
mod dev;
mod doctor;
mod events;
mod exit;
mod help;
mod host;
mod input;
mod keygen;
mod load;
mod logging;
mod output;
mod remote;
mod replay;
mod retry;
mod serve;
mod signals;
mod site;
mod terminal;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};

use exit::Exit;
use remote::{
    Remote, budget, control, decisions, deliveries, follow, goal, import, inspect, keys, pauses,
    prune, readiness, secrets, servers, start, tokens,
};

/// Keeps AI-agent runs alive while their server is redeployed or killed
#[derive(Parser)]
#[command(name = "holdover", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
A run is an agent's turn on one prompt. Agents work under Runners: processes
that outlive servers.

Start with `holdover demo`. `holdover help COMMAND` lists a command's flags.
Most commands talk to the server at HOLDOVER_URL, with HOLDOVER_TOKEN.";

/// In the order of the help, whose headings are in `help.rs`.
#[derive(Subcommand)]
enum Command {
    /// Watch a run outlive its server
    Demo,
    /// Run a server with a private Postgres, for development
    Dev(dev::Dev),
    /// Run a server
    Serve(serve::Serve),
    /// Launch Runners for servers, on a machine that outlives them
    Host(host::Host),
    /// Check the configuration, database, public URL and agents
    Doctor(doctor::Doctor),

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
    /// Wait for a run to end, and exit as it did
    Wait(Remote<follow::Wait>),
    /// Print a run's messages
    Transcript(Remote<inspect::Transcript>),
    /// List a run's tool calls
    Calls(Remote<inspect::Calls>),
    /// List a run's usage receipts
    Usage(Remote<inspect::Usage>),
    /// Print a run's events as JSON Lines
    Export(Remote<follow::Export>),
    /// List the agents that runs can name
    Agents(Remote<inspect::Agents>),

    /// Stop runs, by id or by filter
    Stop(Remote<control::Stop>),
    /// Send text to a turn that is under way
    Steer(Remote<control::Steer>),
    /// Show or change the goal that an agent works towards
    Goal(Remote<goal::Goal>),
    /// Say how a held run is to go on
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

    /// Create, list and revoke tokens
    Token(Remote<tokens::Token>),
    /// Store, list and remove a company's secrets
    Secret(Remote<secrets::Secret>),
    /// Show or change a company's budget
    Budget(Remote<budget::CompanyBudget>),
    /// Pause a company or an agent
    Pause(Remote<pauses::Pause>),
    /// Lift a pause
    Resume(Remote<pauses::Resume>),
    /// List pauses
    Pauses(Remote<pauses::Pauses>),

    /// List servers
    Servers(Remote<servers::Servers>),
    /// List the last hour's checkpoints and takeovers, by the minute
    Activity(Remote<servers::Activity>),
    /// Make a server hand its runs over and take no more
    Drain(Remote<servers::Drain>),
    /// Say whether another server could take over, as after a deploy
    Readiness(Remote<readiness::Readiness>),
    /// List, retry or discard the webhooks that are not delivered yet
    Deliveries(Remote<deliveries::Deliveries>),
    /// Remove what no run can need any more
    Prune(Remote<prune::Prune>),
    /// List and rotate the keys
    Keys(Remote<keys::Keys>),
    /// Take over a turn from a file-backed Paperclip controller
    Import(Remote<import::Import>),

    /// Print a new value for HOLDOVER_KEY or a token
    Keygen(keygen::Keygen),
    /// Check and sum up an export, with no server
    Replay(replay::Replay),
    /// Print a shell's completions
    Completions(help::Completions),
    /// Simulate load, and report what it costs
    Load(holdover_load::Load),
    /// The agent that `load stream` puts under Paperclip's Runner
    #[command(hide = true)]
    LoadAgent,
    /// Run the built-in Runner (a server does this itself)
    Runner(Box<holdover_runner::Invocation>),
    /// Run one Runner, as the main process of a container or a job
    Task,
    /// Answer a server's request about this machine's Runners
    #[command(hide = true)]
    Site,
}

impl Cli {
    /// Exits on bad usage, and after printing help.
    pub fn from_arguments() -> Self {
        Self::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> ExitCode {
        logging::start(self.command.log_filter());
        let exit = self.command.run().unwrap_or_else(|error| {
            let exit = Exit::of_error(&error);
            if exit != Exit::OutputClosed {
                terminal::print_error(&error);
            }
            exit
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
            Self::Host(command) => command.run(),
            Self::Task => site::task(),
            Self::Site => site::answer(),
            Self::Doctor(command) => command.run(),
            Self::Keygen(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Completions(command) => command.run(),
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
            Self::Wait(command) => command.run(),
            Self::Transcript(command) => command.run(),
            Self::Calls(command) => command.run(),
            Self::Usage(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Agents(command) => command.run(),
            Self::Stop(command) => command.run(),
            Self::Steer(command) => command.run(),
            Self::Goal(command) => command.run(),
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
            Self::Activity(command) => command.run(),
            Self::Readiness(command) => command.run(),
            Self::Deliveries(command) => command.run(),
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
