//! Testing an application's tools against a scripted agent and a server that dies.
//!
//! A [`Rig`] has a private Postgres, a real server with the application's tools and authorization,
//! and a real Runner process. No model is involved.
//!
//! ```no_run
//! use holdover::testing::{Called, Crash, Rig};
//! use holdover::{BoxError, Call, Tool, ToolError};
//! use serde_json::json;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Mail {
//!     to: String,
//! }
//!
//! async fn send(mail: Mail, _: Call) -> Result<String, ToolError> {
//!     Ok(format!("Sent to {}.", mail.to))
//! }
//!
//! # /*
//! #[tokio::test]
//! # */
//! async fn a_mail_is_never_sent_twice() -> Result<(), BoxError> {
//!     let mut rig = Rig::start(|app| app.tool(Tool::new("send", "Send a mail.", send))).await?;
//!     let input = json!({ "to": "ops@example.com" });
//!     let sent = rig.call("send", &input).await?;
//!     assert_eq!(sent, Called::Result(json!("Sent to ops@example.com.")));
//!     // With no lookup, nobody can know that this one went out.
//!     assert_eq!(rig.call_through_crash("send", &input, Crash::After).await?, Called::Held);
//!     Ok(())
//! }
//! ```

mod stage;
mod trap;

use std::sync::Arc;
use std::time::Duration;

use holdover_actors::decision::Answer;
use holdover_storage::DecisionFilter;
use serde_json::Value;

use self::stage::{Stage, TestServer};
pub use self::trap::Crash;
use self::trap::Trap;
use crate::{BoxError, Builder, Holdover, NewRun, Run, RunId, Status};

/// The rig's one agent. It has every tool, and reads its prompt as a script.
pub const AGENT: &str = "scripted";

/// The limit of each wait, which is there to end a test that has failed.
const PATIENCE: Duration = Duration::from_secs(120);

/// How a tool call ended for the agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Called {
    /// It got this result.
    Result(Value),
    /// It got this error.
    Error(String),
    /// It got nothing: the outcome is unknown, and the run waits for an operator.
    Held,
}

/// A server with the application's tools. Dropping it ends its Runners and deletes its database.
pub struct Rig {
    /// The company of the runs that the rig starts.
    pub company: String,
    /// Their metadata.
    pub metadata: Value,
    setup: Box<dyn Fn(Builder) -> Builder + Send + Sync>,
    trap: Arc<Trap>,
    // Before the stage, whose database it uses.
    server: TestServer,
    stage: Stage,
}

impl Rig {
    /// `setup` adds tools and authorization, for the first server and again for each successor.
    /// The configuration and the variables are the rig's own.
    ///
    /// **Call it first in a `#[test]`.** The Runner is this test's executable, which runs the test
    /// again as far as this call.
    pub async fn start(
        setup: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let (stage, trap) = (Stage::new().await?, Arc::<Trap>::default());
        let server = stage.serve(trap.lay(setup(stage.builder()))).await?;
        let (company, metadata) = ("default".into(), Value::Null);
        Ok(Self { company, metadata, setup: Box::new(setup), trap, server, stage })
    }

    /// The server that is up now.
    pub fn holdover(&self) -> &Holdover {
        &self.server.holdover
    }

    /// Starts a run of a script, such as `tool stock {"sku":"TEA-1"}; echo; finish`.
    pub async fn run(&self, script: &str) -> Result<Run, BoxError> {
        let run = NewRun::new(AGENT, script).company(&self.company).metadata(self.metadata.clone());
        Ok(self.holdover().start_run(run).await?)
    }

    /// Waits until the run has finished, is held, or waits for a decision.
    pub async fn settled(&self, run: RunId) -> Result<Run, BoxError> {
        let settle = async {
            loop {
                let run = self.holdover().run(run).await?;
                if run.status.is_final() || matches!(run.status, Status::Held | Status::Waiting) {
                    return Ok(run);
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, settle).await.map_err(|_| "the run did not settle")?
    }

    /// Ends the server as a SIGKILL would, and starts another in its place. Tool functions under
    /// way are dropped at their next `await`, nothing is handed over, and Runners go on.
    pub async fn crash(&mut self) -> Result<(), BoxError> {
        self.server.end().await;
        self.server = self.stage.serve(self.trap.lay((self.setup)(self.stage.builder()))).await?;
        Ok(())
    }

    /// Has an agent call one tool. If that needs approval, it is given.
    pub async fn call(&self, tool: &str, input: &Value) -> Result<Called, BoxError> {
        self.outcome(self.start_call(tool, input).await?).await
    }

    /// The same, but the server [crashes](Self::crash) in the middle of the call. It is an error
    /// if the tool's function is never reached.
    pub async fn call_through_crash(
        &mut self,
        tool: &str,
        input: &Value,
        when: Crash,
    ) -> Result<Called, BoxError> {
        let (armed, sprung) = self.trap.arm(when);
        let run = self.start_call(tool, input).await?;
        tokio::select! {
            _ = sprung => drop(armed),
            called = self.outcome(run) => Err(format!("the function was not reached: {:?}", called?))?,
        }
        self.crash().await?;
        self.outcome(run).await
    }

    async fn start_call(&self, tool: &str, input: &Value) -> Result<RunId, BoxError> {
        Ok(self.run(&format!("tool {tool} {input}")).await?.id)
    }

    async fn outcome(&self, run: RunId) -> Result<Called, BoxError> {
        let ended = loop {
            match self.settled(run).await? {
                Run { status: Status::Waiting, .. } => self.approve(run).await?,
                Run { hold: Some(hold), .. } if hold.call.is_some() => return Ok(Called::Held),
                ended => break ended,
            }
        };
        let messages = self.holdover().transcript(run).await?.messages;
        let answered = messages.into_iter().filter(|message| !message.text.is_empty());
        let found = answered.filter_map(|message| Some((message.call?, message.text))).next();
        let (call, result) = found.ok_or_else(|| format!("no tool was called: {ended:#?}"))?;
        let result: Value = serde_json::from_str(&result)?;
        Ok(match result["error"].as_str() {
            Some(error) if call.is_error => Called::Error(error.into()),
            _ => Called::Result(result),
        })
    }

    async fn approve(&self, run: RunId) -> Result<(), BoxError> {
        let controller = &self.holdover().api.controller;
        let filter = DecisionFilter { run: Some(run), ..DecisionFilter::default() };
        for decision in controller.store().open_decisions(&filter, 1).await? {
            let answer = Answer { approve: Some(true), ..Answer::default() };
            controller.answer(&decision, answer, "test").await?;
        }
        Ok(())
    }
}
