//! Stopping a run.

use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(a_stop_ends_the_turn_and_its_processes, force_ends_a_run_whose_runner_is_frozen);

async fn a_stop_ends_the_turn_and_its_processes(world: World) {
    let server = world.serve().await;
    let run = server.start("say 20 gate never after 10; tool charge").await;
    let viewer = server.follow(&run);
    viewer.reads("w9 ").await;
    let cast = world.cast(&server, &run).await;

    let requested = server.stop(&run, json!({ "reason": "Wrong ticket" })).await;
    assert_eq!(requested["stop"]["by"], "operator");
    assert_eq!(requested["stop"]["reason"], "Wrong ticket");

    let run = server.reaches(&run, "stopped").await;
    assert_eq!((&run["stop"], &run["result"]), (&requested["stop"], &Value::Null));
    assert_eq!(server.said(&run).await, [words(10)]);
    assert_eq!(viewer.ended().await.named("end")[0]["status"], "stopped");
    cast.runner.exited().await;
    cast.agent.exited().await;
    assert_eq!(world.tools.calls().len(), 0);
    let again = server.post(&format!("/v1/runs/{run}/stop"), json!({})).await.expect(200);
    assert_eq!(again["stop"], requested["stop"]);
}

async fn force_ends_a_run_whose_runner_is_frozen(world: World) {
    world.configure("stop_deadline = '1h'");
    let server = world.serve().await;
    let run = server.start("touch began; hang").await;
    world.workspace.take("began").await;
    let cast = world.cast(&server, &run).await;
    cast.runner.signal(Signal::SIGSTOP);

    server.stop(&run, json!({ "force": true })).await;

    assert_eq!(server.reaches(&run, "stopped").await["stop"]["force"], true);
    cast.runner.exited().await;
    cast.agent.exited().await;
}

#[tokio::test]
async fn an_agent_that_ignores_a_stop_is_ended_at_the_deadline() {
    let world = World::new().await;
    world.configure("stop_deadline = '1s'");
    let server = world.serve().await;
    let run = server.start("touch began; hang").await;
    world.workspace.take("began").await;

    let requested = server.stop(&run, json!({})).await;

    let run = server.reaches(&run, "stopped").await;
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let waited = time(&run["finished_at"]).duration_since(time(&requested["stop"]["requested_at"]));
    assert!(waited.as_millis() >= 900, "it had only {waited:?}");
    world.runners_exited().await;
}

#[tokio::test]
async fn a_queued_run_is_stopped_without_starting() {
    let world = World::new().await;
    let server = world.serve().await;
    let task = || json!({ "task": "shared" });
    let first = server.start_with("gate end", task()).await;
    let second = server.start_with("touch second", task()).await;
    let third = server.start_with("touch third", task()).await;
    assert_eq!(second["status"], "queued");

    server.stop(&second, json!({})).await;
    world.workspace.touch("end");

    server.succeeded(&first).await;
    server.reaches(&second, "stopped").await;
    server.succeeded(&third).await;
    assert!(world.workspace.has("third") && !world.workspace.has("second"));
}
