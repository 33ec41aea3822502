//! Servers come and go on purpose.

use std::collections::VecDeque;

use super::load::Load;
use super::*;
use crate::harness::daemons::Haproxy;
use crate::on_both_runners;

on_both_runners!(a_drained_server_hands_over_and_then_resumes);

#[tokio::test]
async fn a_hundred_runs_ride_out_two_rolling_deploys_behind_haproxy() {
    let world = World::new().await;
    let Some(proxy) = Haproxy::start(&world).await else { return };
    let mut servers = VecDeque::new();
    for _ in 0..3 {
        servers.push_back(proxy.serve(&world).await);
    }
    let load = Load::start(&proxy.api, 100, 6, 12, 40).await;
    let owners = load.owners(&proxy.api).await;
    for server in &servers {
        assert!(owners.contains(&server.ready().await.into()), "a server has no run to hand over");
    }

    for replaced in 0..6 {
        servers.push_back(proxy.serve(&world).await);
        load.open_until_called(&world, replaced).await;
        servers.pop_front().unwrap().end(SIGTERM).await;
    }

    load.verify(&world, &servers[0]).await;
    assert_eq!(world.tools.calls().len(), 600);
}

async fn a_drained_server_hands_over_and_then_resumes(world: World) {
    let first = world.serve().await;
    let id = first.ready().await;
    let script = "say 20 gate rest after 10; tool charge; finish; gate end";
    let trial = Trial::begin(&world, &first, script).await;
    trial.viewer.reads("w9 ").await;

    let drained = first.post("/v1/admin/drain", json!({})).await.expect(200);

    assert_eq!(drained, json!({ "server": id, "draining": true }));
    first.get("/healthz").await.expect(200);
    first.get("/readyz").await.expect_problem(503, "draining");
    let refused = Reply::of(first.admission("finish", json!({}))).await;
    assert!(refused.headers.contains_key("retry-after"));
    refused.expect_problem(503, "draining");
    let listed = first.list("/v1/admin/servers", "servers").await;
    assert_eq!((&listed[0]["ready"], &listed[0]["runs"]), (&json!(false), &json!(0)));
    assert_eq!(first.waits_on(&trial.run, "owner").await["owner"], Value::Null);
    assert_eq!(first.said(&trial.run).await, [words(10)], "what was pending is committed");

    let second = world.serve().await;
    second.owns(&trial.run).await;
    world.workspace.touch("rest");
    trial.viewer.reads("w19 ").await;

    second.post("/v1/admin/drain", json!({})).await.expect(200);
    first.delete("/v1/admin/drain").await.expect(200);
    assert_eq!(first.owns(&trial.run).await["owner"], id);
    trial.finish(&second).await;
    second.succeeded(&first.start("finish").await).await;
}

#[tokio::test]
async fn a_server_that_is_leaving_turns_unready_and_stays_only_for_its_calls() {
    let world = World::new().await;
    world.configure(ENDLESS_LEASE);
    let old = world.serve().await;
    world.tools.hold_replies();
    let calling = old.start("tool charge").await;
    let streaming = old.start("say 20 gate rest after 10").await;
    let viewer = world.api().follow(&streaming);
    viewer.reads("w9 ").await;
    world.tools.called(1).await;
    let new = world.serve().await;

    old.signal(SIGTERM);

    new.owns(&calling).await;
    old.get("/readyz").await.expect_problem(503, "draining");
    Reply::of(old.admission("finish", json!({}))).await.expect_problem(503, "draining");
    world.workspace.touch("rest");
    assert_eq!(viewer.ended().await.text, words(20));
    assert!(old.process.is_alive());
    world.tools.release();
    assert!(old.exited().await.success());
    new.succeeded(&calling).await;
    assert_eq!(world.database.rows("SELECT FROM servers").await.len(), 1);
}

#[tokio::test]
async fn runs_that_are_admitted_as_their_server_leaves_each_start_once() {
    let world = World::new().await;
    let (old, new) = (world.serve().await, world.serve().await);
    let api = world.api();
    let admissions = futures::future::join_all((0..12).map(|_| api.insist_on("tool charge")));
    let leave = async {
        let owns_one = format!("SELECT FROM heads WHERE owner = '{}'", old.ready().await);
        until("it to have a run", async || world.database.exists(&owns_one).await).await;
        old.end(SIGTERM).await;
    };

    let (runs, ()) = tokio::join!(admissions, leave);

    for run in &runs {
        new.succeeded(run).await;
        assert_eq!(world.tools.effects_of(run).len(), 1);
    }
    assert_eq!(new.list("/v1/runs", "runs").await.len(), 12);
    world.runners_exited().await;
}
