//! Scenarios that wait for minutes. `tests/run` runs every module named `slow` beside the others.

use std::time::Duration;

use crate::harness::*;

#[tokio::test]
#[ignore = "slow"]
async fn both_runners_survive_300_seconds_with_no_server() {
    let paperclip = async {
        let Some(world) = World::with_paperclip().await else { return };
        outage(world).await;
    };
    tokio::join!(async { outage(World::new().await).await }, paperclip);
}

async fn outage(world: World) {
    let first = world.serve().await;
    let script = r#"say 400 gate rest after 100; usage 100 20; tool charge {"cents":500};
        text charged; usage 150 5; finish; gate end"#;
    let trial = Trial::begin(&world, &first, script).await;
    trial.viewer.reads("w99 ").await;

    first.kill().await;
    world.workspace.touch("rest");
    tokio::time::sleep(Duration::from_secs(300)).await;
    assert!(trial.cast.runner.is_alive() && trial.cast.agent.is_alive(), "{:?}", world.runner);
    let second = world.serve().await;

    trial.viewer.reads("charged").await;
    let run = trial.finish(&second).await;
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

#[tokio::test]
#[ignore = "slow"]
async fn idle_servers_send_no_sql_for_longer_than_the_default_lease() {
    crate::quiet::idle_for_longer_than(World::new().await, Duration::from_secs(60)).await;
}
