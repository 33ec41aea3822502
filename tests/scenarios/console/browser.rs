//! The scripts beside this file work the browser. They ask here for what is done to servers.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::*;

#[tokio::test]
#[ignore = "needs Chromium, and the peers that tests/run installs"]
async fn a_run_is_started_answered_read_through_a_kill_and_followed_up() {
    let world = World::new().await;
    play(&world, "journey", world.serve().await, world.balancer.url(), "").await;
}

#[tokio::test]
#[ignore = "needs Chromium, and the peers that tests/run installs"]
async fn each_wait_and_hold_has_its_reason_and_its_button() {
    let world = world_with_approvals().await;
    world.configure("stop_deadline = '5m'");
    let server = world.serve().await;
    let url = server.url.clone();
    play(&world, "operating", server, url, "").await;
}

#[tokio::test]
#[ignore = "needs Chromium, and the peers that tests/run installs"]
async fn it_needs_a_login_refuses_other_origins_and_shows_text_as_text() {
    let world = world_with_approvals().await;
    let app = format!("http://{}", world.address());
    world.configure(&format!("allowed_origins = ['{app}']"));
    play(&world, "guards", world.serve().await, world.balancer.url(), &app).await;
}

async fn world_with_approvals() -> World {
    let world = World::new().await;
    world.configure(&format!(
        "agents.agent.tools = ['charge', 'refund']
         tools.refund = {{ url = '{}', approval = true }}",
        world.tools.url()
    ));
    world
}

async fn play(world: &World, script: &str, first: Server, url: String, app: &str) {
    let Some(playwright) = peers::installed("playwright") else { return };
    let Some(chromium) = peers::or_skip(which::which("chromium").ok(), "chromium") else { return };
    let given = json!({
        "playwright": playwright[0], "chromium": chromium, "url": url, "app": app,
        "token": world.token, "workspace": world.workspace.0, "patience": PATIENCE.as_millis(),
    });
    let mut node = tokio::process::Command::new("node");
    node.arg(format!("{}/tests/scenarios/console/{script}.mjs", env!("CARGO_MANIFEST_DIR")));
    // By this the world knows the browser as its own, to be ended with it.
    node.arg(given.to_string()).env("TMPDIR", world.directory("tmp"));
    let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

    let mut servers = vec![first];
    let mut deeds = BufReader::new(node.stdout.take().unwrap()).lines();
    while let Some(deed) = deeds.next_line().await.unwrap() {
        match deed.as_str() {
            "kill" => servers.pop().unwrap().kill().await,
            "serve" => servers.push(world.serve().await),
            "fail the next call" => world.tools.refuse_next(500),
            other => panic!("{script} asks for {other:?}"),
        }
        node.stdin.as_mut().unwrap().write_all(b"done\n").await.unwrap();
    }
    assert!(node.wait().await.unwrap().success(), "{script}.mjs failed, as it says above");
}
