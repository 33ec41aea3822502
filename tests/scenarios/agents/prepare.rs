//! The command that readies a session's workspace.

use std::fs;
use std::process::Command;

use super::fake::{count, failure, on_task, says};
use crate::harness::*;

async fn world(script: &str) -> World {
    let world = World::new().await;
    world.configure(&format!(
        "agents.agent.prepare = ['sh', '-c', 'printf . >>prepared; {script}']"
    ));
    world
}

const GATE: &str = "touch began; until [ -e go ]; do sleep 0.02; done";

#[tokio::test]
async fn it_runs_once_through_a_servers_death_and_a_runners() {
    let world = world(GATE).await;
    let tap = wiretap::Wiretap::new(&world);
    let first = tap.serve(&world).await;
    let run = first.start_with("text ready", on_task()).await;
    world.workspace.take("began").await;
    first.kill().await;

    tap.hold_at("command_result run.prepare");
    let second = tap.serve(&world).await;
    world.workspace.touch("go");
    tap.held().await;
    world.runners().iter().for_each(|runner| runner.signal(SIGKILL));
    tap.cut();

    second.succeeded(&run).await;
    assert_eq!(says(&second, "text again").await, ["again"]);
    assert_eq!(count(&world, "prepared"), 1);
}

#[tokio::test]
async fn one_that_is_cut_short_fails_its_run_and_the_next_run_tries_again() {
    let world = world(GATE).await;
    let server = world.serve().await;
    let run = server.start_with("text ready", on_task()).await;
    world.workspace.take("began").await;
    world.runners()[0].signal(SIGKILL);

    assert!(failure(&server, &run, "start_failed").await.contains("did not finish"));
    until("only the server to be left", async || world.processes() == [server.process]).await;
    assert_eq!(count(&world, "prepared"), 1);
    world.workspace.touch("go");
    assert_eq!(says(&server, "text ready").await, ["ready"]);
    assert_eq!(count(&world, "prepared"), 2);
}

#[tokio::test]
async fn it_gets_names_as_text_and_its_failure_is_reported_without_secrets() {
    let world = world(r#"printf %s "$HOLDOVER_TASK" >task; echo "bad key $KEY"; exit 3"#).await;
    world.configure("agents.agent.env.KEY = 'a-secret-value'");
    let server = world.serve().await;
    let task = "$(touch injected)";
    let run = server.start_with("touch turn", json!({ "task": task })).await;

    let message = failure(&server, &run, "start_failed").await;
    assert!(
        message.contains("exited with status 3") && message.ends_with("bad key [redacted]"),
        "{message}"
    );
    assert_eq!(fs::read_to_string(world.workspace.0.join("task")).unwrap(), task);
    assert!(!world.workspace.has("injected") && !world.workspace.has("turn"));
    assert_eq!(count(&world, "prepared"), 1);
}

#[tokio::test]
async fn its_end_by_a_real_time_signal_is_noticed() {
    let world = world("kill -40 $$").await;
    let server = world.serve().await;
    let message = failure(&server, &server.start("text ready").await, "start_failed").await;
    assert!(message.contains("its prepare command exited"), "{message}");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn the_manuals_example_clones_a_repository_and_keeps_an_earlier_sessions_work() {
    let Some(git) = peers::or_skip(which::which("git").ok(), "git") else { return };
    let world = World::new().await;
    let origin = world.directory("origin");
    fs::write(origin.join("README"), "original").unwrap();
    for arguments in
        ["init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm first"]
    {
        let mut git = Command::new(&git);
        assert!(
            git.env_clear()
                .args(arguments.split(' '))
                .current_dir(&origin)
                .status()
                .unwrap()
                .success()
        );
    }
    let manual = include_str!("../../../docs/agents.md");
    let example = manual.split("```toml").find(|block| block.contains("prepare = ")).unwrap();
    let example: toml::Table = example.split("```").next().unwrap().parse().unwrap();
    let prepare = &example["agents"]["coder"]["prepare"];
    world.configure(&format!("[agents.agent]\nprepare = {prepare}\nenv.REPOSITORY = {origin:?}"));

    let (readme, head) = (world.workspace.0.join("README"), world.workspace.0.join(".git/HEAD"));
    // Other instructions make it another session.
    for (instructions, text) in [("first", "original"), ("second", "edited")] {
        world.configure(&format!("agents.agent.instructions = '{instructions}'"));
        let server = world.serve().await;
        says(&server, "text ready").await;
        assert_eq!(fs::read_to_string(&readme).unwrap(), text);
        assert_eq!(fs::read_to_string(&head).unwrap(), "ref: refs/heads/task/one\n");
        fs::write(&readme, "edited").unwrap();
        server.end(SIGTERM).await;
    }
}
