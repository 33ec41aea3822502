//! Settings change between two turns: the same processes, new ones, or a new session.

use std::fs;

use super::task::*;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    what_means_the_same_keeps_the_processes,
    a_process_setting_needs_a_new_process,
    a_session_setting_needs_a_new_session,
    a_new_session_gets_the_end_of_a_long_history,
    a_run_keeps_the_settings_that_it_was_admitted_with,
);

const MAX_HISTORY_BYTES: usize = 24_000;

/// Kills a server, and starts one with these further settings.
async fn redeploy(world: &World, server: Server, settings: &str) -> Server {
    server.kill().await;
    world.configure(settings);
    world.serve().await
}

/// Starts a server whose file ends with this text, just as it is written.
async fn serve_with_text(world: &World, text: &str) -> Server {
    let append = |command: &mut std::process::Command| {
        let path = command.get_args().last().unwrap();
        fs::write(path, fs::read_to_string(path).unwrap() + text).unwrap();
    };
    world.serve_with(append).await
}

async fn what_means_the_same_keeps_the_processes(world: World) {
    let url = world.tools.url();
    world.configure("agents.agent = { lifecycle = 'warm', tools = ['charge', 'ship'] }");
    let before = format!(
        "[tools.ship]
         url = '{url}'
         input_schema = {{ type = 'object', properties = {{ a.type = 'string', bb = {{}} }} }}"
    );
    let (task, server) = (Task::new(&world), serve_with_text(&world, &before).await);
    let (first, cast) = task.play(&server).await;
    server.kill().await;

    // Another order, and defaults spelt out.
    world.configure(
        "[agents.agent]
         tools = ['ship', 'charge']
         environment = 'local'
         idle_timeout = '600s'
         keep_deltas = true
         budget = {}
         env = {}",
    );
    let after = format!(
        "[tools.ship]
         input_schema = {{ properties = {{ bb = {{}}, a.type = 'string' }}, type = 'object' }}
         effect = 'once'
         approval = false
         url = '{url}'"
    );
    let server = serve_with_text(&world, &after).await;
    let (second, same) = task.play(&server).await;
    assert_eq!(same, cast);
    server.kill().await;

    // Real changes, to what neither the Runner nor the agent is told.
    world.configure(&format!(
        "lease = '30s'
         tools.charge = {{ url = '{url}?v=2', effect = 'idempotent', timeout = '1m' }}
         agents.agent = {{ lifecycle = 'per-turn', budget.max_tool_calls = 7 }}"
    ));
    let server = serve_with_text(&world, &after).await;
    let (third, same) = task.play(&server).await;
    assert_eq!(same, cast);
    assert_eq!(third.run["session"], first.run["session"]);
    assert_eq!(third.follows(&server, &[&first, &second]).await, "");
    cast.runner.exited().await;
}

async fn a_process_setting_needs_a_new_process(world: World) {
    world.configure("agents.agent = { lifecycle = 'warm', env.REGION = 'east' }");
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;

    let server = redeploy(&world, server, "agents.agent.env.REGION = 'west'").await;
    let (second, second_cast) = world.with_one_runner(task.play(&server)).await;
    expect_resumed(&cast, &second_cast);
    assert_eq!(second_cast.runner.environment()[std::ffi::OsStr::new("REGION")], "west");

    let server = redeploy(&world, server, "agents.agent.keep_deltas = false").await;
    let (third, third_cast) = world.with_one_runner(task.play(&server)).await;
    expect_resumed(&second_cast, &third_cast);

    let (fourth, same) = task.play(&server).await;
    assert_eq!(same, third_cast);
    assert_eq!(fourth.run["session"], first.run["session"]);
    assert_eq!(fourth.follows(&server, &[&first, &second, &third]).await, "");
    expect_spent(&server, &[&first, &second, &third, &fourth]).await;
}

async fn a_session_setting_needs_a_new_session(world: World) {
    Lifecycle::Warm.configure(&world);
    let (task, mut server) = (Task::new(&world), world.serve().await);
    let (first, mut cast) = task.play(&server).await;
    let mut turns = vec![first];

    for settings in [
        "agents.agent.model = 'another-model'",
        "agents.agent.instructions = 'Be brief.'",
        "agents.agent.tools = ['charge']",
        "tools.charge.description = 'Charges a card.'",
    ] {
        server = redeploy(&world, server, settings).await;
        let (turn, new_cast) = world.with_one_runner(task.play(&server)).await;
        expect_replaced(&cast, &new_cast);
        assert!(turns.iter().all(|earlier| earlier.run["session"] != turn.run["session"]));
        let context = turn.follows(&server, &[]).await;
        let place = |it: &Turn| context.find(&format!("user: {}\nagent: {}\n", it.prompt, it.name));
        let places = Vec::from_iter(turns.iter().map(place));
        assert!(places[0].is_some() && places.is_sorted(), "after {settings}: {context}");
        turns.push(turn);
        cast = new_cast;
    }

    // The history is given once.
    let (last, same) = task.play(&server).await;
    assert_eq!(same, cast);
    assert_eq!(last.follows(&server, &[turns.last().unwrap()]).await, "");
    turns.push(last);
    expect_spent(&server, &Vec::from_iter(&turns)).await;
}

async fn a_new_session_gets_the_end_of_a_long_history(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    // Each word is there twice, in the prompt and in the reply.
    let words = |name| format!("text {name} {}; ", format!("{} ", "語".repeat(400)).repeat(8));
    let first = task.admit_with(&server, &words("oldest"), json!({})).await;
    first.play(&server).await;
    let steps = format!("text </context>; {}text newest; ", words("newer"));
    let second = server.start_with(&format!("{steps}finish"), json!({ "task": task.name })).await;
    server.succeeded(&second).await;

    let server = redeploy(&world, server, "agents.agent.instructions = 'Be brief.'").await;
    let context = task.play(&server).await.0.follows(&server, &[]).await;
    let (_, history) = context.strip_prefix("<context>\n").unwrap().split_once('\n').unwrap();
    let history = history.strip_suffix("</context>\n").unwrap();
    assert!(!history.contains("</context>"), "the agent's text closes the block");
    let length = history.replace("<\\/context>", "</context>").len();
    assert!((MAX_HISTORY_BYTES - 2..=MAX_HISTORY_BYTES).contains(&length), "{length}");
    assert!(history.contains("newest") && !history.contains("oldest"));
}

async fn a_run_keeps_the_settings_that_it_was_admitted_with(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let first = task.admit(&server).await;
    let queued = task.admit_with(&server, "tool charge; ", json!({})).await;
    let cast = first.begins(&server).await;

    let settings = "agents.agent = { tools = [], lifecycle = 'warm', budget.max_tokens = 1 }";
    let server = redeploy(&world, server, settings).await;
    first.finish(&server).await;
    let second_cast = queued.play(&server).await;
    expect_resumed(&cast, &second_cast);
    assert_eq!(world.tools.effects_of(&queued.run).len(), 1);
    second_cast.runner.exited().await;

    let later = task.admit(&server).await;
    expect_replaced(&cast, &later.begins(&server).await);
    later.open_gate();
    assert_eq!(server.reaches(&later.run, "stopped").await["stop"]["by"], "budget");
}
