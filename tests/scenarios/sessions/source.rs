//! Which earlier run a follow-up continues, and what it may not be mistaken for.

use super::task::*;
use crate::harness::*;

const WINDOW: usize = 32;

/// Admits runs behind a pause and stops them, so that none reaches a turn.
async fn untouched_runs(task: &Task<'_>, server: &Server, count: usize) {
    server.pause_agent(AGENT).await;
    for _ in 0..count {
        let turn = task.admit(server).await;
        server.stop(&turn.run, json!({})).await;
        turn.closed().await;
    }
    server.resume_agent(AGENT).await;
}

#[tokio::test]
async fn a_window_of_untouched_runs_proves_that_nothing_ran() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    untouched_runs(&task, &server, WINDOW).await;
    let (turn, _) = task.play(&server).await;
    assert_eq!(turn.follows(&server, &[]).await, "");
}

#[tokio::test]
async fn what_lies_beyond_the_window_is_unknown() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    untouched_runs(&task, &server, WINDOW + 1).await;
    let turn = task.admit(&server).await;
    let hold = turn.held(&server, "session_evidence_missing").await;
    assert!(hold["message"].as_str().unwrap().contains("32"), "{hold}");
    assert!(world.runners().is_empty());

    turn.resolve(&server, "fresh").await;
    turn.play(&server).await;
    task.play(&server).await.0.follows(&server, &[&turn]).await;
}

#[tokio::test]
async fn stopped_runs_do_not_push_a_conversation_out_of_the_window() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    untouched_runs(&task, &server, WINDOW + 1).await;
    task.play(&server).await.0.follows(&server, &[&first]).await;
}

#[tokio::test]
async fn progress_without_a_snapshot_is_a_barrier() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    let (second, cast) = task.play(&server).await;
    second.closed().await;
    let damage = format!("DELETE FROM snapshots WHERE run = '{}'", second.run);
    world.database.session().await.batch_execute(&damage).await.unwrap();
    assert_eq!(world.database.rows_of("snapshots", &first.run).await.len(), 1);

    // Neither asking again nor giving one run up lets the older snapshot be used.
    let (abandoned, third) = (task.admit(&server).await, task.admit(&server).await);
    for action in ["retry", "fail"] {
        let hold = abandoned.held(&server, "session_evidence_missing").await;
        assert!(hold["message"].as_str().unwrap().contains(&second.run.to_string()), "{hold}");
        abandoned.resolve(&server, action).await;
    }
    assert_eq!(server.reaches(&abandoned.run, "failed").await["error"]["code"], "abandoned");
    third.held(&server, "session_evidence_missing").await;
    assert!(world.runners().is_empty());

    third.resolve(&server, "fresh").await;
    expect_replaced(&cast, &third.play(&server).await);
    let context = third.follows(&server, &[]).await;
    assert!(context.contains(&first.prompt) && context.contains(&second.prompt), "{context}");
    task.play(&server).await.0.follows(&server, &[&third]).await;
}

#[tokio::test]
async fn only_the_newest_snapshot_is_loaded() {
    let world = World::new().await;
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    let (second, _) = task.play(&server).await;
    second.closed().await;
    let damage = format!("UPDATE snapshots SET body = '' WHERE run = '{}'", first.run);
    world.database.session().await.batch_execute(&damage).await.unwrap();

    world.database.reset_statements().await;
    task.play(&server).await.0.follows(&server, &[&first, &second]).await;
    let statements = world.database.statements().await;
    assert_eq!(statements.iter().filter(|sql| sql.contains("body FROM snapshots")).count(), 1);
}

#[tokio::test]
async fn the_envelope_is_in_no_public_view() {
    let world = World::new().await;
    Lifecycle::Warm.configure(&world);
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, _) = task.play(&server).await;
    let second = task.admit(&server).await;
    second.begins(&server).await;

    let mut paths = Vec::from(["/v1/runs", "/v1/admin/servers"].map(String::from));
    let mut private = Vec::new();
    for run in [&first.run, &second.run] {
        let views = ["", "/events?follow=false", "/transcript", "/calls", "/usage"];
        paths.extend(views.map(|view| format!("/v1/runs/{run}{view}")));
        let stored = world.database.rows_of("snapshots", run).await.remove(0);
        let text = stored["envelope"].as_str().unwrap();
        let envelope: Value = serde_json::from_str(text).unwrap();
        assert!(text.len() <= 4096 && envelope["run"] == run["id"], "{text}");
        private.extend(["schema", "snapshot_sha256"].map(|field| envelope[field].clone()));
    }
    private.push("envelope".into());
    for path in paths {
        let view = server.get(&path).await.expect(200).to_string();
        for text in &private {
            assert!(!view.contains(text.as_str().unwrap()), "{path} shows {text}: {view}");
        }
    }
}
