//! Outages that are longer than these providers wait for a tool, and a start that has to wait.

use super::Provider;
use super::lock::Reservation;
use crate::harness::*;

#[tokio::test]
#[ignore = "takes over a minute"]
async fn claude() {
    calls_that_time_out_happen_once(Provider::Claude).await;
}

#[tokio::test]
#[ignore = "takes over a minute"]
async fn opencode() {
    calls_that_time_out_happen_once(Provider::OpenCode).await;
}

#[tokio::test]
#[ignore = "takes over half a minute"]
async fn claude_waits_for_its_ports_and_keeps_its_conversation() {
    let Some(world) = Provider::Claude.world().await else { return };
    let server = world.serve().await;
    let first = server.start_with("text Remember", json!({ "task": "t" })).await;
    let ports = Reservation::of_session(&world, &first);
    let first = server.succeeded(&first).await;

    let obstacle = ports.occupy().await;
    let second = server.start_with("history", json!({ "task": "t" })).await;
    let names_ports =
        |run: &Run| run["waiting_on"]["remedy"].as_str().is_some_and(|it| it.contains("ports"));
    server.run_when(&second, "to wait for its ports", names_ports).await;
    drop(obstacle);

    let second = server.succeeded(&second).await;
    assert_eq!(second["runner"]["provider_session"], first["runner"]["provider_session"]);
    assert!(server.said(&second).await[0].contains("text Remember"));
}

/// The server hears of one call only after it has timed out, and of the other just before it dies.
async fn calls_that_time_out_happen_once(provider: Provider) {
    let Some(world) = provider.world().await else { return };
    let a = world.serve().await;
    let script = "touch began; gate go; tool charge; touch gave-up; gate retry; tool charge; \
                  touch refused; gate again; tool upsert; touch gave-up; gate end; tool upsert; text Done";
    let run = a.start(script).await;
    let _ports = Reservation::of_session(&world, &run);
    let cast = world.cast(&a, &run).await;
    world.workspace.take("began").await;
    a.kill().await;
    world.workspace.touch("go");
    world.workspace.take("gave-up").await;

    let b = world.serve().await;
    world.workspace.touch("retry");
    world.workspace.take("refused").await;
    b.follow(&run).when("both results", |seen| seen.named("tool_result").len() == 2).await;
    world.tools.hold_replies();
    world.workspace.touch("again");
    world.tools.called(2).await;
    b.kill().await;
    world.tools.release();
    world.workspace.take("gave-up").await;

    let c = world.serve().await;
    c.follow(&run).when("a third result", |seen| seen.named("tool_result").len() == 3).await;
    assert_eq!(world.cast(&c, &run).await, cast);
    world.workspace.touch("end");
    c.succeeded(&run).await;
    assert_eq!(c.said(&run).await, ["Done"]);
    assert_eq!(world.tools.effects_of(&run).len(), 2);
}
