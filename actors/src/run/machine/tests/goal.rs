//! While a goal is active the Runner reports no end of the run, so the machine has to see it.

use holdover_protocol::command::CommandType::{RunnerSuspend, SessionGoalSet};
use holdover_storage::Status;
use serde_json::json;

use super::bench::Bench;

fn report(bench: &mut Bench, status: &str) {
    bench.event("session.goal.updated", json!({ "goal": { "objective": "o", "status": status } }));
    bench.pong(None);
}

#[test]
fn a_failed_turn_ends_the_run_and_pauses_its_goal() {
    let mut bench = Bench::in_turn("", None);
    report(&mut bench, "active");
    bench.event("turn.failed", json!({}));
    assert_eq!(bench.stored.status, Status::Failed);
    assert_eq!(bench.command_kinds(), [SessionGoalSet, RunnerSuspend]);
    assert_eq!(bench.commands()[0].payload.to_value(), json!({ "status": "paused" }));
}

#[test]
fn a_goal_that_is_paused_between_two_turns_ends_the_run_and_its_warm_runner() {
    let mut bench = Bench::in_turn("lifecycle = 'warm'", None);
    report(&mut bench, "active");
    bench.event("turn.completed", json!({}));
    bench.pong(None);
    assert_eq!(bench.stored.status, Status::Running);
    report(&mut bench, "paused");
    assert_eq!(bench.stored.status, Status::Succeeded);
    assert_eq!(bench.command_kinds(), [RunnerSuspend]);
}
