//! What an operator does between runs: keys, readiness, pruning, imports and upgrades.

mod formats;
mod import;
mod keys;
mod readiness;
mod retention;
mod secrets;

use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::*;

/// Runs a script on a task, and waits until nothing of the run is under way.
async fn close_run(world: &World, api: &Api, task: &str, script: &str) -> Run {
    let run = api.start_with(script, json!({ "task": task })).await;
    api.succeeded(&run).await;
    until("the run to close", async || world.database.head(&run).await.is_null()).await;
    api.show(&run).await
}

#[tokio::test]
async fn upkeep_is_the_operators_alone() {
    let world = World::new().await;
    let server = world.serve().await;
    let token = server.post("/v1/admin/tokens", json!({ "company": "acme", "access": "write" }));
    let company = server.with_token(token.await.expect(201)["token"].as_str().unwrap());

    for (method, path) in [
        (Method::GET, "readiness"),
        (Method::POST, "prune"),
        (Method::GET, "keys"),
        (Method::POST, "keys/switch"),
        (Method::POST, "keys/rewrap"),
        (Method::POST, "imports?agent=agent"),
    ] {
        let reply = Reply::of(company.request(method, &format!("/v1/admin/{path}"))).await;
        reply.expect_problem(403, "forbidden");
    }
}
