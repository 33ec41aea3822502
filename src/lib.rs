//! Holdover keeps AI-agent runs alive while the server that supervises them is redeployed, scaled
//! out or killed.
//!
//! This crate mounts it in an actix-web application. Every instance of the application that has the
//! same `DATABASE_URL` and `HOLDOVER_KEY` can take over the runs of any other.
//!
//! ```no_run
//! use actix_web::{App, HttpServer};
//! use holdover::{BoxError, Call, Holdover, Runner, Tool, ToolError};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Charge {
//!     cents: u32,
//! }
//!
//! async fn charge(input: Charge, call: Call) -> Result<String, ToolError> {
//!     Ok(format!("Charged {} cents to {}.", input.cents, call.company))
//! }
//!
//! #[actix_web::main]
//! async fn main() -> Result<(), BoxError> {
//!     let runner = Runner::this_program()?; // First: a Runner's process goes no further.
//!     let listener = std::net::TcpListener::bind("127.0.0.1:8080")?;
//!     let holdover = Holdover::builder(runner)
//!         .prefix("/agents")
//!         .config("agents.clerk = { scripted = true, tools = ['charge'] }")
//!         .tool(Tool::new("charge", "Charge the customer's card.", charge))
//!         .start(listener.local_addr()?)
//!         .await?;
//!     let shutdown = holdover.shutdown_on_signal()?;
//!     let app = move || App::new().service(holdover.routes());
//!     Ok(HttpServer::new(app).shutdown_signal(shutdown).listen(listener)?.run().await?)
//! }
//! ```
//!
//! [`Builder`] has the settings, [`Tool`] the tools, and [`Holdover`] what the application's own
//! handlers can do with runs. [`testing`] tries tools against a server that dies. The default
//! feature `cli` is the `holdover` command, which an application does not need.

mod api;
mod console;
mod embed;
#[doc(hidden)]
pub mod http;
mod listener;
mod server;
pub mod testing;
mod tls;

pub use holdover_actors::application::{
    Action, BoxError, Call, Receipt, Start, ToolError, Verdict,
};
pub use holdover_actors::log::{Message, Role, Transcript};
pub use holdover_actors::run::result::{Disposition, Failure, RunResult};
pub use holdover_config::{Budget, ConfigError, Effect};
pub use holdover_storage::{
    CallId, Generation, OpenError, RunId, RunnerFacts, ServerId, SessionId, Status, Stop,
    UsageState, Waiting,
};

pub use self::api::{
    Code, CountsView as Counts, HoldView as Hold, Problem, RunView as Run, UsageView as Usage,
    ViewToken,
};
pub use self::embed::{Builder, Holdover, NewRun, Runner, StartError, Tool};
#[doc(hidden)]
pub use self::server::Server;
