//! Agents and Runners that die, flood or will not go.

use std::fs;

use super::fake::*;
use crate::harness::wiretap::Wiretap;
use crate::harness::world::files;
use crate::harness::*;

with_the_fake!(
    a_killed_agent_fails_its_turn_and_the_next_resumes,
    a_runner_killed_at_each_step_of_a_command_never_gives_a_second_turn,
    nothing_outlives_a_turn_a_stop_or_a_killed_runner,
    nothing_outlives_a_keeper_that_is_killed_or_frozen,
    an_error_or_an_id_too_long_for_a_frame_leaves_the_runner_unharmed,
    an_agent_is_paused_when_the_outbox_is_full,
);

async fn only_this_is_left(world: &World, server: &Server) {
    until("only the server to be left", async || world.processes() == [server.process]).await;
}

/// Starts a run whose agent leaves a daemon, and then waits at `gate`.
async fn with_a_daemon(world: &World, server: &Server, gate: &str) -> Run {
    let run = server.start(&format!("daemon; gate {gate}")).await;
    let is_daemon = |it: &process::Process| it.arguments() == ["sleep", "1000"];
    until("the agent's daemon", async || world.processes().iter().any(is_daemon)).await;
    run
}

async fn a_killed_agent_fails_its_turn_and_the_next_resumes(world: World) {
    world.configure("agents.agent.env.KEY = 'a-secret-value'");
    let server = world.serve().await;
    says(&server, "text first").await;
    let run = server.start_with("leak KEY 4000; text so far; gate never", on_task()).await;
    server.follow(&run).reads("so far").await;

    let log = eventually("the agent's diagnostics", async || {
        let logs = files(&world.directory("runners")).into_iter();
        let mut logs = logs
            .filter(|path| path.extension() == Some("log".as_ref()))
            .flat_map(fs::read_to_string);
        logs.find(|log| log.contains("agent: key="))
    })
    .await;
    assert!(log.contains("agent: key=[redacted]") && log.len() < 1_100_000, "{}", log.len());
    world.cast(&server, &run).await.agent.signal(SIGKILL);

    let message = failure(&server, &run, "turn_failed").await;
    assert!(message.contains("SIGKILL") && message.ends_with("key=[redacted]"), "{message}");
    assert_eq!(server.said(&run).await, ["so far"]);
    assert_eq!(says(&server, "history").await, ["text first"]);
    assert_eq!(count(&world, "turns"), 3);
}

/// Each names the message that is lost with the Runner, and gives the run's end, its turns at the
/// agent and its effects.
const STEPS: [(&str, &str, u64, usize); 12] = [
    ("command run.prepare", "succeeded", 1, 1),
    ("command_result run.prepare", "succeeded", 1, 1),
    ("command session.open", "succeeded", 1, 1),
    ("command_result session.open", "succeeded", 1, 1),
    ("command turn.start", "failed", 0, 0),
    ("command_result turn.start", "failed", 1, 0),
    ("event semantic_tool.input", "failed", 1, 0),
    ("command semantic_tool.result", "failed", 1, 1),
    ("command_result semantic_tool.result", "failed", 1, 1),
    ("event turn.completed", "failed", 1, 1),
    ("command runner.suspend", "succeeded", 1, 1),
    ("command_result runner.suspend", "succeeded", 1, 1),
];

async fn a_runner_killed_at_each_step_of_a_command_never_gives_a_second_turn(world: World) {
    let tap = Wiretap::new(&world);
    let server = tap.serve(&world).await;
    for (step, status, turns, effects) in STEPS {
        let turns = turns + count(&world, "turns");
        tap.hold_at(step);
        let run = server.start_with("tool charge", on_task()).await;
        tap.held().await;
        if status == "failed" {
            until("the prompt to arrive", async || count(&world, "turns") == turns).await;
        }
        world.runners().iter().for_each(|runner| runner.signal(SIGKILL));
        tap.cut();

        let run = server.reaches(&run, status).await;
        assert!(
            status == "succeeded" || run["error"]["code"] == "runner_exited",
            "{step}: {}",
            run.0
        );
        only_this_is_left(&world, &server).await;
        assert_eq!(
            (count(&world, "turns"), world.tools.effects_of(&run).len()),
            (turns, effects),
            "{step}"
        );
    }
    assert!(says(&server, "history").await[0].starts_with(&"tool charge".repeat(4)));
}

async fn nothing_outlives_a_turn_a_stop_or_a_killed_runner(world: World) {
    world.configure("stop_deadline = '1s'");
    let server = world.serve().await;
    let begin = async |gate: &str| with_a_daemon(&world, &server, gate).await;
    let run = begin("end").await;
    world.workspace.touch("end");
    server.succeeded(&run).await;
    only_this_is_left(&world, &server).await;

    // It ignores the request to cancel.
    let run = begin("never").await;
    server.stop(&run, json!({})).await;
    server.reaches(&run, "stopped").await;
    only_this_is_left(&world, &server).await;

    begin("never").await;
    server.kill().await;
    world.runners()[0].signal(SIGKILL);
    until("nothing to be left", async || world.processes().is_empty()).await;
}

async fn nothing_outlives_a_keeper_that_is_killed_or_frozen(world: World) {
    world.configure("stop_deadline = '1s'");
    let server = world.serve().await;
    let strike_keeper = async |signal| {
        let run = with_a_daemon(&world, &server, "never").await;
        let keeper = world.cast(&server, &run).await.agent.parent().unwrap();
        keeper.signal(signal);
        until("the signal", async || signal == SIGKILL || keeper.is_frozen()).await;
        run
    };
    let run = strike_keeper(SIGKILL).await;
    assert!(failure(&server, &run, "turn_failed").await.contains("SIGKILL"));
    only_this_is_left(&world, &server).await;

    let run = strike_keeper(Signal::SIGSTOP).await;
    server.stop(&run, json!({ "force": true })).await;
    server.reaches(&run, "stopped").await;
    only_this_is_left(&world, &server).await;

    strike_keeper(Signal::SIGSTOP).await;
    server.kill().await;
    world.runners()[0].signal(SIGKILL);
    until("nothing to be left", async || world.processes().is_empty()).await;
}

async fn an_error_or_an_id_too_long_for_a_frame_leaves_the_runner_unharmed(world: World) {
    let server = world.serve().await;
    let run = server.start("refuse-steers 3000000; touch began; gate end").await;
    world.workspace.take("began").await;
    server.steer(&run, "left").await;
    server.follow(&run).when("a notice", |seen| !seen.named("notice").is_empty()).await;
    world.workspace.touch("end");
    server.succeeded(&run).await;

    world.workspace.touch("long-id");
    let message = failure(&server, &server.start("text hello").await, "start_failed").await;
    assert!(message.contains("its session's id is over"), "{message}");
}

async fn an_agent_is_paused_when_the_outbox_is_full(world: World) {
    // Of 64 KiB. The outbox takes 240 of them, and what lies before it about 130.
    const MESSAGES: u64 = 450;
    let first = world.serve().await;
    let run = first.start(&format!("touch began; gate away; flood {MESSAGES}")).await;
    world.workspace.take("began").await;
    let agent = world.cast(&first, &run).await;
    first.kill().await;
    world.workspace.touch("away");

    until("the outbox to be full", async || count(&world, "flooded") >= 240).await;
    until("the agent and its Runner to rest", async || {
        let before = count(&world, "flooded");
        let states = [agent.runner, agent.agent]
            .map(|it| procfs::process::Process::new(it.pid).unwrap().stat().unwrap().state);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        states == ['S'; 2] && count(&world, "flooded") == before
    })
    .await;
    assert!(count(&world, "flooded") < MESSAGES);

    let second = world.serve().await;
    second.succeeded(&run).await;
    assert_eq!(count(&world, "flooded"), MESSAGES);
    assert_eq!(second.said(&run).await.concat().len() as u64, MESSAGES << 16);
}
