//! Approvals, questions and steering, through whichever server a person reaches.

use futures::future::join_all;

use super::*;
use crate::on_both_runners;

on_both_runners!(a_call_waits_for_its_approval_across_a_takeover);

async fn a_call_waits_for_its_approval_across_a_takeover(world: World) {
    world.configure("tools.charge.approval = true");
    let first = world.serve().await;
    let script = r#"tool charge {"cents":9000}; echo; tool charge {"cents":500}"#;
    let run = first.start(script).await;
    let too_much = first.decision_of(&run).await;

    first.kill().await;
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    owner.owns(&run).await;

    assert_eq!(other.decision_of(&run).await, too_much);
    let request = json!({ "kind": "approval", "tool": "charge", "input": { "cents": 9000 } });
    assert_eq!(other.get(&too_much).await.expect(200)["request"], request);
    other.post(&too_much, json!({})).await.expect_problem(422, "invalid_answer");
    other
        .post(&too_much, json!({ "approve": false, "reason": "Over the limit" }))
        .await
        .expect(200);
    owner.post(&too_much, json!({ "approve": true })).await.expect_problem(409, "already_answered");

    other.follow(&run).when("the next", |seen| seen.named("decision").len() == 2).await;
    assert!(other.said(&run).await[0].contains("Over the limit"));
    assert_eq!(world.tools.calls().len(), 0);
    other.post(&other.decision_of(&run).await, json!({ "approve": true })).await.expect(200);
    other.succeeded(&run).await;
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

fn color(reply: Value) -> Value {
    json!({ "answers": { "color": reply } })
}

#[tokio::test]
async fn of_many_answers_to_a_question_one_that_was_offered_settles_it() {
    let world = World::new().await;
    let servers = [world.serve().await, world.serve().await];
    let run = servers[0].start("ask; echo").await;
    let decision = servers[1].decision_of(&run).await;
    let asked = servers[1].get(&decision).await.expect(200)["request"]["questions"][0].clone();
    assert_eq!(asked["options"][1], json!({ "id": "option-2", "label": "Blue" }));

    for invalid in [
        color(json!({ "options": ["option-3"] })),
        color(json!({ "options": ["option-1", "option-2"] })),
        json!({ "answers": { "size": { "text": "L" } } }),
        json!({ "approve": true }),
    ] {
        servers[1].post(&decision, invalid).await.expect_problem(422, "invalid_answer");
    }
    let answer = |n: usize| color(json!({ "options": [format!("option-{}", n % 2 + 1)] }));
    let replies = join_all((0..8).map(|n| servers[n / 4].post(&decision, answer(n)))).await;

    let (won, lost): (Vec<_>, _) = replies.into_iter().partition(|reply| reply.status == 200);
    assert_eq!(won.len(), 1);
    lost.into_iter().for_each(|reply| _ = reply.expect_problem(409, "already_answered"));
    let settled = &won[0].body;
    assert_eq!([&settled["status"], &settled["answered_by"]], ["answered", "operator"]);
    servers[0].succeeded(&run).await;
    let chosen = &settled["answer"]["answers"]["color"]["options"];
    assert_eq!(&servers[0].echoed(&run).await["selectedOptionIds"], chosen);
    assert_eq!(servers[0].list("/v1/decisions", "decisions").await.len(), 0);
}

#[tokio::test]
async fn an_answer_that_comes_after_a_stop_is_a_conflict_and_makes_no_call() {
    let world = World::new().await;
    world.configure("tools.charge.approval = true");
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let run = owner.start("tool charge").await;
    let decision = other.decision_of(&run).await;

    other.stop(&run, json!({})).await;

    let late = other.post(&decision, json!({ "approve": true })).await;
    late.expect_problem(409, "decision_withdrawn");
    assert_eq!(other.get(&decision).await.expect(200)["status"], "withdrawn");
    assert_eq!(other.list("/v1/decisions", "decisions").await.len(), 0);
    other.reaches(&run, "stopped").await;
    assert_eq!(world.tools.calls().len(), 0);
}

/// One steer is stored while the owner lives, and another that it never hears of.
async fn steer_twice_around_a_kill(world: &World, script: &str) -> (Server, Run) {
    let (owner, other) = (world.serve().await, serve_aside(world).await);
    let run = owner.begin(script, json!({ "task": "steered" })).await;
    let (path, viewer) = (format!("/v1/runs/{run}/steer"), other.follow(&run));

    other.post(&path, json!({ "text": "Go left." })).await.expect(202);
    viewer.when("a steer", |seen| seen.named("steer").len() == 1).await;
    owner.freeze().await;
    other.post(&path, json!({ "text": "Go right." })).await.expect(202);
    owner.kill().await;
    world.balancer.add(other.address);
    viewer.when("another", |seen| seen.named("steer").len() == 2).await;
    world.workspace.touch("go");

    other.succeeded(&run).await;
    let seen = viewer.ended().await;
    assert_eq!((seen.named("steer").len(), seen.named("notice")), (2, vec![]));
    other.post(&path, json!({ "text": "Too late." })).await.expect_problem(409, "not_running");
    (other, run)
}

#[tokio::test]
async fn steers_reach_the_scripted_agent_once_and_in_order() {
    let world = World::new().await;
    let (server, run) = steer_twice_around_a_kill(&world, "steered; steered; gate go").await;
    assert_eq!(server.said(&run).await, ["Begun.", "Go left.", "Go right."]);
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn steers_reach_codex_once_and_in_order() {
    let Some(world) = World::with_paperclip().await else { return };
    // The call's result is a later command than the steers, so the turn cannot end before them.
    let (server, _) = steer_twice_around_a_kill(&world, "gate go; tool lookup").await;

    server.succeeded(&server.start_with("text Next.", json!({ "task": "steered" })).await).await;
    assert_eq!(world.model.turns().pop().unwrap().history[1..], ["Go left.", "Go right."]);
}
