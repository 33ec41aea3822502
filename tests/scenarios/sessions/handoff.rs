//! A server is killed at each point between the end of one turn and the start of the next.

use std::collections::BTreeSet;

use holdover_actors::run::state::{Part, Phase, State};
use holdover_storage::{Slot, Store, StoreOptions};

use super::task::*;
use crate::harness::database::{Link, runs_a_statement};
use crate::harness::wiretap::{Message, Wiretap};
use crate::harness::world::Cast;
use crate::harness::*;

on_both_lifecycles!(killed_at_each_message, killed_on_each_commit, killed_after_each_commit);

/// How the Runner greets the next server, where that shows which side of a handoff it is on.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Side {
    Source,
    Leaving,
    Arriving,
    Target,
}

/// Each names the message that is lost with the server, after any that lead up to it.
const ENDING: [&str; 5] = [
    "event semantic_tool.input",
    "command semantic_tool.result",
    "command_result semantic_tool.result",
    "event turn.completed",
    "event run.terminal",
];
const WARM: [(&str, Side); 16] = [
    ("event run.terminal, ack", Side::Source),
    ("command session.snapshot", Side::Source),
    ("command_result session.snapshot", Side::Source),
    ("command run.attach", Side::Source),
    ("event run.attached", Side::Source),
    ("event run.attached, ack", Side::Source),
    ("command_result run.attach", Side::Leaving),
    ("command_result_ack run.attach", Side::Leaving),
    ("command_result_ack run.attach, auth_hello", Side::Arriving),
    ("command_result_ack run.attach, auth_response", Side::Arriving),
    ("command_result_ack run.attach, welcome", Side::Arriving),
    ("warm_transition_activated", Side::Arriving),
    ("warm_transition_activated_ack", Side::Arriving),
    ("command turn.start", Side::Target),
    ("command_result turn.start", Side::Target),
    ("command turn.start, event turn.started", Side::Target),
];
const PER_TURN: [&str; 10] = [
    "command runner.suspend",
    "command_result runner.suspend",
    "command_result_ack runner.suspend",
    "command_result_ack runner.suspend, auth_hello",
    "command_result_ack runner.suspend, welcome",
    "command run.prepare",
    "command session.open",
    "command_result session.open",
    "command turn.start",
    "command_result turn.start",
];
/// Only Codex is left to settle after it has resumed.
const SETTLING: [&str; 2] = ["command session.snapshot", "command_result session.snapshot"];

/// A task that always has one run in mid-turn.
struct Chain<'a> {
    world: &'a World,
    lifecycle: Lifecycle,
    task: Task<'a>,
    turns: Vec<Turn<'a>>,
    cast: Cast,
}

impl<'a> Chain<'a> {
    async fn begin(world: &'a World, lifecycle: Lifecycle, api: &Api) -> Self {
        let task = Task::new(world);
        let first = task.admit(api).await;
        Self { world, lifecycle, task, cast: first.reaches_gate(api).await, turns: vec![first] }
    }

    fn current(&self) -> &Turn<'a> {
        self.turns.last().unwrap()
    }

    /// Checks that `next` begins by itself, and that the run before it has ended as it should.
    async fn advance(&mut self, api: &Api, next: Turn<'a>) {
        let cast = self.world.with_one_runner(next.reaches_gate(api)).await;
        self.lifecycle.expect_continued(&self.cast, &cast);
        assert_eq!(self.world.runners(), [cast.runner]);
        self.current().finish(api).await;
        next.follows(api, &Vec::from_iter(&self.turns)).await;
        self.turns.push(next);
        self.cast = cast;
    }

    async fn end(self, api: &Api) {
        self.current().finish(api).await;
        expect_spent(api, &Vec::from_iter(&self.turns)).await;
    }
}

async fn killed_at_each_message(world: World, lifecycle: Lifecycle) {
    let mut windows = Vec::from(ENDING.map(|names| (names, None)));
    if lifecycle == Lifecycle::Warm {
        windows.extend(WARM.map(|(names, side)| (names, Some(side))));
    } else {
        let settling = SETTLING.into_iter().filter(|_| world.runner == Runner::Paperclip);
        windows.extend(PER_TURN.into_iter().chain(settling).map(|names| (names, None)));
    }
    let wire = Wiretap::new(&world);
    let mut server = wire.serve(&world).await;
    let mut chain = Chain::begin(&world, lifecycle, &server).await;
    wire.take();

    for (names, expected) in windows {
        eprintln!("killed at: {names}");
        let next = chain.task.admit(&server).await;
        wire.hold_at(names);
        chain.current().open_gate();
        wire.held().await;
        server.kill().await;
        let before = wire.take();
        wire.cut();

        server = wire.serve(&world).await;
        let source = chain.current().run.to_string();
        chain.advance(&server, next).await;
        let after = wire.take();
        if let Some(expected) = expected {
            assert_eq!(side(&after, &source), expected);
        }
        let all = [before, after].concat();
        let attachments = usize::from(lifecycle == Lifecycle::Warm);
        assert_eq!(distinct(&all, "command run.attach", "commandId"), attachments);
        assert_eq!(distinct(&all, "event run.attached", "sourceSeq"), attachments);
        assert_eq!(distinct(&all, "command turn.start", "payload"), 1);
    }
    chain.end(&server).await;
}

fn side(messages: &[Message], source: &str) -> Side {
    let hello = messages.iter().find(|message| message.name == "auth_hello").unwrap();
    match (hello.run == source, hello.payload["warmTransitionId"].is_string()) {
        (true, false) => Side::Source,
        (true, true) => Side::Leaving,
        (false, true) => Side::Arriving,
        (false, false) => Side::Target,
    }
}

/// A message that is sent again counts once.
fn distinct(messages: &[Message], name: &str, field: &str) -> usize {
    let named = messages.iter().filter(|message| message.name == name);
    BTreeSet::from_iter(named.map(|message| message.payload[field].to_string())).len()
}

/// The server never hears that its statement was committed, so it does nothing about it.
async fn killed_on_each_commit(world: World, lifecycle: Lifecycle) {
    killed_at_each_stage(&world, lifecycle, true).await;
}

/// The server has acted on its last commit, and its next statement never arrives.
async fn killed_after_each_commit(world: World, lifecycle: Lifecycle) {
    killed_at_each_stage(&world, lifecycle, false).await;
}

/// Lets the server's statements through one at a time, and kills it as soon as the database shows
/// a stage that no server has died in yet. Goes on until one has died in each.
async fn killed_at_each_stage(world: &World, lifecycle: Lifecycle, commits: bool) {
    let mut link = world.database.link();
    let mut server = world.serve_through(&link.url).await;
    let keys = holdover_config::parse_keys(&world.key).unwrap();
    let store = Store::open(&world.database.url(), &keys, StoreOptions::default()).await.unwrap();
    let mut chain = Chain::begin(world, lifecycle, &server).await;
    let mut left = stages(world.runner, lifecycle);

    for _ in 0..2 * left.len() {
        let next = chain.task.admit(&server).await;
        step(&link, commits);
        chain.current().open_gate();
        loop {
            let is_caught = async || link.relay.is_stalled() || next.has_begun();
            until("the next statement", is_caught).await;
            world.database.no_statement_running().await;
            let stage = stage(&store, &chain.current().run, &next.run).await;
            if left.remove(stage) || next.has_begun() {
                eprintln!("killed at: {stage}");
                break;
            }
            step(&link, commits);
        }
        server.kill().await;
        link = world.database.link();
        server = world.serve_through(&link.url).await;
        chain.advance(&server, next).await;
        if left.is_empty() {
            return chain.end(&server).await;
        }
    }
    panic!("no server was killed at {left:?}");
}

/// Lets the link run to the next statement, which `commits` unheard or is kept back.
fn step(link: &Link, commits: bool) {
    let passed = move |bytes: &[u8]| if commits { bytes.len() } else { 0 };
    link.relay.stall_at(move |bytes| runs_a_statement(bytes).then(|| passed(bytes)));
    link.relay.resume();
}

fn stages(runner: Runner, lifecycle: Lifecycle) -> BTreeSet<&'static str> {
    let mut stages = vec!["result accepted", "closed", "claimed", "turn ordered"];
    stages.extend(match lifecycle {
        Lifecycle::Warm => &["quiescing", "attaching", "handed over", "arriving"][..],
        Lifecycle::PerTurn => &["suspending", "suspended", "retired", "launching", "connected"],
    });
    if (lifecycle, runner) == (Lifecycle::PerTurn, Runner::Paperclip) {
        stages.push("settling");
    }
    stages.into_iter().collect()
}

/// How far things have got, by the checkpoint of whichever run is first in line.
async fn stage(store: &Store, source: &Run, target: &Run) -> &'static str {
    let peek = async |run: &Run| store.peek(run.to_string().parse().unwrap()).await.unwrap();
    let (head, is_source) = match peek(source).await {
        Some(head) => (head, true),
        None => (peek(target).await.unwrap(), false),
    };
    let Some(state) = &head.state else {
        return if head.owner.is_none() { "closed" } else { "claimed" };
    };
    let key = head.key.unwrap();
    let State { core, .. } = key.open(Slot::State, state).unwrap();
    let is_result = |(number, body): &(i32, Vec<u8>)| {
        matches!(key.open(Slot::Part(*number), body), Ok(Part::Result(_)))
    };
    let runner = core.runner.as_ref();
    match core.phase {
        Phase::Turn if head.parts.iter().any(is_result) => "result accepted",
        Phase::Turn if is_source => "in mid-turn",
        Phase::Idle { .. } => "idle",
        Phase::Quiescing => "quiescing",
        Phase::Attaching { .. } => "attaching",
        Phase::Retiring { .. } if runner.is_some_and(|runner| runner.dismissed) => "suspended",
        Phase::Retiring { .. } => "suspending",
        Phase::Done if core.handoff.is_some() => "handed over",
        Phase::Done => "retired",
        Phase::Queued | Phase::Ready => "claimed",
        Phase::Starting if runner.is_some_and(|runner| runner.lease.is_some()) => "connected",
        Phase::Starting => "launching",
        Phase::Settling => "settling",
        Phase::Opened => "arriving",
        Phase::Turn => "turn ordered",
    }
}
