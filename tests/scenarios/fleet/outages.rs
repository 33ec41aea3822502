//! Postgres restarts, falls silent or is slow, while runs stream and call tools.

use std::time::{Duration, Instant};

use futures::future::join_all;
use holdover_storage::dev::Shutdown;

use super::load::Load;
use super::*;
use crate::harness::database::CHECKPOINT;
use crate::on_both_runners;

on_both_runners!(restarts_fail_and_hold_nothing, a_silence_longer_than_the_lease);

/// Several times the deadline of a request's statement, and far below any silence here.
const QUICKLY: Duration = Duration::from_secs(12);
const MEMORY_ALLOWANCE: u64 = 16 << 20;

/// Each run under Paperclip's Runner is a whole Codex.
fn runs_for(world: &World) -> usize {
    match world.runner {
        Runner::BuiltIn => 20,
        Runner::Paperclip => 3,
    }
}

async fn restarts_fail_and_hold_nothing(mut world: World) {
    let servers = [world.serve().await, world.serve().await];
    let ids = join_all(servers.iter().map(Server::ready)).await;
    let load = Load::start(&world.api(), runs_for(&world), 3, 20, 10).await;
    let owners = load.owners(&servers[0]).await;

    for (stage, how) in [Shutdown::Fast, Shutdown::Crash].into_iter().enumerate() {
        load.reached(stage).await;
        // Some calls will have a reply and nowhere to put it, and others no intent yet.
        world.tools.hold_replies();
        load.open_until_called(&world, stage).await;
        world.database.postgres.shut_down(how).await.unwrap();
        world.tools.release();
        for server in &servers {
            server.get("/v1/runs").await.expect_problem(503, "database_unavailable");
            until("it to be unready", async || server.get("/readyz").await.status == 503).await;
            server.get("/healthz").await.expect(200);
        }

        world.database.postgres.restart(how).await.unwrap();

        assert_eq!(join_all(servers.iter().map(Server::ready)).await, ids);
    }
    assert_eq!(load.owners(&servers[0]).await, owners);
    load.open(&world, 2).await;
    load.verify(&world, &servers[1]).await;
}

async fn a_silence_longer_than_the_lease(world: World) {
    world.configure(SHORT_LEASE);
    silence(world, Duration::from_secs(15)).await;
}

/// Postgres restarts first. The agents stream for half of the silence, and then call a tool.
async fn silence(mut world: World, length: Duration) {
    let link = world.database.link();
    let servers = [world.serve_through(&link.url).await, world.serve_through(&link.url).await];
    let count = length.as_secs() as usize * 5;
    let load = Load::start(&world.api(), runs_for(&world), 1, count, 100).await;
    world.database.postgres.restart(Shutdown::Fast).await.unwrap();
    for server in &servers {
        until("it to be back", async || server.get("/v1/runs").await.status == 200).await;
    }
    let memory = || servers.each_ref().map(resident_bytes);
    let before = memory();

    link.relay.stall();
    let began = Instant::now();
    load.open(&world, 0).await;

    while began.elapsed() < length {
        let requests = servers.iter().flat_map(|server| {
            let admission = server.admission("finish", json!({})).header("Idempotency-Key", "one");
            [server.request(Method::GET, "/v1/runs"), admission]
        });
        let asked = Instant::now();
        for reply in join_all(requests.map(Reply::of)).await {
            assert!(reply.headers.contains_key("retry-after"), "{reply:?}");
            reply.expect_problem(503, "database_unavailable");
        }
        assert!(asked.elapsed() < QUICKLY, "a refusal took {:?}", asked.elapsed());
        for (now, before) in memory().into_iter().zip(before) {
            assert!(now < before + MEMORY_ALLOWANCE, "memory went from {before} to {now}");
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    assert_eq!(world.tools.calls().len(), 0, "a call was made with no intent");
    for server in &servers {
        server.get("/readyz").await.expect_problem(503, "database_unavailable");
    }

    link.relay.resume();

    // Their leases are over, so the servers have dropped all that they had not committed. If they
    // had acknowledged any of it, no Runner would send it again.
    join_all(servers.iter().map(Server::ready)).await;
    load.verify(&world, &servers[0]).await;
}

fn resident_bytes(server: &Server) -> u64 {
    let status = procfs::process::Process::new(server.process.pid).unwrap().status().unwrap();
    status.vmrss.unwrap() * 1024
}

/// Postgres's own count of the connections of servers that meet a condition.
async fn connections(world: &World, condition: &str) -> usize {
    let query = format!(
        "SELECT FROM pg_stat_activity WHERE starts_with(application_name, 'holdover') AND {condition}"
    );
    world.database.rows(&query).await.len()
}

/// Gives a server more checkpoints and requests than it has connections for.
async fn overwhelm(world: &World) -> Server {
    let server = world.serve().await;
    until("it to keep just two", async || connections(world, "true").await <= 2).await;
    let load = Load::start(&server, 8, 1, 10, 0).await;
    let lock = world.database.hold("LOCK TABLE log, tokens").await;
    load.open(world, 0).await;
    let (checkpoint, request) =
        (format!("strpos(query, '{CHECKPOINT}') > 0"), "strpos(query, 'FROM tokens') > 0");
    until("three checkpoints to wait", async || {
        connections(world, &format!("wait_event_type = 'Lock' AND {checkpoint}")).await >= 3
    })
    .await;

    let requests = join_all((0..40).map(|_| server.get("/v1/admin/tokens")));
    let count = async {
        until("ten requests to wait", async || connections(world, request).await >= 10).await;
        for _ in 0..20 {
            assert!(connections(world, &checkpoint).await <= 3);
            assert!(connections(world, "true").await <= 15);
        }
        drop(lock);
    };
    let (replies, ()) = tokio::join!(requests, count);
    assert!(replies.iter().all(|reply| [200, 503].contains(&reply.status)));
    load.verify(world, &server).await;
    server
}

#[tokio::test]
async fn a_server_under_pressure_opens_at_most_fifteen_connections() {
    overwhelm(&World::new().await).await;
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "slow"]
    async fn postgres_is_restarted_and_then_silent_for_300_seconds() {
        silence(World::new().await, Duration::from_secs(300)).await;
    }

    #[tokio::test]
    #[ignore = "slow"]
    async fn an_idle_server_keeps_only_its_lock_connection() {
        let world = World::new().await;
        let server = overwhelm(&world).await;
        until("the pools to empty", async || connections(&world, "true").await == 1).await;
        assert_eq!(connections(&world, "pid IN (SELECT pid FROM pg_locks)").await, 1);
        server.succeeded(&server.start("finish").await).await;
    }
}
