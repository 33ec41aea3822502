//! What an operator does and watches: keys, readiness, pruning, imports, upgrades and metrics.

mod formats;
mod import;
mod keys;
mod metrics;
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
    world.database.closed(&run).await;
    api.show(&run).await
}

#[tokio::test]
async fn upkeep_is_the_operators_alone() {
    let world = World::new().await;
    let server = world.serve().await;
    let company = server.as_company("acme", "write").await;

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
