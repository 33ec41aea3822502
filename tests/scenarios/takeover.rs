//! A server goes in mid-turn, and one with an empty disk finishes the same turn.

use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    sigkill_in_mid_text,
    sigterm_in_mid_text,
    sigkill_in_a_long_message,
    sigterm_in_a_long_message,
    sigkill_with_a_tool_call_in_flight,
    sigterm_with_a_tool_call_in_flight,
    a_tool_is_called_with_no_server_up,
    a_turn_ends_with_no_server_up,
    ten_replacements_in_one_turn,
);

const CHARGE: &str = r#"say 5; tool charge {"cents":500}; echo; usage 30 4; finish; gate end"#;

async fn sigkill_in_mid_text(world: World) {
    replace_in_mid_text(world, SIGKILL, 300).await;
}

async fn sigterm_in_mid_text(world: World) {
    replace_in_mid_text(world, SIGTERM, 300).await;
}

async fn sigkill_in_a_long_message(world: World) {
    assert!(replace_in_mid_text(world, SIGKILL, 3600).await > 20_000);
}

async fn sigterm_in_a_long_message(world: World) {
    assert!(replace_in_mid_text(world, SIGTERM, 3600).await > 20_000);
}

/// The signal comes while text flows, and the gate sees to it that the message is still open.
/// Returns the message's length.
async fn replace_in_mid_text(world: World, signal: Signal, count: usize) -> usize {
    let first = world.serve().await;
    let script = format!(
        "pace 2; say {count} gate rest after {}; touch said; usage 100 20; finish Said; gate end",
        count - 50
    );
    let trial = Trial::begin(&world, &first, &script).await;
    trial.viewer.reads(&format!("w{} ", count / 3)).await;

    first.end(signal).await;
    world.workspace.touch("rest");
    let second = world.serve().await;

    second.owns(&trial.run).await;
    trial.viewer.reads(&format!("w{} ", count - 1)).await;
    let run = trial.finish(&second).await;
    let said = second.said(&run).await;
    assert_eq!(said, [words(count)]);
    assert_eq!(run["result"]["disposition"], "done");
    assert_eq!(run["result"]["summary"], "Said");
    said[0].len()
}

async fn sigkill_with_a_tool_call_in_flight(world: World) {
    let first = world.serve().await;
    let script = CHARGE.replace("tool charge", "gate call; tool upsert");
    let trial = Trial::begin(&world, &first, &script).await;
    let earlier = world.tools.calls().len();
    world.tools.hold_replies();
    world.workspace.touch("call");
    world.tools.called(earlier + 1).await;

    first.kill().await;
    world.tools.release();
    let second = world.serve().await;

    let calls = world.tools.called(earlier + 2).await;
    assert_eq!(calls[earlier].key(), calls[earlier + 1].key());
    let run = trial.finish(&second).await;
    assert_eq!(world.tools.calls().len(), earlier + 2);
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

async fn sigterm_with_a_tool_call_in_flight(world: World) {
    let first = world.serve().await;
    let trial = Trial::begin(&world, &first, &CHARGE.replace("tool", "gate call; tool")).await;
    let earlier = world.tools.calls().len();
    world.tools.hold_replies();
    world.workspace.touch("call");
    world.tools.called(earlier + 1).await;

    first.signal(SIGTERM);
    let second = world.serve().await;
    second.owns(&trial.run).await;
    assert!(first.process.is_alive(), "it left with its call under way");
    world.tools.release();

    assert!(first.exited().await.success());
    let run = trial.finish(&second).await;
    assert_eq!(world.tools.calls().len(), earlier + 1);
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

async fn a_tool_is_called_with_no_server_up(world: World) {
    let first = world.serve().await;
    let script = CHARGE.replace("tool", "gate call; touch calling; tool");
    let trial = Trial::begin(&world, &first, &script).await;
    trial.viewer.reads("w4 ").await;

    first.kill().await;
    world.workspace.touch("call");
    world.workspace.take("calling").await;
    let second = world.serve().await;

    trial.viewer.reads("cents").await;
    let run = trial.finish(&second).await;
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

async fn a_turn_ends_with_no_server_up(world: World) {
    let first = world.serve().await;
    let script = "usage 100 20; finish; say 40 gate rest after 20; usage 150 30; touch ended";
    let trial = Trial::begin(&world, &first, script).await;
    trial.viewer.reads("w19 ").await;

    first.kill().await;
    world.workspace.touch("rest");
    world.workspace.take("ended").await;
    assert!(trial.cast.runner.is_alive() && trial.cast.agent.is_alive());
    assert!(world.database.exists("SELECT FROM runs WHERE finished_at IS NULL").await);
    let second = world.serve().await;

    let run = trial.verify(&second).await;
    assert_eq!(run["usage"]["state"], "complete");
    assert_eq!(run["usage"]["input_tokens"], 250);
    assert_eq!(run["usage"]["output_tokens"], 50);

    // One more server has nothing to add. The company's total has the undisturbed run in it too.
    second.end(SIGTERM).await;
    let third = world.serve().await;
    assert_eq!(third.show(&run).await, run);
    let company = third.get("/v1/admin/companies/default").await.expect(200);
    assert_eq!(company["spent"]["tokens"], 2 * 300);
}

async fn ten_replacements_in_one_turn(world: World) {
    let mut server = world.serve().await;
    let stage = |n| {
        format!(
            r#"text stage-{n}; say 60 gate {n} after 50; usage 10 {n}; tool charge {{"n":{n}}}; "#
        )
    };
    let script = format!("pace 3; {}finish; gate end", String::from_iter((1..=8).map(stage)));
    let trial = Trial::begin(&world, &server, &script).await;
    let mut owners = vec![server.ready().await];

    for n in 1..=8 {
        trial.viewer.reads(&format!("stage-{n}")).await;
        server.end(if n % 2 == 0 { SIGTERM } else { SIGKILL }).await;
        world.workspace.touch(&n.to_string());
        match n {
            3 => owners.push(killed_while_loading_the_checkpoint(&world, &trial.run).await),
            6 => owners.push(ended_before_the_runner_returns(&world, &trial.run).await),
            _ => {}
        }
        server = world.serve().await;
        server.owns(&trial.run).await;
        owners.push(server.ready().await);
    }

    let run = trial.finish(&server).await;
    assert_eq!(world.tools.effects_of(&run), Vec::from_iter((1..=8).map(|n| json!({ "n": n }))));
    assert_eq!(owners.len(), 11);
    assert!(run["generation"].as_u64().unwrap() >= 11, "{}", run["generation"]);
}

/// Returns the id of a server that claimed the run and got no further.
async fn killed_while_loading_the_checkpoint(world: &World, run: &Run) -> String {
    let before = world.database.head(run).await;
    let _lock = world.database.hold("LOCK TABLE parts").await;
    let server = world.spawn(|_| {});
    let head = eventually("a claim", async || {
        let head = world.database.head(run).await;
        (head["generation"] != before["generation"]).then_some(head)
    });
    let owner = head.await["owner"].as_str().unwrap().to_owned();
    world.database.statement_blocked("parts").await;
    server.kill().await;
    owner
}

async fn ended_before_the_runner_returns(world: &World, run: &Run) -> String {
    // The load balancer does not know it, so no Runner can reach it.
    let server = world.spawn(|_| {});
    let owner = server.owns(run).await["owner"].as_str().unwrap().to_owned();
    server.end(SIGTERM).await;
    owner
}
