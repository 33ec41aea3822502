//! The faults that Paperclip met while it made its own controller recoverable.
//!
//! Each is a test below that bears its number, a test elsewhere, or has a reason why it cannot be.
//!
//! 1. Death between acceptance and cleanup empties the session pointer:
//!    `handoff::killed_on_each_commit`, from its stage "result accepted" on.
//! 2. The turn's end arrives before its result is accepted: `f02`.
//! 3. A live Runner that is adopted is made to suspend:
//!    `continuation::a_third_server_takes_the_follow_up`.
//! 4. A crash in a run that began by warm handoff regenerates its ids: `f04`.
//! 5. A warm session cannot be retired after its result: `f05`.
//! 6. An omitted default changes the fingerprint:
//!    `configuration::what_means_the_same_keeps_the_processes`.
//! 7. A queued run retires its predecessor and fences it out: cannot be. A run retires its own
//!    Runner, and the next cannot be claimed until that run is closed.
//!    `configuration::a_process_setting_needs_a_new_process` takes that path.
//! 8. Order changes the fingerprint: the same test as 6. Settings never pass through `jsonb`.
//! 9. Leftover events of the source block a follow-up after a second replacement: `f09`.
//! 10. The Runner is gone at adoption: `f10`.
//! 11. Usage that was not reported is settled at zero: `f11`.
//! 12. A replayed result deadlocks with the status commit: cannot be. Result and status are one
//!     statement of the run's one actor, which locks the head first and skips it if it is locked.
//! 13. A lease expires during a lock wait, and a stale clock lets the write through: cannot be. The
//!     fence reads no clock; it compares owner and generation under the row lock.
//!     `frozen::in_mid_checkpoint` leaves a write half done across the expiry.
//! 14. A late completion undoes a reset: `f14`.
//! 15. An idle goal read makes a settled source look busy: cannot be. Holdover reads no goal
//!     between turns, and only the Runner's own answer says whether it is quiet. Codex's goal events
//!     trail each source in `handoff::killed_at_each_message`.
//! 16. A prepared input is compared with the frozen one: cannot be. There are no attachments, and
//!     the turn's text is built once and stored as its command, which is compared with nothing.
//! 17. A follow-up does not wait out the previous owner's lease: `f17`.
//! 18. A wait that ends during a drain is not picked up: `f18`.
//! 19. A suspension's receipt is lost in mid-restore and never rebuilt: `handoff`'s per-turn tests,
//!     at each message and commit of `runner.suspend`. Proof of exit is the only receipt.
//! 20. A recovered warm session that needs a new process finds only a marker:
//!     `configuration::a_process_setting_needs_a_new_process`.
//! 21. Private fields show in run details: `source::the_envelope_is_in_no_public_view`. A view
//!     names its fields, so an older release shows none that a newer one adds: `f21`.
//! 22. 300 checkpoints at once starve the rest: `f22`.

use std::time::Duration;

use futures::StreamExt;

use super::task::*;
use crate::harness::database::CHECKPOINT;
use crate::harness::wiretap::Wiretap;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    f04_a_run_that_began_by_handoff_survives_a_crash,
    f05_a_warm_runner_is_suspended_by_a_later_server,
    f09_the_sources_last_events_are_settled_under_it,
    f10_a_dead_runner_is_reported_and_its_turn_not_replayed,
    f11_unreported_usage_stays_unknown,
);
on_both_lifecycles!(f14_a_late_completion_does_not_undo_a_reset);

/// The agent cannot end its turn before its finish call is answered, unless it is interrupted. So
/// the end that comes before acceptance is that of a turn with no report at all.
#[tokio::test]
async fn f02_an_end_without_an_accepted_result_keeps_the_session() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    let script = "touch began; gate end; touch ended";
    let first = server.start_with(script, json!({ "task": task.name })).await;
    world.workspace.take("began").await;
    let cast = world.cast(&server, &first).await;
    server.kill().await;
    world.workspace.touch("end");
    world.workspace.take("ended").await;

    let server = world.serve().await;
    assert_eq!(server.succeeded(&first).await["result"]["disposition"], "unreported");
    expect_resumed(&cast, &task.play(&server).await.1);
}

async fn f04_a_run_that_began_by_handoff_survives_a_crash(world: World) {
    Lifecycle::Warm.configure(&world);
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    let second = task.admit_with(&server, "gate call; tool charge; ", json!({})).await;
    assert_eq!(second.begins(&server).await, cast);
    server.kill().await;

    world.workspace.touch("call");
    let server = world.serve().await;
    second.finish(&server).await;
    assert_eq!(world.tools.effects_of(&second.run).len(), 1);
    let (third, same) = task.play(&server).await;
    assert_eq!(same, cast);
    third.follows(&server, &[&first, &second]).await;
}

async fn f05_a_warm_runner_is_suspended_by_a_later_server(world: World) {
    Lifecycle::Warm.configure(&world);
    let wire = Wiretap::new(&world);
    let (task, server) = (Task::new(&world), wire.serve(&world).await);
    let (first, cast) = task.play(&server).await;
    server.kill().await;

    wire.hold_at("welcome, pong");
    let server = wire.serve(&world).await;
    wire.held().await;
    wire.resume();
    task.reset(&server).await;
    first.closed().await;
    assert!(!cast.runner.is_alive() && !cast.agent.is_alive());
    let messages = wire.take();
    let suspension = messages.iter().find(|it| it.name == "command_result_ack runner.suspend");
    assert_eq!(suspension.unwrap().payload["status"], "completed");
    first.finish(&server).await;
}

/// Two servers in a row die with the turn's last usage still in the Runner's outbox.
async fn f09_the_sources_last_events_are_settled_under_it(world: World) {
    Lifecycle::Warm.configure(&world);
    let wire = Wiretap::new(&world);
    let (task, mut server) = (Task::new(&world), wire.serve(&world).await);
    let first = task.admit(&server).await;
    let cast = first.begins(&server).await;
    wire.hold_at("command semantic_tool.result, event usage.reported");
    first.open_gate();
    for next in ["event usage.reported", "event run.terminal, ack"] {
        wire.held().await;
        server.kill().await;
        wire.cut();
        wire.hold_at(next);
        server = wire.serve(&world).await;
    }
    wire.held().await;
    server.kill().await;
    wire.cut();

    let server = wire.serve(&world).await;
    let (second, same) = task.play(&server).await;
    assert_eq!(same, cast);
    first.finish(&server).await;
    expect_spent(&server, &[&first, &second]).await;
}

async fn f10_a_dead_runner_is_reported_and_its_turn_not_replayed(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    let lost = task.admit(&server).await;
    let cast = lost.reaches_gate(&server).await;
    server.kill().await;
    cast.runner.signal(SIGKILL);

    let server = world.serve().await;
    assert_eq!(server.reaches(&lost.run, "failed").await["error"]["code"], "runner_exited");
    let (last, resumed) = task.play(&server).await;
    expect_resumed(&cast, &resumed);
    assert!(!lost.has_begun());
    last.follows(&server, &[&first, &lost]).await;
}

async fn f11_unreported_usage_stays_unknown(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    let silent = server.start_with("finish", json!({ "task": task.name })).await;
    let (third, _) = task.play(&server).await;

    let usage = &server.succeeded(&silent).await["usage"];
    assert_eq!((&usage["state"], &usage["input_tokens"]), (&"unknown".into(), &Value::Null));
    let company = server.get("/v1/admin/companies/default").await.expect(200);
    assert_eq!(company["spent"]["runs_with_incomplete_usage"], 1);
    expect_spent(&server, &[&first, &third]).await;
}

async fn f14_a_late_completion_does_not_undo_a_reset(world: World, _: Lifecycle) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let first = task.admit(&server).await;
    let cast = first.begins(&server).await;
    task.reset(&server).await;
    server.kill().await;

    let server = world.serve().await;
    first.finish(&server).await;
    first.closed().await;
    let (second, new_cast) = task.play(&server).await;
    expect_replaced(&cast, &new_cast);
    assert_eq!(second.follows(&server, &[]).await, "");
}

#[tokio::test]
async fn f17_a_follow_up_waits_out_a_frozen_owners_lease() {
    let world = World::new().await;
    world.configure("lease = '12s'\nagents.agent.lifecycle = 'warm'");
    let (task, owner) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&owner).await;
    let other = world.serve().await;
    owner.freeze().await;
    world.balancer.remove(owner.address);

    let second = task.admit(&other).await;
    let on_owner = |run: &Run| run["waiting_on"]["kind"] == "owner" || run["status"] != "queued";
    let waiting = other.run_when(&second.run, "to wait on the owner", on_owner).await;
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(waiting["waiting_on"]["kind"], "owner");
    let deadline = time(&waiting["waiting_on"]["deadline"]);

    assert_eq!(second.play(&other).await, cast);
    assert!(time(&other.show(&second.run).await["started_at"]) >= deadline);
    second.follows(&other, &[&first]).await;
}

#[tokio::test]
async fn f18_waits_that_end_during_a_drain_are_picked_up() {
    let world = World::new().await;
    world.configure("agents.agent = { lifecycle = 'warm', idle_timeout = '3s' }");
    let server = world.serve().await;
    let (idle, busy) = (Task::named(&world, "idle"), Task::named(&world, "busy"));
    let (first, queued) = (busy.admit(&server).await, busy.admit(&server).await);
    let cast = first.begins(&server).await;
    let (_, idle_cast) = idle.play(&server).await;

    server.post("/v1/admin/drain", json!({})).await.expect(200);
    first.open_gate();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(!queued.has_begun());
    server.delete("/v1/admin/drain").await.expect(200);

    assert_eq!(queued.play(&server).await, cast);
    idle_cast.runner.exited().await;
}

#[tokio::test]
async fn f21_a_field_from_a_newer_release_is_not_shown() {
    let world = World::new().await;
    let server = world.serve().await;
    let (turn, _) = Task::new(&world).play(&server).await;
    turn.closed().await;
    let before = server.show(&turn.run).await;
    let newer = r#"UPDATE runs SET summary =
        jsonb_set(summary, '{runner,receipt}', '"private"') || '{"receipt":"private"}'"#;
    world.database.session().await.batch_execute(newer).await.unwrap();
    assert_eq!(server.show(&turn.run).await, before);
}

/// A pause gives a server 300 runs without their Runners, and a drain makes each of them commit.
#[tokio::test]
async fn f22_a_burst_of_checkpoints_shares_statements_and_starves_no_request() {
    let world = World::new().await;
    let server = world.serve().await;
    server.pause_agent(AGENT).await;
    let admissions = futures::stream::iter(0..300).map(|_| server.start("finish"));
    let runs: Vec<_> = admissions.buffered(4).collect().await;
    world.database.settled().await;
    let commits =
        async || world.database.rows("SELECT sum(seq) FROM heads").await[0]["sum"].as_u64();
    let before = commits().await.unwrap();

    let lock = world.database.hold("LOCK TABLE heads IN SHARE MODE").await;
    let meanwhile = async {
        world.database.statement_blocked(CHECKPOINT).await;
        assert_eq!(server.show(&runs[0]).await["status"], "queued");
        drop(lock);
    };
    tokio::join!(server.post("/v1/admin/drain", json!({})), meanwhile).0.expect(200);

    assert_eq!(commits().await, Some(before + 300));
    let statements = world.database.statements().await;
    let checkpoints = statements.iter().filter(|sql| sql.contains(CHECKPOINT)).count();
    assert!(checkpoints < 100, "300 checkpoints took {checkpoints} statements");
}
