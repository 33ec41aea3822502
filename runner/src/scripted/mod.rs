//! The scripted agent, for demos and tests: its prompt says what it is to do.
//! `docs/scripted-agent.md` describes the language.

mod play;
mod scan;
pub mod script;
mod session;

use std::path::PathBuf;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holdover_protocol::command::CompletionContract;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::play::Player;
use self::session::Session;
use crate::provider::{Launch, Provider, ProviderError, Report};

const MAX_UNREAD_STEERS: usize = 64;

pub struct Scripted {
    session: Session,
    workspace: PathBuf,
    contract: Option<CompletionContract>,
    reports: mpsc::Sender<Report>,
    turn: Option<Controls>,
}

/// Dropping these ends the turn's task.
struct Controls {
    task: JoinSet<()>,
    steers: mpsc::Sender<String>,
    interrupted: watch::Sender<bool>,
}

impl Scripted {
    pub fn open(launch: Launch) -> Result<Self, ProviderError> {
        let home = launch
            .context
            .environment
            .get(std::ffi::OsStr::new("HOME"))
            .filter(|it| !it.is_empty());
        let home =
            home.ok_or_else(|| ProviderError::Failed("the scripted agent needs HOME".into()))?;
        Ok(Self {
            session: Session::open(home.as_ref(), launch.descriptor.provider_session_id)?,
            workspace: launch.descriptor.cwd.into(),
            contract: launch.contract,
            reports: launch.reports,
            turn: None,
        })
    }

    fn play(&mut self, prompt: String) -> Result<(), ProviderError> {
        let steps = script::parse(&prompt);
        let history = self.session.add_prompt(prompt)?;
        let (steers, steered) = mpsc::channel(MAX_UNREAD_STEERS);
        let interrupted = watch::Sender::new(false);
        let player = Player {
            session: self.session.clone(),
            workspace: self.workspace.clone(),
            contract: self.contract.clone(),
            reports: self.reports.clone(),
            history,
            steered,
            pace: Default::default(),
            last_reply: Default::default(),
        };
        let mut task = JoinSet::new();
        task.spawn(player.play(steps, interrupted.subscribe()));
        self.turn = Some(Controls { task, steers, interrupted });
        Ok(())
    }
}

impl Provider for Scripted {
    fn session_id(&self) -> &str {
        self.session.id()
    }

    fn process_id(&self) -> u32 {
        std::process::id()
    }

    fn start_turn(&mut self, prompt: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        ready(self.play(prompt)).boxed()
    }

    fn steer(&mut self, text: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        let sent = self.turn.as_ref().and_then(|turn| turn.steers.try_send(text).ok());
        let refusal =
            || ProviderError::Failed("the turn is ending, or has too many steers unread".into());
        ready(sent.ok_or_else(refusal)).boxed()
    }

    fn interrupt(&mut self) -> BoxFuture<'_, Result<(), ProviderError>> {
        if let Some(turn) = &self.turn {
            turn.interrupted.send_replace(true);
        }
        ready(Ok(())).boxed()
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Some(mut turn) = self.turn {
                turn.task.shutdown().await;
            }
        })
    }
}
