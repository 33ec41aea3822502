//! The run's owner dials its Runner, and no other way is tried.

use super::*;
use crate::links::frames::{expect_large_call, large_call};

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn the_owner_redials_through_an_outage_and_a_new_token() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    let server = world.serve().await;
    let (call, input) = large_call();
    let run = start(&server, &format!("touch began; gate rest; {call}")).await;
    world.workspace.take("began").await;

    let dials = daytona.seen().await["dials"].as_u64().unwrap();
    daytona.arrange(json!({ "previewIsDown": true, "newPreviewTokens": true })).await;
    world.workspace.touch("rest");
    daytona.counted("dials", dials + 3).await;
    assert!(world.tools.calls().is_empty());
    daytona.arrange(json!({ "previewIsDown": false })).await;

    expect_large_call(&world, &server, &run, &input).await;
    assert!(world.balancer.take_runner_reads().is_empty(), "a Runner dialled out");
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_frozen_owners_socket_makes_way_for_its_successors() {
    let world = World::new().await;
    world.configure("lease = '3s'\nagents.agent.lifecycle = 'warm'");
    let Some(_daytona) = Daytona::start(&world).await else { return };
    let first = world.serve().await;
    let run = start(&first, "say 20 gate rest after 10").await;
    first.follow(&run).reads("w9 ").await;
    let runners = world.runners();
    let second = world.serve().await;
    first.freeze().await;
    world.workspace.touch("rest");
    second.succeeded(&run).await;

    first.thaw();
    assert_eq!(second.said(&run).await, [words(20)]);
    second.succeeded(&start(&second, "say 1").await).await;
    assert_eq!(world.runners(), runners);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn a_404_from_a_wrong_api_url_proves_no_exit() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    let serve = async |path| {
        world.configure(&format!("environments.daytona.api_url = '{}/{path}'", daytona.url));
        world.serve().await
    };
    let first = serve("api").await;
    let run = start(&first, "touch began; gate end").await;
    let is_known = |run: &Run| run["runner"]["pid"].is_number() && world.workspace.has("began");
    first.run_when(&run, "to have a Runner", is_known).await;
    first.kill().await;

    let second = serve("mistyped").await;
    let log = second.get(&format!("/v1/runs/{run}/runner-log")).await;
    assert!(log.body.to_string().contains("Cannot GET /mistyped"), "{}", log.body);
    second.run_when(&run, "to miss its Runner", |run| run["waiting_on"]["kind"] == "runner").await;
    second.kill().await;
    world.workspace.touch("end");
    serve("api").await.succeeded(&run).await;
}

/// The only scenario on this port, which is the only one that Paperclip's Runner takes.
#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn paperclips_runner_listens_through_a_takeover_and_a_warm_move() {
    let Some(world) = World::with_paperclip().await else { return };
    let Some(_daytona) = Daytona::start(&world).await else { return };
    world.configure("environments.daytona.port = 43127\nagents.agent.lifecycle = 'warm'");
    let first = world.serve().await;
    let run = start(&first, "say 20 gate rest after 10; finish").await;
    first.follow(&run).reads("w9 ").await;
    let runners = world.runners();
    first.kill().await;
    world.workspace.touch("rest");

    let second = world.serve().await;
    second.succeeded(&run).await;
    assert_eq!(second.said(&run).await, [words(20)]);
    second.succeeded(&start(&second, "say 1; finish").await).await;
    assert_eq!(world.runners(), runners);
}
