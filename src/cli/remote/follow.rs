//! Commands that read a run's events, or wait for its end.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use holdover_config::duration;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::arguments::RunId;
use super::view::View;
use super::{Action, Api, describe};
use crate::cli::events::{Event, Events, OUTAGE_LIMIT, UNFINISHED, Until};
use crate::cli::retry::Retry;
use crate::cli::{Exit, terminal};

pub const EXIT_STATUSES: &str = "Following a run, the exit status is 0 if it succeeded, 3 if it \
                                 failed and 4 if it was stopped. Ctrl-C leaves it running.";

/// How long one request waits for a run's end. The client gives up on a longer silence.
const WAIT: Duration = Duration::from_secs(30);

#[derive(Args)]
struct Patience {
    /// How long to keep trying when no server answers at first
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration::parse)]
    retry_for: Duration,
}

#[derive(Args)]
#[command(after_help = EXIT_STATUSES)]
pub struct Logs {
    #[command(flatten)]
    id: RunId,
    /// Go on until the run ends, through any change of server
    #[arg(short, long)]
    follow: bool,
    /// Print its Runner's log instead, which has the agent's stderr
    #[arg(long, conflicts_with = "follow")]
    runner: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Action for Logs {
    async fn run(self, api: &Api) -> Result<Exit> {
        if self.runner {
            let log = self.id.get(api, &["runner-log"]).await?;
            return api.show(&log, || terminal::print(log["text"].as_str().unwrap_or_default()));
        }
        let run = &self.id.run;
        let events = |until| Events::new(&api.client, run, until, self.patience.retry_for);
        if self.follow {
            return to_end(api, run, events(Until::End)).await;
        }
        let mut view = View::new(run, api.json);
        let shown = show_all(&mut view, run, events(Until::Now)).await;
        view.end_line()?;
        shown.map(|_| Exit::Success)
    }
}

/// Follows a run, and exits as it ended.
pub async fn to_end(api: &Api, run: &str, events: Events<'_>) -> Result<Exit> {
    let mut view = View::new(run, api.json);
    let shown = tokio::select! {
        shown = show_all(&mut view, run, events) => Some(shown),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    view.end_line()?;
    let Some(shown) = shown else {
        terminal::note(format_args!(
            "[the run goes on. Follow it with `holdover logs -f {run}`, \
             or end it with `holdover stop {run}`]"
        ));
        return Ok(Exit::Interrupted);
    };
    Ok(Exit::of_run(&shown?))
}

/// Returns the last event's data, which after `end` is the finished run.
async fn show_all(view: &mut View<'_>, run: &str, mut events: Events<'_>) -> Result<Value> {
    let mut last = Value::Null;
    while let Some(event) =
        events.next().await.with_context(|| format!("cannot follow run {run}"))?
    {
        view.show(&event)?;
        last = event.data;
    }
    Ok(last)
}

#[derive(Args)]
#[command(after_help = "The exit status is 0 if the run succeeded, 3 if it failed, 4 if it was \
                        stopped, and 6 if it had not ended in time.")]
pub struct Wait {
    #[command(flatten)]
    id: RunId,
    /// Give up after this long, such as 10m. The run goes on
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    timeout: Option<Duration>,
    #[command(flatten)]
    patience: Patience,
}

impl Action for Wait {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (began, timeout) = (Instant::now(), self.timeout.unwrap_or(Duration::MAX));
        let left = || timeout.saturating_sub(began.elapsed());
        let mut retry = Retry::within(self.patience.retry_for);
        // The first request does not wait, so that any later failure is known to be an outage.
        let mut seconds = 0;
        let run = loop {
            let request = api.client.get(&self.id.path(&["wait"])).query(&[("seconds", seconds)]);
            match request.send().await {
                Ok(run) if !run["finished_at"].is_null() || left().is_zero() => break run,
                Ok(_) => retry = Retry::within(OUTAGE_LIMIT),
                Err(error) if left().is_zero() => return Err(error.into()),
                Err(error) => retry.after(error).await?,
            }
            seconds = left().min(WAIT).as_millis().div_ceil(1000) as u64;
        };
        api.confirm(&run, terminal::one_line(&describe::outcome(&run))).map(|_| Exit::of_run(&run))
    }
}

#[derive(Args)]
#[command(after_help = "The output has the prompt and all that the agent said, unencrypted. \
                  `holdover replay` checks it, with no server.")]
pub struct Export {
    #[command(flatten)]
    id: RunId,
    #[command(flatten)]
    patience: Patience,
}

impl Action for Export {
    async fn run(self, api: &Api) -> Result<Exit> {
        // Read first, so that it cannot tell of an end that the events lack.
        let run = self.id.get(api, &[]).await?;
        let mut events =
            Events::new(&api.client, &self.id.run, Until::Now, self.patience.retry_for);
        let mut last = Event { name: UNFINISHED.into(), id: "0.0".into(), data: run };
        while let Some(event) = events.next().await.context("the export is incomplete")? {
            match event.name.as_str() {
                "end" => last = event,
                "preview" => {}
                _ => {
                    terminal::json(&json!(event))?;
                    last.id = event.id;
                }
            }
        }
        terminal::json(&json!(last)).map(|()| Exit::Success)
    }
}
