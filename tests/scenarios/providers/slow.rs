//! Outages that are longer than these providers wait for a tool.

use super::Provider;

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

/// The server hears of one call only after it has timed out, and of the other just before it dies.
async fn calls_that_time_out_happen_once(provider: Provider) {
    let Some(world) = provider.world().await else { return };
    let a = world.serve().await;
    let script = "touch began; gate go; tool charge; touch gave-up; gate retry; tool charge; \
                  touch refused; gate again; tool upsert; touch gave-up; gate end; tool upsert; text Done";
    let run = a.start(script).await;
    world.workspace.take("began").await;
    let cast = world.cast(&a, &run).await;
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
