//! The `daytona` kind: a sandbox for each session. Its Runner listens, and is dialled through
//! Daytona's preview proxy.
//!
//! The sandbox is named after the session, and Daytona refuses a second of one name. So whichever
//! server has the run finds it again, and nothing about it needs to be stored.

mod api;
mod plan;
mod toolbox;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use holdover_config::Network;
use holdover_config::environment::Daytona;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::api::{Api, ApiError, Sandbox};
use self::plan::{Processes, Step, UNUSED_AUTO_DELETE};
use self::toolbox::ToolboxShell;
use super::remote::RemoteDriver;
use super::shell::{Program, ShellTransport};
use crate::backoff::Backoff;
use crate::connection::Ingress;
use crate::environment::{Driver, Fault, Launch, MayStart, Place, Presence, Process, Route, Swept};

/// Pulling a snapshot or restoring an archive takes minutes.
const PREPARE_LIMIT: Duration = Duration::from_secs(300);
const PREVIEW_TOKEN: &str = "x-daytona-preview-token";

pub(super) struct DaytonaDriver {
    api: Api,
    settings: Daytona,
    program: Arc<Program>,
    state_dir: PathBuf,
}

/// A session's sandbox, as far as its Runners go.
enum Found {
    Running(Box<RemoteDriver<ShellTransport<ToolboxShell>>>),
    /// It has no process. The text says what became of it.
    Empty(String),
}

impl DaytonaDriver {
    pub fn new(
        settings: Daytona,
        program: Arc<Program>,
        state_dir: PathBuf,
        network: Network,
        client: Client,
    ) -> Self {
        let api =
            Api { url: settings.api_url.clone(), key: settings.api_key.clone(), network, client };
        Self { api, settings, program, state_dir }
    }

    async fn find(&self, place: &Place) -> Result<Found, Fault> {
        let name = name(place);
        let Some(sandbox) = self.api.find(&name).await? else {
            return Ok(Found::Empty(format!("Daytona has no sandbox {name}.")));
        };
        match sandbox.processes() {
            Processes::Gone => Ok(Found::Empty(describe(&name, &sandbox))),
            Processes::Unreachable => Err(Fault::new(describe(&name, &sandbox))),
            Processes::Reachable => Ok(Found::Running(Box::new(self.machine(sandbox)))),
        }
    }

    fn machine(&self, sandbox: Sandbox) -> RemoteDriver<ShellTransport<ToolboxShell>> {
        let uploads = self.state_dir.join("uploads");
        let toolbox = ToolboxShell { api: self.api.clone(), sandbox, uploads };
        RemoteDriver(ShellTransport::new(toolbox, self.program.clone(), &self.state_dir))
    }

    /// Takes one step towards a ready sandbox. Gives what is still awaited, if anything.
    async fn advance(&self, place: &Place) -> Result<Option<String>, Fault> {
        let (api, name) = (&self.api, name(place));
        let Some(sandbox) = api.find(&name).await? else {
            unless_overtaken(api.create(&self.new_sandbox(place)).await)?;
            return Ok(Some(format!("The sandbox {name} has not appeared.")));
        };
        let (minutes, mut awaited) = (self.settings.auto_stop_minutes, describe(&name, &sandbox));
        match sandbox.next_step(minutes) {
            Step::Ready => return Ok(None),
            Step::Wait => {}
            Step::Start => unless_overtaken(api.post(&sandbox, &["start"]).await)?,
            Step::CancelAutoDelete => api.post(&sandbox, &["autodelete", "-1"]).await?,
            Step::SetAutoStop => {
                api.post(&sandbox, &["autostop", &minutes.to_string()]).await?;
                awaited += &format!(" Daytona does not keep its auto-stop at {minutes} minutes.");
            }
            Step::Discard => {
                api.delete(&sandbox).await?;
                return Err(Fault::new(awaited));
            }
            Step::GiveUp => return Err(Fault::new(awaited)),
        }
        Ok(Some(awaited))
    }

    fn new_sandbox(&self, place: &Place) -> Value {
        let mut sandbox = json!({
            "name": name(place),
            "labels": { "holdover-session": place.session() },
            "public": false,
            "autoStopInterval": self.settings.auto_stop_minutes,
            "autoPauseInterval": 0,
            "autoDeleteInterval": UNUSED_AUTO_DELETE,
        });
        for (key, value) in
            [("snapshot", &self.settings.snapshot), ("target", &self.settings.target)]
        {
            if let Some(value) = value {
                sandbox[key] = json!(value);
            }
        }
        sandbox
    }
}

#[async_trait]
impl Driver for DaytonaDriver {
    async fn prepare(&self, place: &Place) -> Result<(), Fault> {
        let mut awaited = "Daytona did not answer.".to_owned();
        let ready = async {
            let mut backoff = Backoff::millis(50, 2000);
            while let Some(still) = self.advance(place).await? {
                awaited = still;
                backoff.wait().await;
            }
            Ok(())
        };
        let prepared = timeout(PREPARE_LIMIT, ready).await;
        prepared.unwrap_or_else(|_| Err(Fault::new(awaited)))
    }

    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault> {
        match self.find(&launch.place).await? {
            Found::Running(machine) => machine.launch(launch, may_start).await,
            Found::Empty(why) => Err(Fault::new(why)),
        }
    }

    async fn verify(&self, place: &Place, known: Option<Process>) -> Result<Presence, Fault> {
        match self.find(place).await? {
            Found::Running(machine) => machine.verify(place, known).await,
            // Its launch may be about to start the sandbox.
            Found::Empty(_) if known.is_none() => Ok(Presence::Unknown),
            Found::Empty(diagnostics) => Ok(Presence::Exited { diagnostics }),
        }
    }

    async fn route(&self, place: &Place) -> Result<Route, Fault> {
        let preview = self.api.preview(&name(place), self.settings.port).await?;
        let headers = vec![(PREVIEW_TOKEN.into(), preview.token)];
        Ok(Route::Dial(Ingress { url: preview.url, headers }))
    }

    /// Daytona does not count traffic through the preview proxy as activity.
    async fn keep_awake(&self, place: &Place) {
        let (name, every) = (name(place), self.settings.keep_awake_every);
        let mut retries = None;
        loop {
            let touch = async {
                match self.api.find(&name).await? {
                    Some(sandbox) => self.api.post(&sandbox, &["last-activity"]).await,
                    None => Ok(()),
                }
            };
            let pause = match touch.await {
                Ok(()) => {
                    retries = None;
                    every
                }
                Err(error) => retries
                    .get_or_insert_with(|| {
                        tracing::warn!(sandbox = name, %error, "cannot keep a sandbox awake");
                        Backoff::millis(1000, 20_000)
                    })
                    .pause()
                    .min(every),
            };
            sleep(pause).await;
        }
    }

    /// The sandbox is left to its auto-stop: a stop that came late could end the next Runner.
    async fn terminate(
        &self,
        place: &Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Result<Presence, Fault> {
        match self.find(place).await? {
            Found::Running(machine) => machine.terminate(place, known, patience).await,
            Found::Empty(_) => Ok(Presence::Removed),
        }
    }

    async fn log(&self, place: &Place) -> Result<Option<String>, Fault> {
        match self.find(place).await? {
            Found::Running(machine) => machine.log(place).await,
            Found::Empty(_) => Ok(None),
        }
    }

    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault> {
        if !self.settings.delete_when_pruned {
            return Ok(Swept::Kept);
        }
        let Some(sandbox) = self.api.find(&name(place)).await? else { return Ok(Swept::Absent) };
        let may_live = match sandbox.processes() {
            Processes::Reachable => {
                self.machine(sandbox.clone()).sweep(place, true).await? == Swept::Left
            }
            // A fault would keep the prune from all the sandboxes after this one.
            Processes::Unreachable => true,
            Processes::Gone => false,
        };
        if may_live {
            return Ok(Swept::Left);
        } else if !dry_run {
            self.api.delete(&sandbox).await?;
        }
        Ok(Swept::Removed)
    }
}

fn name(place: &Place) -> String {
    format!("holdover-{}", place.session())
}

fn describe(name: &str, sandbox: &Sandbox) -> String {
    let reason = sandbox.error_reason.as_ref().map(|reason| format!(" ({reason})"));
    format!("The sandbox {name} is in the state {}{}.", sandbox.state(), reason.unwrap_or_default())
}

/// Another server, or a call from before a crash, may have done the same.
fn unless_overtaken(done: Result<(), ApiError>) -> Result<(), ApiError> {
    done.or_else(|error| if error.is(StatusCode::CONFLICT) { Ok(()) } else { Err(error) })
}
