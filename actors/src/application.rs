//! What a program that embeds Holdover brings: tools as functions, and its own authorization.
//!
//! That code runs on the program's runtime, so it can neither stall nor bring down an actor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use holdover_storage::{CallId, RunId};
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

const AUTHORIZE_TIMEOUT: Duration = Duration::from_secs(10);

/// Any error of the application's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub type Hook<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// One call of a tool by an agent.
// It serializes as the body that an HTTP tool gets.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// What the agent gave. It fits the tool's schema.
    pub input: Value,
    /// The same for every attempt.
    #[serde(rename = "call")]
    pub id: CallId,
    /// The run whose agent is calling.
    pub run: RunId,
    /// That run's task.
    pub task: String,
    /// That run's company.
    pub company: String,
    /// What that run was started with. The agent cannot change it.
    pub metadata: Value,
    /// The agent's name.
    #[serde(skip)]
    pub agent: String,
    /// The idempotency key: the same for every attempt, on any server, until a lookup voids it.
    #[serde(skip)]
    pub key: String,
}

/// Why a tool's function has no result. `?` makes any error [`Unknown`](Self::Unknown).
#[derive(Debug)]
pub enum ToolError {
    /// The call failed and had no effect. The agent is told this.
    Failed(String),
    /// The call had no effect, and may work in a moment. It is tried 5 times.
    Unavailable,
    /// The call may have had its effect, and the tool's `Effect` decides what follows. The cause is
    /// logged, and the agent does not see it.
    Unknown(BoxError),
}

impl ToolError {
    /// Short for [`Self::Failed`].
    pub fn failed(message: impl ToString) -> Self {
        Self::Failed(message.to_string())
    }
}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(cause: E) -> Self {
        Self::Unknown(cause.into())
    }
}

/// What became of a call whose outcome was unknown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Receipt<T> {
    /// It happened, with this result.
    Found(T),
    /// It did not, and its key will be refused from now on. It is made again under a new key.
    Voided,
    /// Nothing is known. The lookup is repeated until the call's deadline, and then the run is held.
    NotFound,
}

/// What the application is asked to allow.
#[derive(Debug, Clone)]
pub enum Action {
    /// Starting a run.
    Start(Start),
    /// One attempt at a tool call, whether the tool is a function or an HTTP endpoint.
    Call(Call),
}

/// A run that is about to be admitted.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Start {
    /// Who asks: `operator`, `token:<id>`, or `application` for the Rust interface.
    pub by: String,
    /// The company that the run is for.
    pub company: String,
    /// Its task.
    pub task: String,
    /// The agent's name.
    pub agent: String,
    /// Its prompt.
    pub prompt: String,
    /// Its metadata, as the caller gave it.
    pub metadata: Value,
}

/// The application's answer to an [`Action`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It may go ahead.
    Allow,
    /// It may not. The caller or the agent is told this reason.
    Deny(String),
}

#[derive(Clone)]
pub struct Function {
    pub call: Hook<Call, Result<Value, ToolError>>,
    pub look_up: Option<Hook<Call, Result<Receipt<Value>, BoxError>>>,
}

#[derive(Clone)]
pub struct Application {
    pub runtime: Handle,
    pub functions: HashMap<String, Function>,
    pub authorize: Option<Hook<Action, Result<Verdict, BoxError>>>,
}

impl Application {
    /// An error if the hook panicked, or was dropped for being late.
    pub(crate) async fn run<In: Send + 'static, Out: Send + 'static>(
        &self,
        hook: &Hook<In, Out>,
        input: In,
        limit: Duration,
    ) -> Result<Out, BoxError> {
        let hook = hook.clone();
        let task = AbortOnDropHandle::new(self.runtime.spawn(async move { hook(input).await }));
        Ok(tokio::time::timeout(limit, task).await??)
    }

    /// `None` if the application could not say, which allows nothing.
    pub(crate) async fn verdict(&self, action: impl FnOnce() -> Action) -> Option<Verdict> {
        let Some(hook) = &self.authorize else { return Some(Verdict::Allow) };
        let verdict = self.run(hook, action(), AUTHORIZE_TIMEOUT).await.flatten();
        verdict.inspect_err(|error| tracing::warn!(%error, "the authorization hook failed")).ok()
    }
}
