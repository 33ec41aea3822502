//! A Runner's process: it stands in for the driver, around the shipped [`Runner`].

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use holdover_protocol::runner::{Config, Durable, Fatal, Now, Runner, SocketAction, Transmit};

use super::World;
use super::agent::Agent;
use super::executor::{Scope, now, pick, seed, sleep, timeout, wall};
use super::network::{Message, Socket};
use crate::environment::Launch;

pub struct Process {
    pub scope: Rc<Scope>,
    pub session: String,
    agent: RefCell<Agent>,
}

impl Process {
    pub fn start(world: &Rc<World>, launch: Launch) -> Rc<Self> {
        let session = launch.identity.normalized_session_id.clone();
        let process =
            Rc::new(Self { scope: world.outside.child(), session, agent: RefCell::default() });
        process.scope.spawn(process.clone().drive(world.clone(), launch));
        process
    }

    /// `blame` says how it ended, if that was the product's doing.
    pub fn end(&self, world: &World, blame: Option<&str>) {
        if !self.scope.has_ended() {
            self.scope.end();
            world.witness.borrow_mut().runner_ended(
                &self.session,
                self.agent.borrow().run(),
                blame,
            );
        }
    }

    async fn drive(self: Rc<Self>, world: Rc<World>, launch: Launch) {
        sleep(world.latency() * 10).await;
        let skew = world.skew();
        let clock = || Now { wall: wall(skew), steady: now() };
        let durable = Durable::new(launch.identity.clone());
        let config = Config {
            identity: launch.identity,
            endpoint: launch.endpoint,
            runner_version: launch.version,
            runner_digest: launch.digest,
            max_runtime: None,
            reconnect_grace: launch.grace,
            silence_timeout: launch.silence,
            max_outbox_bytes: pick(&[2000, 16 << 20]),
            seed: seed(),
        };
        let mut runner = Runner::new(config, &launch.ticket, durable, clock()).unwrap();
        let mut socket: Option<Socket> = None;
        let exit = loop {
            // A Runner is never started again on the same directory, so nothing reads these.
            runner.take_records();
            if let Some(exit) = runner.poll_exit() {
                break exit;
            } else if let Some(action) = runner.poll_socket() {
                socket = None;
                if let SocketAction::Dial(url) = action {
                    let run = url.rsplit('/').next().unwrap().parse().unwrap();
                    socket = world.balance().map(|boot| boot.accept(run));
                    match socket {
                        Some(_) => runner.handle_opened(clock()),
                        None => runner.handle_closed(clock()),
                    }
                }
                continue;
            }
            while let Some(transmit) = runner.poll_transmit(clock()) {
                socket.as_ref().unwrap().send(match transmit {
                    Transmit::Text(text) => Message::Text(text),
                    Transmit::Ping => Message::Ping,
                });
            }
            if let Some(command) = runner.poll_command() {
                let run = runner.durable().identity().run_id.parse().unwrap();
                let (outcome, events) = self.agent.borrow_mut().execute(&world, run, &command);
                runner.finish_command(command, outcome, events, clock());
                continue;
            }
            let due = self.agent.borrow().due().filter(|_| runner.has_room());
            if due.is_some_and(|due| due <= now()) {
                let events = self.agent.borrow_mut().act(&world);
                events.into_iter().for_each(|event| runner.emit(event, clock()));
                continue;
            }
            let wait =
                runner.poll_timeout(clock()).min(due.map_or(Duration::MAX, |due| due - now()));
            let receive = async {
                match &socket {
                    Some(socket) => socket.incoming.receive().await,
                    None => std::future::pending().await,
                }
            };
            match timeout(wait, receive).await {
                Some(Some(Message::Text(text))) => runner.handle_frame(&text, clock()),
                Some(Some(_)) => runner.handle_heard(clock()),
                Some(None) => {
                    socket = None;
                    runner.handle_closed(clock());
                }
                None => runner.handle_timeout(clock()),
            }
        };
        trace!("a Runner exits with {exit:?}");
        match exit {
            Ok(()) | Err(Fatal::EndUnacknowledged) => {}
            Err(Fatal::GraceEnded) => _ = world.note("Runner left to its grace"),
            Err(fatal) => broken!(1, "a server ended a Runner with a protocol error: {fatal}"),
        }
        self.end(&world, Some("exited"));
    }
}
