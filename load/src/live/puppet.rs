//! One simulated Runner: the built-in Runner's own driver and state machine, with its disk in
//! memory and an agent that does what a scenario tells it.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holdover_protocol::catalog::FINISH_TOOL;
use holdover_protocol::credential::Token;
use holdover_protocol::event::{Body, TurnEnd};
use holdover_protocol::runner::{Record, Runner};
use holdover_runner::provider::{Launch, Launching, Provider, ProviderError, Report};
use holdover_runner::{Options, Platform};
use holdover_storage::RunId;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use url::Url;

use super::api::Balancer;
use super::checker::{EmittedEvents, word};

/// What has passed at one Runner.
#[derive(Debug, Default)]
pub struct Observations {
    pub events: EmittedEvents,
    pub acked: u64,
    /// The server that has welcomed it, and when.
    pub link: Option<(SocketAddr, Instant)>,
    /// When it last lost a connection.
    pub cut_at: Option<Instant>,
    pub dials: usize,
    /// The words that the Runner has taken from its agent.
    pub words: usize,
    pub steers: usize,
    acked_at: Option<Instant>,
    last_event: String,
    failure: Option<String>,
}

/// Makes one simulated agent speak and act, from the start of its turn.
#[derive(Clone)]
pub struct Puppet {
    pub run: RunId,
    pub observed: watch::Sender<Observations>,
    reports: mpsc::Sender<Report>,
}

impl Puppet {
    /// One delta for each number.
    pub async fn say(&self, numbers: std::ops::Range<usize>) -> Result<()> {
        for number in numbers {
            self.report(Report::Text(word(number))).await?;
        }
        Ok(())
    }

    /// Calls the finish tool, which a server answers with a command.
    pub async fn call_finish(&self) -> Result<()> {
        let input = json!({ "reportedWorkDisposition": "done", "summary": "Finished." });
        let (reply, result) = oneshot::channel();
        // A call whose result nobody waits for is abandoned.
        tokio::spawn(result);
        self.report(Report::ToolCall { name: FINISH_TOOL.into(), input, reply }).await
    }

    pub async fn end_turn(&self) -> Result<()> {
        self.report(Report::TurnEnded(TurnEnd::Completed)).await
    }

    /// Waits for an event of this type to be the last and to be acknowledged, and says when that was.
    pub async fn acknowledged(&self, event_type: &str) -> Result<Instant> {
        self.until(|observed| {
            let settled =
                observed.last_event == event_type && observed.acked == observed.events.last();
            observed.acked_at.filter(|_| settled)
        })
        .await
    }

    pub async fn until<T>(&self, find: impl Fn(&Observations) -> Option<T>) -> Result<T> {
        let mut changes = self.observed.subscribe();
        let observed = changes.wait_for(|it| it.failure.is_some() || find(it).is_some()).await?;
        match &observed.failure {
            Some(failure) => bail!("the Runner of run {} ended: {failure}", self.run),
            None => find(&observed).context("the observations changed while they were held"),
        }
    }

    async fn report(&self, report: Report) -> Result<()> {
        let sent = self.reports.send(report).await;
        sent.ok().with_context(|| format!("the agent of run {} was ended", self.run))
    }
}

/// Runs one Runner to its end. Its puppet goes to `turns` when its turn starts.
pub async fn run(
    options: Options,
    ticket: Token,
    balancer: Balancer,
    turns: mpsc::UnboundedSender<Result<Puppet>>,
) -> Result<()> {
    let (run, observed) = (options.run_id.parse()?, watch::Sender::new(Observations::default()));
    let site = ObservedSite { observed: observed.clone(), balancer, dialled: None };
    let noted = observed.clone();
    let launcher = move |launch: Launch| -> Launching {
        let puppet = Puppet { run, observed: noted.clone(), reports: launch.reports };
        ready(Ok(Box::new(Agent { puppet, turns: turns.clone() }) as _)).boxed()
    };
    let ended = holdover_runner::run_embedded(options, &ticket, site, Box::new(launcher)).await;
    let why = ended.as_ref().map_or_else(ToString::to_string, |()| "it was dismissed".into());
    observed.send_modify(|observed| observed.failure = Some(why));
    Ok(ended?)
}

struct ObservedSite {
    observed: watch::Sender<Observations>,
    balancer: Balancer,
    dialled: Option<SocketAddr>,
}

impl Platform for ObservedSite {
    fn store(&mut self, records: &[Record], runner: &Runner) -> Result<(), holdover_runner::Error> {
        let (acked, server) =
            (runner.durable().acked(), self.dialled.filter(|_| runner.is_connected()));
        self.observed.send_if_modified(|observed| {
            for record in records {
                let Record::Event(event) = record else { continue };
                let text_bytes = match event.body() {
                    Ok(Body::Delta(delta)) => delta.text.len(),
                    _ => 0,
                };
                observed.events.emitted(text_bytes);
                observed.words += usize::from(text_bytes > 0);
                observed.last_event.clone_from(&event.event_type);
            }
            let newly_acked = acked != observed.acked;
            if newly_acked {
                (observed.acked, observed.acked_at) = (acked, Some(Instant::now()));
            }
            let moved = server != observed.link.map(|(server, _)| server);
            if moved {
                observed.cut_at = observed.link.map(|_| Instant::now()).or(observed.cut_at);
                observed.link = server.map(|server| (server, Instant::now()));
            }
            newly_acked || moved || !records.is_empty()
        });
        Ok(())
    }

    /// The first dial goes to the server that launched the Runner, and the rest to the balancer.
    fn route(&mut self, url: String) -> String {
        self.observed.send_modify(|observed| observed.dials += 1);
        let Ok(mut url) = Url::parse(&url) else { return url };
        if let Some(server) = self.dialled.and_then(|_| self.balancer.pick()) {
            // Every server is on the same host, and a `ws` URL takes any port.
            let _ = url.set_port(Some(server.port()));
        }
        self.dialled = url.socket_addrs(|| None).ok().and_then(|mut found| found.pop());
        url.into()
    }
}

struct Agent {
    puppet: Puppet,
    turns: mpsc::UnboundedSender<Result<Puppet>>,
}

type Done<'a> = BoxFuture<'a, Result<(), ProviderError>>;

impl Provider for Agent {
    fn session_id(&self) -> &str {
        "simulated"
    }

    fn process_id(&self) -> u32 {
        std::process::id()
    }

    fn start_turn(&mut self, _prompt: String) -> Done<'_> {
        let handed = self.turns.send(Ok(self.puppet.clone()));
        ready(handed.map_err(|_| ProviderError::Failed("the simulation is over".into()))).boxed()
    }

    fn steer(&mut self, _text: String) -> Done<'_> {
        self.puppet.observed.send_modify(|observed| observed.steers += 1);
        ready(Ok(())).boxed()
    }

    fn interrupt(&mut self) -> Done<'_> {
        ready(Err(ProviderError::Failed("no scenario interrupts a turn".into()))).boxed()
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }
}
