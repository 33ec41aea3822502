//! A session gets one sandbox, and one that is never used does not stay.

use super::*;

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_crash_during_creation_makes_no_second_sandbox() {
    // A late creation takes effect only after the successor has looked for it.
    for (fault, conflicts) in [("unanswered", 0), ("late", 1)] {
        let world = World::new().await;
        let Some(daytona) = Daytona::start(&world).await else { return };
        daytona.arrange(json!({ "create": [fault] })).await;
        let first = world.serve().await;
        let run = start(&first, "say 3").await;
        daytona.counted("creations", 1).await;
        first.kill().await;

        world.serve().await.succeeded(&run).await;
        assert_eq!(daytona.states().await, ["started"]);
        assert_eq!(daytona.seen().await["conflicts"], conflicts);
    }
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_sandbox_that_no_server_comes_back_for_deletes_itself() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    daytona.arrange(json!({ "create": ["unanswered"] })).await;
    let server = world.serve().await;
    start(&server, "say 3").await;
    until("a sandbox to start", async || daytona.states().await == ["started"]).await;
    server.kill().await;

    daytona.arrange(json!({ "elapseMinutes": 17 })).await;
    assert_eq!(daytona.states().await, ["destroyed"]);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn refusals_are_retried_and_a_failed_sandbox_is_replaced() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    daytona.arrange(json!({ "refuse": [429, 503, 429, 500], "create": ["error"] })).await;
    let server = world.serve().await;
    server.succeeded(&start(&server, "say 3").await).await;
    assert_eq!(daytona.states().await, ["destroyed", "started"]);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_wrong_key_holds_the_run_until_a_server_has_the_right_one() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    world.configure("start_timeout = '1s'\nenvironments.daytona.api_key = 'dtn_wrong'");
    let first = world.serve().await;
    let run = first.reaches(&start(&first, "say 3").await, "held").await;
    assert_eq!(run["hold"]["code"], "environment_unreachable");
    // The stand-in quotes the key that it refuses.
    let message = run["hold"]["message"].as_str().unwrap();
    assert!(message.contains("401") && message.contains("Bearer [redacted]"), "{message}");
    first.end(SIGTERM).await;
    assert!(!format!("{}{}", run.0, first.log()).contains("dtn_wrong"));

    world.configure(&format!("start_timeout = '2m'\nenvironments.daytona.api_key = '{API_KEY}'"));
    let second = world.serve().await;
    until("the hold to clear", async || second.show(&run).await["status"] != "held").await;
    second.succeeded(&run).await;
    assert_eq!(daytona.states().await, ["started"]);
}
