//! What makes a server take a run, and who gets it.

use std::collections::HashSet;

use futures::future::join_all;

use super::load::Load;
use super::*;
use crate::harness::relay::Relay;
use crate::on_both_runners;

on_both_runners!(a_run_follows_its_runner_from_one_live_server_to_another);

/// An owner with a run, and an idle peer that has no way yet to hear of the owner's end.
struct Pair {
    owner: Server,
    peer: Server,
    run: Run,
    /// The owner's advertised address. While it is stalled, the peer's link does not break.
    between: Relay,
}

impl Pair {
    async fn set(world: &World, lease: &str, database_url: &str) -> Self {
        world.configure(lease);
        let between = Relay::new(Vec::new());
        let owner = world.serve_with(|serve| {
            serve.env("HOLDOVER_ADVERTISE_URL", between.url());
            serve.env("HOLDOVER_DATABASE_URL", database_url);
        });
        let owner = owner.await;
        between.add(owner.address);
        let peer = serve_aside(world).await;
        let run = owner.begin("gate end; tool charge", json!({})).await;
        world.database.settled().await;
        between.stall();
        Self { owner, peer, run, between }
    }

    async fn peer_finishes(&self, world: &World) {
        assert_eq!(self.peer.owns(&self.run).await["generation"], 2);
        world.balancer.add(self.peer.address);
        world.workspace.touch("end");
        let run = self.peer.succeeded(&self.run).await;
        assert_eq!(run["runner"], self.run["runner"]);
        assert_eq!(world.tools.effects_of(&run).len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_starts_takes_what_a_dead_one_left() {
    let world = World::new().await;
    let pair = Pair::set(&world, ENDLESS_LEASE, &world.database.url()).await;
    pair.peer.kill().await;
    pair.owner.kill().await;
    pair.between.resume();
    Pair { peer: serve_aside(&world).await, ..pair }.peer_finishes(&world).await;
}

#[tokio::test]
async fn a_notification_brings_a_peer_to_a_released_run() {
    let world = World::new().await;
    let pair = Pair::set(&world, ENDLESS_LEASE, &world.database.url()).await;
    pair.owner.post("/v1/admin/drain", json!({})).await.expect(200);
    pair.peer_finishes(&world).await;
}

#[tokio::test]
async fn a_runner_that_arrives_tells_of_its_owners_death() {
    let world = World::new().await;
    let pair = Pair::set(&world, ENDLESS_LEASE, &world.database.url()).await;
    pair.owner.kill().await;
    world.balancer.add(pair.peer.address);
    pair.peer_finishes(&world).await;
}

/// The peer is older than the owner's work, so its start-up found nothing to take or to watch.
#[tokio::test]
async fn a_broken_link_tells_of_the_death_of_a_server_that_took_work_later() {
    let world = World::new().await;
    let pair = Pair::set(&world, ENDLESS_LEASE, &world.database.url()).await;
    pair.between.resume();
    pair.owner.kill().await;
    pair.peer_finishes(&world).await;
}

#[tokio::test]
async fn a_leases_deadline_covers_the_loss_of_every_signal() {
    let world = World::new().await;
    let pair = Pair::set(&world, SHORT_LEASE, &world.database.url()).await;
    pair.owner.freeze().await;

    let silent = pair.peer.waits_on(&pair.run, "owner").await;
    assert_eq!(silent["owner"], pair.run["owner"]);
    pair.peer.owns(&pair.run).await;
    assert!(Timestamp::now() >= time(&silent["waiting_on"]["deadline"]));
    pair.owner.kill().await;
    pair.peer_finishes(&world).await;
}

#[tokio::test]
async fn a_socket_closes_before_postgres_sees_the_death() {
    let world = World::new().await;
    let link = world.database.link();
    let pair = Pair::set(&world, ENDLESS_LEASE, &link.url).await;
    link.relay.stall();
    pair.between.resume();
    pair.owner.kill().await;
    world.balancer.add(pair.peer.address);

    let asked = "SELECT FROM pg_stat_statements WHERE query ^@ 'SELECT pg_notify' AND calls >= 3";
    until("the peer to keep asking", async || world.database.exists(asked).await).await;
    assert_eq!(pair.peer.show(&pair.run).await["owner"], pair.run["owner"]);
    link.relay.cut();
    pair.peer_finishes(&world).await;
}

#[tokio::test]
async fn every_run_that_a_server_took_after_its_peer_started_finds_an_owner() {
    let world = World::new().await;
    world.configure(ENDLESS_LEASE);
    let a = world.serve().await;
    let earlier = a.begin("gate end", json!({ "task": "shared" })).await;
    let b = serve_aside(&world).await;
    let load = Load::start(&world.api(), 4, 1, 10, 0).await;
    let queued = a.start_with("finish", json!({ "task": "shared" })).await;
    let just_admitted = a.start("gate end; finish").await;

    a.kill().await;

    for run in load.runs.iter().chain([&earlier, &just_admitted]) {
        b.owns(run).await;
    }
    assert_eq!(b.waits_on(&queued, "queue").await["status"], "queued");
    world.balancer.add(b.address);
    world.workspace.touch("end");
    world.workspace.touch("stage-0");
    for run in [&earlier, &queued, &just_admitted] {
        b.succeeded(run).await;
    }
    load.verify(&world, &b).await;
}

#[tokio::test]
async fn ten_servers_race_for_a_dead_owners_runs_and_each_run_has_one_winner() {
    let world = World::new().await;
    let owner = world.serve().await;
    let load = Load::start(&world.api(), 20, 1, 10, 0).await;
    let rivals = join_all([(); 10].map(|()| serve_aside(&world))).await;
    let starting_line = world.database.hold("LOCK TABLE heads IN SHARE MODE").await;

    owner.kill().await;
    let claiming = "SELECT FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND strpos(query, 'generation + 1') > 0 HAVING count(*) = 10";
    until("all ten to be claiming", async || world.database.exists(claiming).await).await;
    drop(starting_line);

    let unowned = "SELECT FROM heads WHERE owner NOT IN (SELECT id FROM servers)";
    until("every run to have an owner", async || !world.database.exists(unowned).await).await;
    world.database.settled().await;
    let mut winners = HashSet::new();
    for run in &load.runs {
        let run = rivals[0].show(run).await;
        assert_eq!(run["generation"], 2, "{run} was claimed more than once");
        winners.insert(run["owner"].clone());
    }
    assert!(winners.len() > 1, "one server took them all");

    rivals.iter().for_each(|rival| world.balancer.add(rival.address));
    load.open(&world, 0).await;
    load.verify(&world, &rivals[0]).await;
}

#[tokio::test]
async fn ready_peers_share_a_dead_servers_runs_as_far_as_they_have_room() {
    let world = World::new().await;
    world.configure(ENDLESS_LEASE);
    let owner = world.serve().await;
    let load = Load::start(&world.api(), 5, 1, 10, 0).await;
    world.configure("max_runs = 2");
    let peers = join_all([(); 3].map(|()| serve_aside(&world))).await;
    let drained = &peers[2];
    drained.post("/v1/admin/drain", json!({})).await.expect(200);
    let shares = async || {
        let servers = drained.list("/v1/admin/servers", "servers").await;
        let mut shares = Vec::from_iter(servers.iter().map(|it| it["runs"].as_u64().unwrap()));
        shares.sort_unstable();
        shares
    };

    owner.kill().await;

    until("both ready peers to be full", async || shares().await == [0, 2, 2]).await;
    world.database.settled().await;
    assert_eq!(shares().await, [0, 2, 2]);
    Reply::of(peers[0].admission("finish", json!({}))).await.expect_problem(503, "at_capacity");
    drained.delete("/v1/admin/drain").await.expect(200);
    until("the last run to be taken", async || shares().await == [1, 2, 2]).await;

    peers.iter().for_each(|peer| world.balancer.add(peer.address));
    load.open(&world, 0).await;
    load.verify(&world, drained).await;
}

/// Each renewal counts the server's runs, and must not take this one for a run that it has lost.
#[tokio::test]
async fn an_abandoned_run_is_closed_though_its_environment_is_slower_than_a_renewal() {
    let world = World::new().await;
    let silent_host = std::net::TcpListener::bind(world.address()).unwrap();
    world.configure(SHORT_LEASE);
    world.configure(&format!(
        "agents.agent.environment = 'far'
         environments.far = {{ kind = 'host', url = 'http://{}', token = 'any', state_dir = '/far' }}",
        silent_host.local_addr().unwrap()
    ));
    let (server, database) = (world.serve().await, &world.database);
    server.pause_agent(AGENT).await;
    let run = server.start("finish").await;
    server.post("/v1/admin/drain", json!({})).await.expect(200);
    database.session().await.batch_execute("UPDATE heads SET state = 'damaged'").await.unwrap();
    server.delete("/v1/admin/drain").await.expect(200);
    server.clear(&server.held(&run, "record_corrupt").await, json!({ "action": "fail" })).await;
    until("it to be claimed", async || !database.head(&run).await["owner"].is_null()).await;
    let claimed = database.head(&run).await;

    let renewed = async || database.rows("SELECT renewed_at FROM servers").await;
    for _ in 0..2 {
        let before = renewed().await;
        until("a renewal", async || renewed().await != before).await;
    }

    assert_eq!(database.head(&run).await, claimed);
    drop(silent_host);
    database.closed(&run).await;
}

async fn a_run_follows_its_runner_from_one_live_server_to_another(world: World) {
    world.configure(ENDLESS_LEASE);
    let (admitting, dialled) = (serve_aside(&world).await, world.serve().await);
    let ids = (admitting.ready().await, dialled.ready().await);
    let stage = |n| format!("text stage-{n}; say 40 gate {n} after 20; tool charge; ");
    let script = format!("pace 3; {}finish; gate end", String::from_iter((0..3).map(stage)));

    // With only its one-use ticket, the Runner reaches a server that did not launch it.
    let trial = Trial::begin(&world, &admitting, &script).await;
    dialled.owns(&trial.run).await;

    let (mut from, mut to) = (&dialled, &admitting);
    for n in 0..3 {
        trial.viewer.reads(&format!("stage-{n}")).await;
        world.balancer.add(to.address);
        world.balancer.remove(from.address);
        world.workspace.touch(&n.to_string());
        world.balancer.cut();
        to.owns(&trial.run).await;
        (from, to) = (to, from);
    }

    trial.finish(to).await;
    assert_eq!((admitting.ready().await, dialled.ready().await), ids, "both kept their leases");
}
