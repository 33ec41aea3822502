//! A viewer reaches a server that does not own the run.

use super::*;
use crate::on_both_runners;

on_both_runners!(live_text_comes_through_a_server_that_is_not_the_owner);

async fn live_text_comes_through_a_server_that_is_not_the_owner(world: World) {
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let run = owner.start("say 10 gate rest after 5; say 10 gate end after 5").await;
    let viewer = other.follow(&run);

    viewer.reads(&words(5)).await;
    assert_eq!(other.said(&run).await, [words(5)]);
    world.workspace.touch("rest");
    viewer.reads(&(words(10) + &words(5))).await;
    if world.runner == Runner::BuiltIn {
        let stored = world.database.head(&run).await["log_text"].as_u64().unwrap();
        assert!(stored <= words(5).len() as u64, "the text could have come from the database");
    }

    owner.kill().await;
    let next = world.serve().await;
    next.owns(&run).await;
    world.workspace.touch("end");
    assert_eq!(viewer.ended().await.text, words(10).repeat(2));
}

#[tokio::test]
async fn with_the_owners_address_unreachable_a_viewer_still_gets_all_that_is_committed() {
    let world = World::new().await;
    let nowhere = format!("http://{}", world.address());
    let owner = world.serve_with(with_env("HOLDOVER_ADVERTISE_URL", &nowhere)).await;
    let other = serve_aside(&world).await;
    let run = owner.start("say 10; tool charge; gate end; say 10").await;
    let viewer = other.follow(&run);

    let seen = viewer.when("a result", |seen| !seen.named("tool_result").is_empty()).await;
    assert_eq!(seen.text, words(10));
    world.workspace.touch("end");

    assert_eq!(viewer.ended().await.text, words(10).repeat(2));
    let run = other.succeeded(&run).await;
    assert_eq!(run["generation"], 1, "an owner that holds its lock keeps its runs");
}

#[tokio::test]
async fn the_link_between_servers_takes_no_api_token() {
    let world = World::new().await;
    let server = world.serve().await;
    let (id, run) = (server.ready().await, server.begin("gate end", json!({})).await);
    for api in [server.with_token(""), server.with_token(&world.token)] {
        for route in ["link".into(), format!("runs/{run}?after=0.0&live=false")] {
            let reply = api.get(&format!("/internal/v1/servers/{id}/{route}")).await;
            reply.expect_problem(401, "unauthorized");
        }
    }
}
