//! Servers that terminate TLS, and what is refused without it.

use std::fs;
use std::process::Command;

use holdover_protocol::TICKET_VARIABLE;

use crate::cli::job::{Job, assert_contains};
use crate::harness::tls::{Authority, Certified};
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(a_runner_follows_a_takeover_over_wss);

async fn a_runner_follows_a_takeover_over_wss(world: World) {
    let authority = Authority::trusted(&world);
    world.configure("agents.agent.lifecycle = 'warm'");
    let first = authority.serve(&world).await;
    let task = json!({ "task": "secure" });
    let run = first.start_with("say 20 gate rest after 10; finish", task.clone()).await;
    first.follow(&run).reads("w9 ").await;
    let cast = world.cast(&first, &run).await;
    assert!(cast.runner.flag("--connect-url").unwrap().starts_with("wss://"));

    first.kill().await;
    world.workspace.touch("rest");
    let second = authority.serve(&world).await;
    second.succeeded(&run).await;
    assert_eq!(second.said(&run).await, [words(20)]);

    let next = second.start_with("say 2; finish", task).await;
    assert_eq!(second.succeeded(&next).await["runner"]["pid"], cast.runner.pid);
}

/// Text that is not committed yet can reach another server only over the link between the two.
async fn live_text_crosses_between(world: &World, equip: impl Fn(&mut Command)) {
    let owner = world.serve_with(&equip).await;
    let other = world.spawn(&equip);
    other.ready().await;
    let run = owner.start("touch began; gate go; say 20 gate rest after 10").await;
    world.workspace.take("began").await;
    world.database.settled().await;
    let viewer = other.follow(&run);
    world.workspace.touch("go");
    viewer.reads("w9 ").await;
    let stored = &world.database.head(&run).await["log_text"];
    assert_eq!(stored, 0, "the text could have come from the database");

    let servers = other.list("/v1/admin/servers", "servers").await;
    let is_secure = |server: &Value| server["address"].as_str().unwrap().starts_with("https://");
    assert_eq!(servers.iter().filter(|server| is_secure(server)).count(), 2);
}

#[tokio::test]
async fn peers_know_each_other_by_the_public_name() {
    let world = World::new().await;
    let authority = Authority::trusted(&world);
    live_text_crosses_between(&world, |server| authority.equip(&world, server)).await;
}

#[tokio::test]
async fn peers_know_each_other_by_a_shared_certificate() {
    let world = World::new().await;
    let Certified { certificate, key } = Authority::unknown(&world).certify("holdover.example");
    // As an editor on Windows saves it.
    let file = world.directory("tls").join("both.pem");
    fs::write(&file, format!("\u{feff}{certificate}{key}").replace('\n', "\r\n")).unwrap();
    let equip = |server: &mut Command| {
        server.env("HOLDOVER_TLS_CERT", &file).env("HOLDOVER_TLS_KEY", &file);
    };
    live_text_crosses_between(&world, equip).await;
}

#[tokio::test]
async fn the_cli_trusts_only_its_roots() {
    let world = World::new().await;
    let authority = Authority::trusted(&world);
    let _server = authority.serve(&world).await;
    let list_under = async |authority: &Authority| {
        let mut cli = world.holdover();
        cli.env("HOLDOVER_URL", format!("https://{}", world.balancer.address));
        cli.env("HOLDOVER_TOKEN", &world.token).env("SSL_CERT_FILE", &authority.bundle);
        Job::start(cli.arg("runs")).finished().await
    };
    list_under(&authority).await.ok();
    let refused = list_under(&Authority::unknown(&world)).await;
    assert_ne!(refused.code, Some(0));
    assert_contains(&refused.stderr, &["certificate"]);
}

#[tokio::test]
async fn a_certificate_that_cannot_be_used_stops_the_start() {
    let world = World::new().await;
    let authority = Authority::unknown(&world);
    let [one, other] = [(); 2].map(|()| authority.certify("holdover.example"));
    let headless = other.key.split_once('\n').unwrap().1;
    for (key, expected) in [
        ("", "HOLDOVER_TLS_KEY is not set"),
        (headless, "HOLDOVER_TLS_KEY is neither PEM nor a file"),
        (&one.certificate, "HOLDOVER_TLS_KEY must hold a private key"),
        (&other.key, "HOLDOVER_TLS_CERT and HOLDOVER_TLS_KEY cannot be used together"),
    ] {
        let server = world.spawn(|server| {
            server.env("HOLDOVER_TLS_CERT", &one.certificate).env("HOLDOVER_TLS_KEY", key);
        });
        assert!(!server.exited().await.success());
        assert_contains(&server.log(), &[expected]);
        assert!(!server.log().contains(&headless[..40]));
    }
}

#[tokio::test]
async fn plain_ws_leaves_loopback_only_on_a_private_network() {
    let world = World::new().await;
    // No loopback address by its form, but Linux takes it to the world's own load balancer.
    let address = format!("0.0.0.0:{}", world.balancer.address.port());
    let public =
        |server: &mut Command| _ = server.env("HOLDOVER_PUBLIC_URL", format!("http://{address}"));
    let refused = world.spawn(public);
    assert!(!refused.exited().await.success());
    assert_contains(&refused.log(), &["HOLDOVER_PUBLIC_URL", "private_network = true"]);

    world.configure("private_network = true");
    let server = world.serve_with(public).await;
    let run = server.start("gate end").await;
    let mut flags = world.cast(&server, &run).await.runner.arguments().split_off(1);
    world.workspace.touch("end");
    server.succeeded(&run).await;

    flags.retain(|flag| flag != "--private-network");
    let runner = Job::start(world.holdover().args(flags).env(TICKET_VARIABLE, "ticket"));
    assert_contains(&runner.finished().await.expect(1).stderr, &["has no TLS"]);
}
