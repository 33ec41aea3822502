//! Moves data between the state machine, the disk, the socket and the agent.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use holdover_protocol::credential::Token;
use holdover_protocol::runner::{Config, Durable, Now, Record, Runner, SocketAction};
use jiff::Timestamp;
use tokio::time::{Instant, Sleep};
use tracing::info;

use crate::Error;
use crate::agent::Agent;
use crate::socket::{Input, Socket};
use crate::transport::Transport;

/// The most reports of the agent that share one write to disk.
const MAX_BATCH: usize = 4096;

/// After this many reports in a row, more are likely to be just behind.
const BURST: usize = 32;

/// The longest sleep. The lease goes by the time of day, which can jump.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// What a Runner runs on: a state directory, or a stand-in that the load simulator supplies.
pub trait Platform {
    /// Makes `records` durable. It is called after every input, so there may be none.
    fn store(&mut self, records: &[Record], runner: &Runner) -> Result<(), Error>;

    /// The URL to dial for the one that the Runner was given.
    fn route(&mut self, url: String) -> String {
        url
    }
}

pub struct Driver<P> {
    runner: Runner,
    platform: P,
    transport: Transport,
    socket: Socket,
    timer: Pin<Box<Sleep>>,
    started: Instant,
    write_timeout: Duration,
    /// Kept so that an outage is logged once, not at each attempt.
    last_trouble: String,
}

impl<P: Platform> Driver<P> {
    pub fn new(
        config: Config,
        transport: Transport,
        ticket: &Token,
        platform: P,
        durable: Durable,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        Ok(Self {
            write_timeout: config.silence_timeout,
            runner: Runner::new(config, ticket, durable, now(started))?,
            platform,
            transport,
            socket: Socket::Closed,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            started,
            last_trouble: String::new(),
        })
    }

    pub fn durable(&self) -> &Durable {
        self.runner.durable()
    }

    pub async fn run(&mut self, agent: &mut Agent) -> Result<(), Error> {
        loop {
            agent.deliver(&mut self.runner, now(self.started));
            if self.commit()?.is_break() {
                return Ok(());
            }
            if let Some(command) = self.runner.poll_command() {
                let identity = self.durable().identity().clone();
                let Some(outcome) =
                    self.keep_link_during(agent.execute(&command, identity)).await?
                else {
                    return Ok(());
                };
                self.runner.finish_command(
                    command,
                    outcome,
                    agent.take_events(),
                    now(self.started),
                );
                continue;
            }
            let has_room = self.runner.has_room();
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll_link(cx)) => {}
                () = agent.read(), if has_room => self.gather(agent).await,
            }
        }
    }

    /// Keeps the connection alive while a command executes. `None` if the Runner ends first.
    async fn keep_link_during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Error> {
        let mut work = pin!(work);
        while self.commit()?.is_continue() {
            tokio::select! {
                biased;
                done = &mut work => return Ok(Some(done)),
                () = poll_fn(|cx| self.poll_link(cx)) => {}
            }
        }
        Ok(None)
    }

    /// Takes what else the agent has ready, so that a flood of text costs few syncs.
    async fn gather(&mut self, agent: &mut Agent) {
        let mut burst = 0;
        for _ in 0..MAX_BATCH {
            agent.deliver(&mut self.runner, now(self.started));
            if !self.runner.has_room() {
                break;
            } else if agent.try_read() {
                burst += 1;
            } else if std::mem::take(&mut burst) >= BURST {
                tokio::task::yield_now().await;
            } else {
                break;
            }
        }
    }

    /// The one place where anything is stored. It breaks when the Runner is done.
    fn commit(&mut self) -> Result<ControlFlow<()>, Error> {
        let records = self.runner.take_records();
        self.platform.store(&records, &self.runner)?;
        Ok(self
            .runner
            .poll_exit()
            .transpose()?
            .map_or(ControlFlow::Continue(()), ControlFlow::Break))
    }

    /// Ready once the state machine has had an input.
    fn poll_link(&mut self, cx: &mut Context) -> Poll<()> {
        while let Some(action) = self.runner.poll_socket() {
            match action {
                SocketAction::Dial(url) => {
                    self.socket = Socket::Opening(self.transport.dial(self.platform.route(url)))
                }
                SocketAction::Accept(path) => {
                    self.socket = Socket::Opening(self.transport.accept(path))
                }
                SocketAction::Close(why) => self.drop_socket(why.to_string()),
            }
        }
        let (runner, started) = (&mut self.runner, self.started);
        let mut input = self.socket.poll(cx, || runner.poll_transmit(now(started)));
        let now = now(started);
        let write_time =
            self.socket.blocked_for().map(|time| self.write_timeout.saturating_sub(time));
        if write_time == Some(Duration::ZERO) {
            input = Poll::Ready(Input::Closed("the controller has stopped reading".into()));
        }
        match input {
            Poll::Ready(Input::Opened) => runner.handle_opened(now),
            Poll::Ready(Input::Text(frame)) => runner.handle_frame(&frame, now),
            Poll::Ready(Input::Heard) => runner.handle_heard(now),
            Poll::Ready(Input::Closed(why)) => {
                runner.handle_closed(now);
                self.drop_socket(why);
            }
            Poll::Pending if runner.poll_exit().is_some() => {}
            Poll::Pending => {
                let wait = runner.poll_timeout(now).min(write_time.unwrap_or(MAX_SLEEP));
                if !wait.is_zero() {
                    self.timer.as_mut().reset(started + now.steady + wait.min(MAX_SLEEP));
                    ready!(self.timer.as_mut().poll(cx));
                }
            }
        }
        self.runner.handle_timeout(now);
        Poll::Ready(())
    }

    fn drop_socket(&mut self, why: String) {
        self.socket = Socket::Closed;
        if why != self.last_trouble {
            info!("no connection to the controller: {why}");
            self.last_trouble = why;
        }
    }
}

fn now(started: Instant) -> Now {
    Now { wall: Timestamp::now(), steady: started.elapsed() }
}
