//! What a server does with the database that it finds.

use std::collections::BTreeSet;
use std::process::Command;

use futures::future::join_all;

use crate::harness::world::new_key;
use crate::harness::*;

#[tokio::test]
async fn five_servers_start_at_once_on_an_empty_database() {
    let world = World::new().await;
    // They all line up behind this, so they do meet an empty database together.
    let starting_line = world.database.hold("LOCK TABLE pg_namespace IN SHARE MODE").await;
    let servers = [(); 5].map(|()| world.spawn(|_| {}));
    let waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' HAVING count(*) = 5";
    until("all five to be migrating", async || world.database.exists(waiting).await).await;
    drop(starting_line);

    let ids = BTreeSet::from_iter(join_all(servers.iter().map(Server::ready)).await);
    assert_eq!(ids.len(), 5);
    assert_eq!(world.database.rows("SELECT FROM servers").await.len(), 5);
    assert_eq!(world.database.rows("SELECT FROM keys").await.len(), 1);
    servers.iter().for_each(|server| world.balancer.add(server.address));
    let runs = join_all(servers.iter().map(|server| server.start("say 3; finish"))).await;
    for (run, other) in runs.iter().zip(servers.iter().rev()) {
        assert_eq!(other.said(&other.succeeded(run).await).await, [words(3)]);
    }
}

#[tokio::test]
async fn a_connection_that_breaks_at_any_step_of_start_up_is_made_again() {
    let world = World::new().await;
    let link = world.database.link();
    let break_at = |step: &'static str| {
        let begins = move |bytes: &[u8]| bytes.windows(step.len()).any(|it| it == step.as_bytes());
        link.relay.stall_at(move |bytes| begins(bytes).then_some(0));
    };
    let steps = ["CREATE SCHEMA", "FROM sweep", "pg_try_advisory_lock", "INSERT INTO servers"];
    break_at(steps[0]);
    let server = world.spawn(|serve| _ = serve.env("HOLDOVER_DATABASE_URL", &link.url));

    for (index, step) in steps.iter().enumerate() {
        until(step, async || {
            assert!(server.process.is_alive(), "the server exited: {}", server.log());
            link.relay.is_stalled()
        })
        .await;
        steps.get(index + 1).inspect(|next| break_at(next));
        link.relay.cut();
        link.relay.resume();
    }

    server.ready().await;
    assert!(server.log().matches("waiting for the database").count() >= steps.len());
}

#[tokio::test]
async fn a_newer_additive_schema_is_served() {
    let world = World::new().await;
    let first = world.serve().await;
    let script = "say 9 gate rest after 5; tool charge; usage 5 1; finish; gate end";
    let trial = Trial::begin(&world, &first, script).await;
    first.end(SIGTERM).await;

    let next_release = "
        ALTER TABLE runs ADD priority integer NOT NULL DEFAULT 0;
        ALTER TABLE heads ADD region text;
        ALTER TABLE servers ADD zone text;
        ALTER TABLE log ADD codec text;
        CREATE TABLE labels (run uuid PRIMARY KEY);
        UPDATE format SET version = version + 1";
    world.database.session().await.batch_execute(next_release).await.unwrap();
    let format = world.database.rows("SELECT * FROM format").await;
    let second = world.serve().await;

    world.workspace.touch("rest");
    trial.finish(&second).await;
    second.succeeded(&second.start("finish").await).await;
    assert_eq!(world.database.rows("SELECT * FROM format").await, format);
}

#[tokio::test]
async fn a_schema_that_needs_a_newer_release_is_refused() {
    let world = with_an_orphaned_run().await;
    let breaking_release = "UPDATE format
        SET version = version + 1, oldest_reader = version + 1, oldest_release = '41.2.7'";
    world.database.session().await.batch_execute(breaking_release).await.unwrap();
    let message = refused(&world, |_| {}).await;
    assert!(message.contains("41.2.7"), "{message}");
}

#[tokio::test]
async fn a_missing_or_malformed_key_stops_serve_before_it_creates_anything() {
    let world = World::new().await;
    let message = refused(&world, |serve| _ = serve.env_remove("HOLDOVER_KEY")).await;
    assert!(message.contains("HOLDOVER_KEY") && message.contains("keygen"), "{message}");
    let message = refused(&world, |serve| _ = serve.env("HOLDOVER_KEY", "hunter2")).await;
    assert!(message.contains("HOLDOVER_KEY") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_wrong_key_stops_serve_before_it_claims_or_writes_anything() {
    let world = with_an_orphaned_run().await;
    let wrong = new_key();
    let message = refused(&world, |serve| _ = serve.env("HOLDOVER_KEY", &wrong)).await;
    assert!(message.contains("HOLDOVER_KEY") && !message.contains(&wrong), "{message}");

    let server = world.serve().await;
    world.workspace.touch("end");
    server.succeeded(&Run(server.list("/v1/runs", "runs").await.remove(0))).await;
}

/// There is work for any server that starts.
async fn with_an_orphaned_run() -> World {
    let world = World::new().await;
    let server = world.serve().await;
    server.start("touch began; gate end").await;
    world.workspace.take("began").await;
    world.database.settled().await;
    server.kill().await;
    world
}

/// Checks that `serve` fails and leaves the database as it was. Returns what it printed.
async fn refused(world: &World, adjust: impl FnOnce(&mut Command)) -> String {
    let before = world.database.dump().await;
    let server = world.spawn(adjust);
    assert!(!server.exited().await.success(), "{}", server.log());
    assert_eq!(world.database.dump().await, before);
    server.log()
}
