//! Daytona stops a sandbox that it takes to be idle.

use super::*;

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_sandbox_is_awake_for_a_turn_and_is_woken_for_the_next() {
    let world = World::new().await;
    world.configure("lease = '5s'");
    let Some(daytona) = Daytona::start(&world).await else { return };
    let server = world.serve().await;
    let script = "touch began; gate end";
    let run = start(&server, script).await;
    world.workspace.take("began").await;
    for _ in 0..2 {
        daytona.arrange(json!({ "elapseMinutes": 10 })).await;
        until("a sign of life", async || daytona.sandbox().await["idleMinutes"] == 0).await;
    }
    world.workspace.touch("end");
    server.succeeded(&run).await;
    world.database.closed(&run).await;

    until("the sandbox to stop by itself", async || {
        daytona.arrange(json!({ "elapseMinutes": 60 })).await;
        daytona.states().await == ["stopped"]
    })
    .await;
    let next = server.succeeded(&start(&server, "history").await).await;
    assert_eq!(server.said(&next).await, [json!([script]).to_string()]);
    assert_eq!(daytona.states().await, ["started"]);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_stopped_sandbox_fails_its_turn_and_a_deleted_one_holds_the_next() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    let first = world.serve().await;
    let run = start(&first, "touch began; gate never").await;
    world.workspace.take("began").await;
    first.kill().await;
    daytona.arrange(json!({ "elapseMinutes": 16 })).await;

    let second = world.serve().await;
    let run = second.reaches(&run, "failed").await;
    assert_eq!(run["error"]["code"], "runner_exited");
    assert!(run["error"]["message"].as_str().unwrap().contains("stopped"), "{:#}", run.0);
    assert!(!world.workspace.has("began"));
    assert_eq!(daytona.states().await, ["stopped"]);

    // Its Runner left a directory there, and a pid that means nothing after the restart.
    let next = second.succeeded(&start(&second, "say 1").await).await;
    world.database.closed(&next).await;

    daytona.delete(&daytona.sandbox().await).await;
    let last = second.reaches(&start(&second, "say 1").await, "held").await;
    assert_eq!(last["hold"]["code"], "provider_session_lost");
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_prune_deletes_a_sandbox_only_if_it_was_told_to() {
    let world = World::new().await;
    world.configure("retention = '0s'");
    let Some(daytona) = Daytona::start(&world).await else { return };
    let first = world.serve().await;
    let run = first.succeeded(&start(&first, "say 1").await).await;
    world.database.closed(&run).await;
    let prune = async |server: &Server| {
        server.post("/v1/admin/prune", json!({ "reset_idle": true })).await.expect(200)
    };
    assert_eq!(prune(&first).await["directories"], 0);
    assert_eq!(daytona.states().await, ["started"]);

    world.configure("environments.daytona.delete_when_pruned = true");
    prune(&world.serve().await).await;
    until("the sandbox to go", async || daytona.states().await == ["destroyed"]).await;
}
