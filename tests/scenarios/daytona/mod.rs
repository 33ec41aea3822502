//! The `daytona` environment, against a stand-in. The live service is never contacted.

mod creation;
mod dialling;
mod sleep;
mod stand_in;

use self::stand_in::{API_KEY, Daytona, node};
use crate::agents::real::{self, Real};
use crate::cli::job::Job;
use crate::environments::journey::{journey, shell_syntax_stays_text};
use crate::harness::*;

/// Plays nothing but `script`, on the one task that these scenarios have.
async fn start(api: &Api, script: &str) -> Run {
    api.start_with(script, json!({ "task": "sandboxed" })).await
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn the_stand_in_serves_daytonas_own_client() {
    let Some(installed) = peers::installed("daytona-sdk") else { return };
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    let settings = json!({
        "installed": installed[0],
        "apiUrl": format!("{}/api", daytona.url),
        "apiKey": API_KEY,
        "port": daytona.port,
    });
    let mut client = node(&world, "official-client.mjs");
    client.env("NODE_EXTRA_CA_CERTS", &daytona.authority.bundle).arg(settings.to_string());
    Job::start(&mut client).finished().await.ok();
    assert_eq!(daytona.states().await, ["destroyed", "started", "started", "started"]);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn the_journey_passes_in_one_sandbox() {
    let world = World::new().await;
    let Some(daytona) = Daytona::start(&world).await else { return };
    journey(&world, async || world.serve().await).await;

    let sandbox = daytona.sandbox().await;
    assert_eq!((&sandbox["snapshot"], &sandbox["public"]), (&json!("agents"), &json!(false)));
    assert_eq!(sandbox["autoDeleteInterval"], -1);
    let disk = std::path::Path::new(sandbox["disk"].as_str().unwrap());
    assert_eq!(daytona.seen().await["uploads"], 1, "more than the program went through a file");
    assert!(world::files(&disk.join(".holdover/uploads")).is_empty());
    assert!(world.balancer.take_runner_reads().is_empty(), "a Runner dialled out");
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_real_agent_makes_the_journey() {
    let world = World::new().await;
    let Some(()) = Real::Codex.configure(&world) else { return };
    let Some(daytona) = Daytona::start(&world).await else { return };
    let kill = async |server: Server| server.kill().await;
    real::journey(&world, async || world.serve().await, kill).await;
    assert_eq!(daytona.states().await, ["started"]);
}

#[tokio::test]
#[ignore = "needs Node, and the right to make namespaces"]
async fn shell_syntax_stays_text_in_a_sandbox() {
    let world = World::new().await;
    let Some(_daytona) = Daytona::start(&world).await else { return };
    shell_syntax_stays_text(&world, async || world.serve().await).await;
}
