//! The `external` kind: tasks that the operator's own commands launch, probe and stop.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use holdover_config::Secret;
use holdover_config::environment::External;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::redact::redact;
use super::subprocess::{self, Output, tail};
use crate::backoff::Backoff;
use crate::environment::site::Request;
use crate::environment::{
    DIAGNOSTIC_BYTES, Driver, Fault, LOG_BYTES, Launch, MayStart, Place, Presence, Process, Swept,
};

/// For each command but `launch`.
const LIMIT: Duration = Duration::from_secs(60);
/// How many run at once. Launches count apart, so that slow ones hold up no Stop.
const MAX_COMMANDS: usize = 16;
/// How much of the end of a failing command's stderr is redacted. The end of that is logged.
const REDACTED_BYTES: usize = 64 * 1024;

pub(super) struct ExternalDriver {
    settings: External,
    state_dir: PathBuf,
    launches: Semaphore,
    others: Semaphore,
}

impl ExternalDriver {
    pub fn new(settings: External, state_dir: PathBuf) -> Self {
        let [launches, others] = [MAX_COMMANDS; 2].map(Semaphore::new);
        Self { settings, state_dir, launches, others }
    }

    fn command(&self, words: &[String], place: &Place) -> tokio::process::Command {
        let mut command = subprocess::command(words.first().map_or("", String::as_str));
        command
            .args(words.iter().skip(1))
            .envs(self.settings.env.iter().map(|(name, value)| (name, value.expose())))
            .env("HOLDOVER_RUNNER", name(place))
            .env("HOLDOVER_STATE_DIR", &self.state_dir)
            .env("HOLDOVER_SESSION", place.session())
            .env("HOLDOVER_SESSION_DIR", &place.session_dir)
            .env("HOLDOVER_LOG", place.log());
        command
    }

    async fn run(&self, what: &str, words: &[String], place: &Place) -> Result<String, Fault> {
        let _turn = self.others.acquire().await;
        let output = subprocess::run(self.command(words, place), &[], LIMIT).await?;
        self.stdout(what, output, place, Vec::new())
    }

    /// A command has the server's variables and can print any of them, so its stderr is the
    /// operator's to read, and stays off the run.
    fn stdout<'a>(
        &'a self,
        what: &str,
        mut output: Output,
        place: &Place,
        mut secrets: Vec<&'a str>,
    ) -> Result<String, Fault> {
        if output.code == Some(0) {
            return Ok(output.stdout);
        }
        secrets.extend(self.settings.env.values().map(Secret::expose));
        output.stderr = redact(tail(&output.stderr, REDACTED_BYTES), secrets);
        let failure = format!("the {what} command {}", output.ending());
        let stderr = Fault::new(output.stderr_tail());
        tracing::warn!(runner = name(place), %stderr, "{failure}");
        Err(Fault::new(format!("{failure}. The server's log has its stderr.")))
    }

    async fn submit(&self, launch: &Launch, may_start: MayStart) -> Result<(), Fault> {
        let request = Request::Launch(Box::new(launch.clone()));
        let request = serde_json::to_vec(&request).map_err(Fault::new)?;
        let mut command = self.command(&self.settings.launch, &launch.place);
        command.env("HOLDOVER_WORKSPACE", &launch.workspace);
        let _turn = self.launches.acquire().await;
        if !may_start() {
            return Err(Fault::new("this server has lost the run"));
        }
        let output = subprocess::run(command, &request, self.settings.launch_timeout).await?;
        self.stdout("launch", output, &launch.place, launch.secrets().collect()).map(drop)
    }
}

fn name(place: &Place) -> String {
    format!("holdover-{}-{}", place.session(), place.label())
}

#[async_trait]
impl Driver for ExternalDriver {
    /// The command need not be idempotent, so it is run at most once for each Runner.
    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault> {
        if launch.repeated {
            return self.verify(&launch.place, None).await;
        }
        let Err(failure) = self.submit(&launch, may_start).await else {
            return Ok(Presence::Running);
        };
        // It may have got far enough.
        match self.verify(&launch.place, None).await {
            Ok(Presence::Running) => Ok(Presence::Running),
            Ok(_) => Ok(Presence::Exited { diagnostics: format!("It was not started: {failure}") }),
            Err(_) => Err(failure),
        }
    }

    async fn verify(&self, place: &Place, _: Option<Process>) -> Result<Presence, Fault> {
        let said = self.run("probe", &self.settings.probe, place).await?;
        let (word, rest) = said.trim().split_once('\n').unwrap_or((said.trim(), ""));
        match word.trim_end() {
            "running" => Ok(Presence::Running),
            "exited" => Ok(Presence::Exited { diagnostics: tail(rest, DIAGNOSTIC_BYTES).into() }),
            "absent" => Ok(Presence::Absent),
            _ => Err(Fault::new("the probe command printed none of running, exited and absent")),
        }
    }

    async fn terminate(
        &self,
        place: &Place,
        _: Option<Process>,
        patience: Duration,
    ) -> Result<Presence, Fault> {
        let (deadline, mut backoff) = (Instant::now() + patience, Backoff::millis(200, 2000));
        while Instant::now() < deadline && self.verify(place, None).await? == Presence::Running {
            backoff.wait().await;
        }
        self.run("stop", &self.settings.stop, place).await?;
        // That a stop was accepted is no proof.
        Ok(match self.verify(place, None).await? {
            Presence::Running => Presence::Running,
            _ => Presence::Removed,
        })
    }

    async fn log(&self, place: &Place) -> Result<Option<String>, Fault> {
        let Some(words) = &self.settings.log else { return Ok(None) };
        let text = self.run("log", words, place).await?;
        Ok(Some(tail(&text, LOG_BYTES).into()))
    }

    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault> {
        let Some(words) = &self.settings.prune else { return Ok(Swept::Kept) };
        if !dry_run {
            self.run("prune", words, place).await?;
        }
        Ok(Swept::Removed)
    }
}
