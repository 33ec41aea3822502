//! Requests that are sent again, as a client does when their reply is lost.

use futures::future::join_all;
use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::{Api, Run, World, eventually, json};

async fn steer(api: &Api, run: &Run, key: &str, text: &str) -> Reply {
    let request = api.request(Method::POST, &format!("/v1/runs/{run}/steer"));
    Reply::of(request.header("idempotency-key", key).json(&json!({ "text": text }))).await
}

#[tokio::test]
async fn a_steer_with_a_key_arrives_once_through_any_server_and_is_known_after_the_run() {
    let world = World::new().await;
    let (first, second) = tokio::join!(world.serve(), world.serve());
    let run = first.start("steered; steered; finish").await;
    first.reaches(&run, "running").await;

    let copies = [&first, &second].repeat(3).into_iter().map(|api| steer(api, &run, "a", "Left."));
    join_all(copies).await.into_iter().for_each(|reply| drop(reply.expect(202)));
    steer(&second, &run, "a", "Right.").await.expect_problem(409, "idempotency_conflict");
    steer(&second, &run, &"k".repeat(256), "Right.").await.expect_problem(400, "invalid_request");
    steer(&second, &run, "b", "Right.").await.expect(202);

    first.succeeded(&run).await;
    assert_eq!(first.said(&run).await, ["Left.", "Right."]);
    steer(&second, &run, "b", "Right.").await.expect(202);
    steer(&second, &run, "c", "Right.").await.expect_problem(409, "not_running");
}

#[tokio::test]
async fn a_repeated_ruling_does_not_settle_the_next_hold() {
    let world = World::new().await;
    let server = world.serve().await;
    (0..2).for_each(|_| world.tools.refuse_next(500));
    let run = server.start("tool charge; finish").await;
    let first_hold = server.reaches(&run, "held").await["hold"].clone();
    let (resolve, ruling) =
        (format!("/v1/runs/{run}/resolve"), json!({ "action": "not_happened" }));
    server.post(&resolve, ruling.clone()).await.expect(202);
    let second_hold = eventually("the second attempt's hold", async || {
        let hold = server.show(&run).await["hold"].clone();
        (hold.is_object() && hold != first_hold).then_some(hold)
    });
    let since = second_hold.await["since"].clone();

    let detail = server.post(&resolve, ruling).await.expect_problem(400, "invalid_request");
    assert!(detail.starts_with("since: "), "{detail}");
    assert_eq!(world.tools.calls().len(), 2);

    server.post(&resolve, json!({ "action": "not_happened", "since": since })).await.expect(202);
    server.follow(&run).ended().await;
    assert_eq!(world.tools.calls().len(), 3);
}

#[tokio::test]
async fn a_change_of_goal_with_a_key_arrives_once() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("steered; finish").await;
    server.reaches(&run, "running").await;
    let set = async |objective: &str| {
        let request = server.request(Method::POST, &format!("/v1/runs/{run}/goal"));
        let change = json!({ "action": "set", "objective": objective });
        Reply::of(request.header("idempotency-key", "a").json(&change)).await
    };

    set("Win.").await.expect(202);
    set("Win.").await.expect(202);
    set("Lose.").await.expect_problem(409, "idempotency_conflict");
    steer(&server, &run, "a", "Win.").await.expect_problem(409, "idempotency_conflict");
    steer(&server, &run, "b", "End.").await.expect(202);

    // The built-in Runner has no goals, and says so for each change that reaches the run.
    assert_eq!(server.follow(&run).ended().await.named("notice").len(), 1);
    set("Win.").await.expect(202);
}
