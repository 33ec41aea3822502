//! A later server, with an empty disk, continues a task's conversation.

use std::time::Duration;

use jiff::Timestamp;

use super::task::*;
use crate::harness::*;
use crate::on_both_runners;

on_both_lifecycles!(
    a_third_server_takes_the_follow_up,
    each_of_many_turns_has_its_own_usage,
    a_turn_that_fails_or_is_stopped_is_continued_too,
    criteria_may_differ_from_turn_to_turn,
    a_reset_starts_a_conversation_with_no_history,
);
on_both_runners!(takeovers_do_not_restart_the_idle_timeout, a_dead_warm_process_is_replaced,);

async fn a_third_server_takes_the_follow_up(world: World, lifecycle: Lifecycle) {
    let (task, a) = (Task::new(&world), world.serve().await);
    let first = task.admit(&a).await;
    let cast = first.begins(&a).await;
    a.kill().await;

    let b = world.serve().await;
    b.owns(&first.run).await;
    assert_eq!(world.cast(&b, &first.run).await, cast);
    first.finish(&b).await;
    b.kill().await;

    let c = world.serve().await;
    let second = task.admit_with(&c, "history; ", json!({})).await;
    let successor = world.with_one_runner(second.play(&c)).await;
    lifecycle.expect_continued(&cast, &successor);
    assert_eq!(second.run["session"], first.run["session"]);
    assert_eq!(second.follows(&c, &[&first]).await, "");
    assert_eq!(c.said(&second.run).await[1], json!([first.prompt]).to_string());
    first.finish(&c).await;
    expect_spent(&c, &[&first, &second]).await;
}

/// The provider reports a running total, and repeats it when its session is resumed.
async fn each_of_many_turns_has_its_own_usage(world: World, lifecycle: Lifecycle) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, mut cast) = task.play(&server).await;
    let mut turns = vec![first];
    for _ in 0..5 {
        let (turn, next) = task.play(&server).await;
        lifecycle.expect_continued(&cast, &next);
        turn.follows(&server, &Vec::from_iter(&turns)).await;
        turns.push(turn);
        cast = next;
    }
    for turn in &turns {
        turn.finish(&server).await;
    }
    expect_spent(&server, &Vec::from_iter(&turns)).await;
}

async fn a_turn_that_fails_or_is_stopped_is_continued_too(world: World, _: Lifecycle) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    let failed = task.admit_with(&server, "fail No luck; ", json!({})).await;
    assert_eq!(server.reaches(&failed.run, "failed").await["error"]["code"], "turn_failed");

    let stopped = task.admit(&server).await;
    let second_cast = stopped.begins(&server).await;
    expect_resumed(&cast, &second_cast);
    server.stop(&stopped.run, json!({})).await;

    let (last, third_cast) = task.play(&server).await;
    expect_resumed(&second_cast, &third_cast);
    last.follows(&server, &[&first, &failed, &stopped]).await;
    expect_spent(&server, &[&first, &last]).await;
}

/// Paperclip's Runner restarts its agent for a new contract, in the middle of the handoff.
async fn criteria_may_differ_from_turn_to_turn(world: World, lifecycle: Lifecycle) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    let claim = json!({
        "reportedWorkDisposition": "done",
        "summary": "Judged",
        "completionClaim": {
            "contractRevision": "1",
            "objectiveSatisfied": true,
            "criteria": [{ "criterionId": "works", "status": "satisfied", "evidenceRefs": [] }],
            "remainingWork": [],
        },
    });
    let fields = json!({ "criteria": [{ "id": "works", "description": "It works" }] });
    let steps = format!("gate judge; tool paperclip_finish {claim}; ");
    let judged = task.admit_with(&server, &steps, fields).await;
    let second_cast = judged.begins(&server).await;
    world.workspace.touch("judge");
    judged.open_gate();
    assert_eq!(server.succeeded(&judged.run).await["result"]["summary"], "Judged");
    assert!(judged.follows(&server, &[&first]).await.contains("It works"));

    let (last, third_cast) = task.play(&server).await;
    assert_eq!(last.follows(&server, &[&first, &judged]).await, "");
    for later in [second_cast, third_cast] {
        assert_eq!(later.provider_session, cast.provider_session);
        assert_eq!(later.runner == cast.runner, lifecycle == Lifecycle::Warm);
        assert!(later.agent != cast.agent || world.runner == Runner::BuiltIn);
    }
    expect_spent(&server, &[&first, &judged, &last]).await;
}

async fn a_reset_starts_a_conversation_with_no_history(world: World, lifecycle: Lifecycle) {
    let (task, owner) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&owner).await;
    let other = world.serve().await;
    task.reset(&other).await;
    cast.runner.exited().await;

    let (second, new_cast) = task.play(&other).await;
    expect_replaced(&cast, &new_cast);
    assert_ne!(second.run["session"], first.run["session"]);
    assert_eq!(second.follows(&other, &[]).await, "");
    first.finish(&other).await;

    let (third, same_cast) = task.play(&other).await;
    lifecycle.expect_continued(&new_cast, &same_cast);
    third.follows(&other, &[&second]).await;
    let unknown = other.post("/v1/tasks/reset", json!({ "task": "no such task" })).await;
    unknown.expect_problem(404, "not_found");
}

/// No server lives as long as the timeout, so one that began it again would never see it end.
async fn takeovers_do_not_restart_the_idle_timeout(world: World) {
    world.configure("agents.agent = { lifecycle = 'warm', idle_timeout = '8s' }");
    let (task, mut server) = (Task::new(&world), world.serve().await);
    let first = task.admit(&server).await;
    let cast = first.begins(&server).await;
    let earliest = Timestamp::now() + Duration::from_secs(8);
    first.finish(&server).await;

    for takeovers in 0.. {
        assert!(takeovers < 30, "the Runner has outlived its idle timeout");
        server.kill().await;
        server = world.serve().await;
        let _ = tokio::time::timeout(Duration::from_secs(2), cast.runner.exited()).await;
        if !cast.runner.is_alive() {
            break;
        }
    }
    assert!(Timestamp::now() >= earliest, "the Runner went before its idle timeout");
    first.closed().await;
    assert!(server.show(&first.run).await["generation"].as_u64().unwrap() > 1);

    let (second, resumed) = task.play(&server).await;
    expect_resumed(&cast, &resumed);
    second.follows(&server, &[&first]).await;
}

async fn a_dead_warm_process_is_replaced(world: World) {
    Lifecycle::Warm.configure(&world);
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    cast.runner.signal(SIGKILL);
    let (second, second_cast) = task.play(&server).await;
    expect_resumed(&cast, &second_cast);

    second_cast.agent.signal(SIGKILL);
    let (third, third_cast) = task.play(&server).await;
    assert_eq!(third_cast.provider_session, cast.provider_session);
    assert_eq!(world.runners(), [third_cast.runner]);
    third.follows(&server, &[&first, &second]).await;
}
