//! What a Runner on its server's own machine has in common with the others, and what not.

use super::journey::shell_syntax_stays_text;
use super::*;
use crate::cli::Shell;
use crate::harness::daemons::{can_confine, confine};

#[tokio::test]
async fn shell_syntax_stays_text_here() {
    let world = World::new().await;
    use_environment(&world, "kind = 'local'", AWKWARD);
    shell_syntax_stays_text(&world, async || world.serve().await).await;
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn a_runner_in_its_servers_container_blocks_a_deploy() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    use_environment(&world, "kind = 'local'", "contained");
    world.configure("agents.declared.scripted = true");
    let server = world.serve_with(confine).await;
    let report = async |agent: &str| {
        server
            .reaches(&server.start_with("hang", json!({ "agent": agent })).await, "running")
            .await;
        server.get("/v1/admin/readiness").await.expect(200)
    };
    // The world's `local` has `container = false`.
    assert_eq!(report("declared").await["verdict"], "ready");
    let report = report(AGENT).await;
    assert_eq!(report["verdict"], "blocked");
    assert_eq!(report["active"]["reasons"], json!({ "runner_in_container": 1 }));
}

#[tokio::test]
async fn the_operator_reads_a_finished_runners_log_through_a_server_with_another_disk() {
    let world = World::new().await;
    world.configure("agents.agent.prepare = ['sh', '-c', 'echo no such repository >&2; exit 3']");
    let launcher = world.serve().await;
    let run = launcher.start("say 1").await;
    assert_eq!(launcher.reaches(&run, "failed").await["error"]["code"], "start_failed");
    closed(&world, &run).await;

    world.configure(&format!("environments.local.state_dir = {:?}", world.directory("other")));
    let other = world.serve().await;
    world.balancer.remove(launcher.address);
    let printed = Shell(&world).run(&["logs", &run.to_string(), "--runner"]).await.ok();
    assert!(printed.contains("no such repository"), "{printed}");

    let path = format!("/v1/runs/{run}/runner-log");
    let company = other.as_company("default", "read").await;
    company.get(&path).await.expect_problem(403, "forbidden");
    launcher.end(SIGTERM).await;
    other.get(&path).await.expect_problem(404, "not_found");
}
