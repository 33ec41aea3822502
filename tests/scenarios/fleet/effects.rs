//! Tool calls that meet a crash, a deploy or a failing endpoint. The ledger is the judge.

use super::*;
use crate::harness::bank::{Bank, Mishap};
use crate::harness::database::CHECKPOINT;
use crate::harness::tools::Tools;
use crate::on_both_runners;

on_both_runners!(
    killed_before_the_intent_is_stored,
    killed_during_a_call_that_happened,
    killed_during_a_call_that_did_not_happen,
    killed_after_the_reply_but_before_its_receipt,
    killed_after_the_receipt_but_before_the_agent_hears,
    two_deploys_during_a_slow_call_hold_nothing,
);

const UNKNOWN: &str = "tool_outcome_unknown";
const NO_ATTEMPTS: &str = "LOCK TABLE attempts IN SHARE MODE";
const SECRET: &str = "whsec_aG9sZG92ZXIgc2NlbmFyaW8gc2lnbmluZyBrZXkhISE=";

/// Two servers, and a run that is about to charge. The reply will be held back.
struct Charge<'a> {
    world: &'a World,
    owner: Server,
    peer: Server,
    run: Run,
}

impl<'a> Charge<'a> {
    async fn set(world: &'a World) -> Self {
        let owner = world.serve().await;
        let run = owner.begin(r#"gate call; tool charge {"cents":500}; echo"#, json!({})).await;
        world.tools.hold_replies();
        Self { world, owner, peer: serve_aside(world).await, run }
    }

    async fn call(&self) {
        self.world.workspace.touch("call");
        self.world.tools.called(1).await;
        self.world.balancer.add(self.peer.address);
    }

    /// Checks that the turn goes on after one effect, and returns what the agent was told.
    async fn happened_once(&self, api: &Api, holds: usize) -> Value {
        api.succeeded(&self.run).await;
        assert_eq!(self.world.tools.effects_of(&self.run), [json!({ "cents": 500 })]);
        assert_eq!(api.times_it_was(&self.run, "held").await, holds);
        self.world.expect_one_turn(api, &self.run).await;
        api.echoed(&self.run).await
    }
}

fn endpoints_reply() -> Value {
    Tools::result(&json!({ "cents": 500 }))
}

async fn killed_before_the_intent_is_stored(world: World) {
    let charge = Charge::set(&world).await;
    let lock = world.database.hold(NO_ATTEMPTS).await;
    world.workspace.touch("call");
    world.database.statement_blocked("INSERT INTO attempts").await;
    world.balancer.add(charge.peer.address);

    charge.owner.kill().await;
    charge.peer.owns(&charge.run).await;
    assert_eq!(world.tools.calls().len(), 0);
    drop(lock);
    world.tools.release();

    assert_eq!(charge.happened_once(&charge.peer, 0).await, endpoints_reply());
}

async fn killed_during_a_call_that_happened(world: World) {
    let charge = Charge::set(&world).await;
    charge.call().await;

    charge.owner.kill().await;
    world.tools.release();

    let held = charge.peer.held(&charge.run, UNKNOWN).await;
    assert_eq!(held["hold"]["call"], world.tools.calls()[0].key());
    assert_eq!(held["hold"]["actions"], json!(["happened", "not_happened", "fail"]));
    let resolve = format!("/v1/runs/{held}/resolve");
    let retry = charge.peer.post(&resolve, json!({ "action": "retry" })).await;
    retry.expect_problem(422, "invalid_action");
    let for_another_hold = json!({ "action": "not_happened", "since": held["created_at"] });
    charge.peer.post(&resolve, for_another_hold).await.expect_problem(409, "not_held");

    // One more takeover is no reason to try again.
    charge.peer.kill().await;
    let (third, other) = (world.serve().await, serve_aside(&world).await);
    assert_eq!(third.owns(&held).await["hold"], held["hold"]);

    let (result, since) = (json!({ "charged": true }), &held["hold"]["since"]);
    other.clear(&held, json!({ "action": "happened", "result": result, "since": since })).await;
    assert_eq!(charge.happened_once(&third, 1).await, json!({ "charged": true }));
    third.post(&resolve, json!({ "action": "not_happened" })).await.expect_problem(409, "not_held");
    assert_eq!(world.tools.calls().len(), 1);
}

async fn killed_during_a_call_that_did_not_happen(world: World) {
    let charge = Charge::set(&world).await;
    world.tools.refuse_next(500);
    charge.call().await;

    charge.owner.kill().await;
    world.tools.release();

    let held = charge.peer.held(&charge.run, UNKNOWN).await;
    assert_eq!(world.tools.effects_of(&held).len(), 0);
    charge.peer.clear(&held, json!({ "action": "not_happened" })).await;
    assert_eq!(charge.happened_once(&charge.peer, 1).await, endpoints_reply());
}

async fn killed_after_the_reply_but_before_its_receipt(world: World) {
    let charge = Charge::set(&world).await;
    charge.call().await;
    let lock = world.database.hold(NO_ATTEMPTS).await;
    world.tools.release();
    world.database.statement_blocked("UPDATE attempts").await;

    charge.owner.kill().await;

    let held = charge.peer.held(&charge.run, UNKNOWN).await;
    drop(lock);
    charge.peer.clear(&held, json!({ "action": "happened" })).await;
    assert!(charge.happened_once(&charge.peer, 1).await["note"].is_string());
}

async fn killed_after_the_receipt_but_before_the_agent_hears(world: World) {
    let charge = Charge::set(&world).await;
    charge.call().await;
    let lock = world.database.hold("LOCK TABLE log IN SHARE MODE").await;
    world.tools.release();
    let receipt = "SELECT FROM attempts WHERE state = 'done'";
    until("the receipt", async || world.database.exists(receipt).await).await;
    world.database.statement_blocked(CHECKPOINT).await;

    charge.owner.kill().await;
    charge.peer.owns(&charge.run).await;
    drop(lock);

    assert_eq!(charge.happened_once(&charge.peer, 0).await, endpoints_reply());
}

async fn two_deploys_during_a_slow_call_hold_nothing(world: World) {
    world.configure(SHORT_LEASE);
    let charge = Charge::set(&world).await;
    charge.call().await;
    let caller = charge.owner.ready().await;

    charge.owner.signal(SIGTERM);
    charge.peer.owns(&charge.run).await;
    let third = world.serve().await;
    charge.peer.end(SIGTERM).await;
    third.owns(&charge.run).await;

    // The call outlasts the lease that its server had when it was told to go.
    let outlasted = format!(
        "SELECT FROM servers, attempts WHERE id = '{caller}'
         AND renewed_at > attempts.started_at + interval '10s'"
    );
    until("the caller to stay on", async || world.database.exists(&outlasted).await).await;
    let waiting = third.waits_on(&charge.run, "tool").await;
    assert!(time(&waiting["waiting_on"]["deadline"]) > Timestamp::now());
    world.tools.release();

    assert!(charge.owner.exited().await.success());
    assert_eq!(charge.happened_once(&third, 0).await, endpoints_reply());
}

#[tokio::test]
async fn a_late_receipt_from_a_server_that_was_given_up_clears_the_hold() {
    let world = World::new().await;
    world.configure(SHORT_LEASE);
    let charge = Charge::set(&world).await;
    charge.call().await;

    charge.owner.freeze().await;
    world.balancer.remove(charge.owner.address);
    world.tools.release();
    let held = charge.peer.held(&charge.run, UNKNOWN).await;
    charge.owner.thaw();

    until("the hold to clear", async || charge.peer.show(&held).await["hold"].is_null()).await;
    assert_eq!(charge.happened_once(&charge.peer, 1).await, endpoints_reply());
}

#[tokio::test]
async fn a_call_whose_intent_is_fenced_by_its_own_servers_late_claim_is_made_once() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.begin(r#"gate call; tool charge {"cents":500}; echo"#, json!({})).await;
    let lock = world.database.hold(NO_ATTEMPTS).await;
    world.workspace.touch("call");
    world.database.statement_blocked("INSERT INTO attempts").await;

    // What a claim does that lands after its server has given up on it.
    lock.batch_execute("UPDATE heads SET generation = generation + 1; COMMIT").await.unwrap();

    server.succeeded(&run).await;
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
    assert_eq!(server.echoed(&run).await, endpoints_reply());
    world.expect_one_turn(&server, &run).await;
}

#[tokio::test]
async fn reads_and_idempotent_calls_that_die_with_their_server_are_made_again() {
    let world = World::new().await;
    let owner = world.serve().await;
    world.tools.hold_replies();
    let read = owner.start("tool lookup; echo").await;
    let upsert = owner.start("tool upsert; echo").await;
    world.tools.called(2).await;
    let peer = world.serve().await;

    owner.kill().await;
    world.tools.release();

    for run in [&read, &upsert] {
        peer.succeeded(run).await;
        assert_eq!(peer.echoed(run).await, Tools::result(&json!({})));
        assert_eq!(peer.times_it_was(run, "held").await, 0);
    }
    assert_eq!((world.tools.calls().len(), world.tools.effects_of(&upsert).len()), (4, 1));
}

#[tokio::test]
async fn a_timeout_means_something_else_in_each_effect_class() {
    let world = World::new().await;
    for tool in ["charge", "upsert", "lookup"] {
        world.configure(&format!("tools.{tool}.timeout = '2s'"));
    }
    let server = world.serve().await;
    world.tools.hold_replies();
    let once = server.start("tool charge; echo").await;
    let idempotent = server.start("tool upsert; echo").await;
    let read = server.start("tool lookup; echo").await;

    server.succeeded(&read).await;
    let (once, idempotent) =
        (server.held(&once, UNKNOWN).await, server.held(&idempotent, UNKNOWN).await);

    assert!(server.said(&read).await[0].starts_with("error: "));
    for (run, count) in [(&once, 1), (&idempotent, 5), (&read, 5)] {
        let attempts = server.attempts(run).await;
        assert_eq!(Vec::from_iter(attempts.iter().map(|it| &it["state"])), vec!["unknown"; count]);
    }
    world.tools.release();
    server.clear(&idempotent, json!({ "action": "not_happened" })).await;
    server.succeeded(&idempotent).await;
    server.clear(&once, json!({ "action": "fail" })).await;
    assert_eq!(server.reaches(&once, "failed").await["error"]["code"], "abandoned");
    for run in [&once, &idempotent] {
        assert_eq!(world.tools.effects_of(run).len(), 1);
    }
}

#[tokio::test]
async fn a_once_call_is_repeated_only_when_it_is_certain_that_nothing_happened() {
    let world = World::new().await;
    world.configure(&format!(
        "agents.agent.tools = ['charge', 'down']\ntools.down.url = 'http://{}'",
        world.address()
    ));
    let server = world.serve().await;
    let unreachable = server.start("tool down; echo").await;

    world.tools.refuse_next(429);
    let throttled = server.succeeded(&server.start("tool charge").await).await;
    assert_eq!((world.tools.calls().len(), world.tools.effects_of(&throttled).len()), (2, 1));

    world.tools.refuse_next(502);
    let held = server.held(&server.start("tool charge; tool charge").await, UNKNOWN).await;
    server.stop(&held, json!({})).await;
    server.reaches(&held, "stopped").await;
    assert_eq!(world.tools.calls().len(), 3);

    server.succeeded(&unreachable).await;
    assert!(server.said(&unreachable).await[0].starts_with("error: "));
    assert_eq!(server.attempts(&unreachable).await.len(), 5);
}

/// Gives the agent the tool `pay`, with these further keys.
fn open_account(world: &World, keys: &str) -> Bank {
    let bank = Bank::start(SECRET);
    world.configure(&format!("agents.agent.tools = ['pay']\n[tools.pay]\n{}\n{keys}", bank.tool()));
    bank
}

#[tokio::test]
async fn a_receipt_lookup_settles_an_unknown_outcome_if_the_endpoint_can_vouch_for_it() {
    let world = World::new().await;
    let bank = open_account(&world, &format!("secret = '{SECRET}'\ntimeout = '5s'"));
    let server = world.serve().await;
    let pay = async |n: u32, mishap| {
        bank.books.lock().mishaps.push_back(mishap);
        server.start(&format!(r#"tool pay {{"n":{n}}}; echo"#)).await
    };

    let found = server.succeeded(&pay(1, Mishap::ReplyLost).await).await;
    assert_eq!(server.echoed(&found).await, json!({ "paid": { "n": 1 } }));
    assert_eq!(bank.books.lock().keys.len(), 1);

    // "Not found" proves nothing while the request could still arrive.
    let held = server.held(&pay(2, Mishap::RequestLost).await, UNKNOWN).await;
    assert_eq!(bank.books.lock().keys.len(), 2);
    server.clear(&held, json!({ "action": "fail" })).await;

    bank.books.lock().voids = true;
    let voided = server.succeeded(&pay(3, Mishap::RequestLost).await).await;
    assert_eq!(server.echoed(&voided).await, json!({ "paid": { "n": 3 } }));
    let books = bank.books.lock();
    assert_ne!(books.keys[2], books.keys[3]);
    assert_eq!(books.payments, [json!({ "n": 1 }), json!({ "n": 3 })]);
}

#[tokio::test]
async fn what_a_lookup_found_is_not_taken_for_an_earlier_ruling() {
    let world = World::new().await;
    let bank = open_account(&world, &format!("secret = '{SECRET}'\ntimeout = '2s'"));
    bank.books.lock().mishaps.extend([Mishap::ReplyLost, Mishap::RequestLost]);
    let server = world.serve().await;
    let run = server.start(r#"tool pay {"n":1}; tool pay {"n":2}; finish"#).await;

    server.held(&run, UNKNOWN).await;
    let resolve = format!("/v1/runs/{run}/resolve");
    server.post(&resolve, json!({ "action": "happened" })).await.expect(202);
    assert_eq!(server.follow(&run).ended().await.named("end")[0]["status"], "succeeded");
    assert_eq!(server.attempts(&run).await[0]["state"], "done");
}

#[tokio::test]
async fn requests_are_signed_as_standard_webhooks_describes() {
    let world = World::new().await;
    let bank = open_account(&world, "secret = { from_env = 'BANK_SECRET' }");
    let input = json!({ "memo": "naïve ☃" });

    for (secret, accepted) in [(SECRET.replace("aG9s", "AAAA"), false), (SECRET.into(), true)] {
        let server = world.serve_with(with_env("BANK_SECRET", &secret)).await;
        let run = server.succeeded(&server.start(&format!("tool pay {input}; echo")).await).await;
        let echo = server.said(&run).await.remove(0);
        assert_eq!(echo.contains("signature invalid"), !accepted, "{echo}");
        server.end(SIGTERM).await;
    }
    assert_eq!(bank.books.lock().payments, [input]);
}
