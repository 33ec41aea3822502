//! A Runner's process: it stands in for the driver, around the shipped [`Runner`].

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use holdover_protocol::runner::{
    Config, Durable, Fatal, Now, Record, Runner, SocketAction, Transmit,
};
use holdover_storage::RunId;

use super::World;
use super::agent::Agent;
use super::executor::{Scope, chance, now, seed, sleep, timeout, wall};
use super::faults::skew;
use super::incident::Incident;
use super::network::{Message, Socket};
use super::plan::Ordeal;
use super::witness::{Blame, RunnerWitness};
use crate::environment::Launch;

pub struct Process {
    pub scope: Rc<Scope>,
    pub session: String,
    /// A warm Runner moves on to its task's next run.
    pub run: Cell<RunId>,
    agent: RefCell<Agent>,
}

impl Process {
    pub fn start(world: &Rc<World>, launch: Launch) -> Rc<Self> {
        let process = Rc::new(Self {
            scope: world.outside.child(),
            session: launch.identity.normalized_session_id.clone(),
            run: Cell::new(launch.identity.run_id.parse().unwrap()),
            agent: RefCell::default(),
        });
        process.scope.spawn(process.clone().live(world.clone(), launch));
        process
    }

    pub fn end(&self, world: &World, blame: Blame) {
        if !self.scope.has_ended() {
            self.scope.end();
            let in_turn = self.agent.borrow().run();
            world.witness.borrow_mut().runner_ended(self.run.get(), in_turn, blame);
        }
    }

    async fn live(self: Rc<Self>, world: Rc<World>, launch: Launch) {
        sleep(world.latency() * 10).await;
        if world.plan(self.run.get()).ordeal == Some(Ordeal::RunnersDie) {
            return self.end(&world, Blame::Fault);
        }
        let mut driver = Driver::new(&world, &self, launch);
        let exit = driver.drive().await;
        trace!("a Runner exits with {exit:?}");
        match exit {
            Ok(()) | Err(Fatal::EndUnacknowledged) => {}
            Err(Fatal::GraceEnded) => driver.witness.gave_up(),
            Err(fatal) => broken!(1, "a server ended a Runner with a protocol error: {fatal}"),
        }
        self.end(&world, if driver.is_cut_off { Blame::Fault } else { Blame::Product });
    }
}

struct Driver<'a> {
    world: &'a World,
    process: &'a Process,
    runner: Runner,
    witness: RunnerWitness,
    skew: i64,
    socket: Option<Socket>,
    /// No welcome reaches it any more.
    is_cut_off: bool,
}

fn clock(skew: i64) -> Now {
    Now { wall: wall(skew), steady: now() }
}

impl<'a> Driver<'a> {
    fn new(world: &'a World, process: &'a Process, launch: Launch) -> Self {
        let (skew, durable) = (skew(), Durable::new(launch.identity.clone()));
        let config = Config {
            identity: launch.identity,
            endpoint: launch.endpoint,
            runner_version: launch.version,
            runner_digest: launch.digest,
            max_runtime: None,
            reconnect_grace: launch.grace,
            silence_timeout: launch.silence,
            max_outbox_bytes: world.outbox_bytes,
            seed: seed(),
        };
        let runner = Runner::new(config, &launch.ticket, durable, clock(skew)).unwrap();
        let witness = RunnerWitness::new(world);
        Self { world, process, runner, witness, skew, socket: None, is_cut_off: false }
    }

    async fn drive(&mut self) -> Result<(), Fatal> {
        loop {
            self.witness.still_lives();
            self.store_records();
            if let Some(exit) = self.runner.poll_exit() {
                return exit;
            } else if let Some(action) = self.runner.poll_socket() {
                self.drop_socket();
                if let SocketAction::Dial(url) = action {
                    self.dial(&url);
                }
            } else {
                self.transmit();
                if !self.work() {
                    self.wait().await;
                }
            }
        }
    }

    /// A Runner is never started again on the same directory, so only the witness reads these.
    fn store_records(&mut self) {
        let records = self.runner.take_records();
        self.witness.stored(&records);
        for record in &records {
            if let Record::Moved(next) = record {
                self.process.run.set(next.run_id.parse().unwrap());
            }
        }
    }

    fn dial(&mut self, url: &str) {
        let run = url.rsplit('/').next().unwrap().parse().unwrap();
        let gets_through = !self.is_cut_off || chance(0.03);
        self.socket = self.world.balance().filter(|_| gets_through).map(|boot| boot.accept(run));
        match self.socket {
            Some(_) => self.runner.handle_opened(clock(self.skew)),
            None => self.runner.handle_closed(clock(self.skew)),
        }
    }

    fn drop_socket(&mut self) {
        self.socket = None;
        self.witness.socket_closed();
    }

    fn lose_socket(&mut self) {
        self.drop_socket();
        self.runner.handle_closed(clock(self.skew));
    }

    fn transmit(&mut self) {
        let now = clock(self.skew);
        while let Some(transmit) = self.runner.poll_transmit(now) {
            self.socket.as_ref().unwrap().send(match transmit {
                Transmit::Text(text) => Message::Text(text),
                Transmit::Ping => Message::Ping,
            });
        }
    }

    /// Has the agent execute a command or take its next step, and says whether it did either.
    fn work(&mut self) -> bool {
        let (world, agent, run) = (self.world, &self.process.agent, self.process.run.get());
        if let Some(command) = self.runner.poll_command() {
            let (outcome, events) = agent.borrow_mut().execute(world, run, &command);
            self.runner.finish_command(command, outcome, events, clock(self.skew));
        } else if self.agent_due().is_none_or(|due| due > now()) {
            return false;
        } else if !self.is_cut_off && world.plan(run).ordeal == Some(Ordeal::RunnerCutOff) {
            self.is_cut_off = true;
            self.lose_socket();
        } else {
            let events = agent.borrow_mut().act(world);
            events.into_iter().for_each(|event| self.runner.emit(event, clock(self.skew)));
        }
        true
    }

    fn agent_due(&self) -> Option<Duration> {
        self.process.agent.borrow().due().filter(|_| self.runner.has_room())
    }

    async fn wait(&mut self) {
        let for_agent = self.agent_due().map_or(Duration::MAX, |due| due - now());
        let wait = self.runner.poll_timeout(clock(self.skew)).min(for_agent);
        let receive = async {
            match &self.socket {
                Some(socket) => socket.incoming.receive().await,
                None => std::future::pending().await,
            }
        };
        match timeout(wait, receive).await {
            Some(Some(Message::Text(text))) => self.receive(&text),
            Some(Some(_)) => self.runner.handle_heard(clock(self.skew)),
            Some(None) => self.lose_socket(),
            None => self.runner.handle_timeout(clock(self.skew)),
        }
    }

    fn receive(&mut self, text: &str) {
        if self.is_cut_off && (self.witness.awaits_welcome() || chance(0.3)) {
            self.world.tally.note(Incident::SocketBroken);
            return self.lose_socket();
        }
        self.witness.text_arrived();
        self.runner.handle_frame(text, clock(self.skew));
    }
}
