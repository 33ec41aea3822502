//! Pruning takes what nothing can need, and only that.

use std::path::PathBuf;

use futures::future::join_all;

use super::close_run;
use crate::cli::Shell;
use crate::harness::*;

fn home(world: &World, run: &Run) -> PathBuf {
    world.directory("runners/sessions").join(run["session"].as_str().unwrap()).join("home")
}

async fn has_snapshot(world: &World, run: &Run) -> bool {
    !world.database.rows_of("snapshots", run).await.is_empty()
}

async fn reset(api: &Api, task: &str) {
    api.post("/v1/tasks/reset", json!({ "task": task })).await.expect(204);
}

/// Prunes with no minimum age, after a dry run that must change nothing and count the same.
async fn prune(world: &World, flags: &[&str]) -> Value {
    let command = [&["prune", "--json", "--older-than", "0s"], flags].concat();
    world.database.settled().await;
    let everything = async || {
        let rows = "SELECT (SELECT count(*) FROM runs) r, (SELECT count(*) FROM snapshots) s,
                        (SELECT count(*) FROM controls) c, (SELECT count(session) FROM tasks) t";
        (world.database.rows(rows).await, world::files(&world.directory("runners")))
    };
    let before = everything().await;
    let foreseen = Shell(world).run(&[&command[..], &["--dry-run"]].concat()).await.json();
    assert_eq!(everything().await, before);
    let mut pruned = Shell(world).run(&command).await.json();
    assert_eq!(pruned, foreseen);
    let counts = pruned.as_object_mut().unwrap();
    counts.retain(|name, count| name != "examined" && count.as_u64().is_some_and(|it| it > 0));
    pruned
}

#[tokio::test]
async fn what_nothing_can_continue_goes_and_the_rest_stays() {
    let world = World::new().await;
    world.configure("agents.warm = { scripted = true, lifecycle = 'warm' }");
    let server = world.serve().await;
    let older = close_run(&world, &server, "chat", "say 1").await;
    let newest = close_run(&world, &server, "chat", "say 2").await;
    let steered = server.start_with("steered; usage 5 1; touch made", json!({ "task": "over" }));
    let steered = server.reaches(&steered.await, "running").await;
    server.steer(&steered, "Left").await;
    let steered = server.succeeded(&steered).await;
    world.runners_exited().await;
    let warm = server.start_with("say 1", json!({ "agent": "warm" })).await;
    let live = server.start_with("gate end; say 1", json!({ "task": "live" })).await;
    let (warm, live) = (server.succeeded(&warm).await, server.reaches(&live, "running").await);
    reset(&server, "over").await;
    reset(&server, "live").await;
    let transcript = server.transcript(&steered).await;

    let young = Shell(&world).run(&["prune", "--json"]).await.json();
    assert_eq!([&young["examined"], &young["snapshots"], &young["directories"]], [5, 0, 0]);
    assert_eq!(
        prune(&world, &[]).await,
        json!({ "snapshots": 2, "controls": 1, "directories": 1 })
    );

    assert!(!has_snapshot(&world, &older).await && !home(&world, &steered).exists());
    for kept in [&newest, &warm, &live] {
        assert!(has_snapshot(&world, kept).await && home(&world, kept).exists());
    }
    assert!(world.workspace.has("made"));
    assert_eq!(server.transcript(&steered).await, transcript);
    assert_eq!(server.show(&steered).await["result"], steered["result"]);
    assert_eq!(server.usage_receipts(&steered).await.len(), 1);
    let follow_up = close_run(&world, &server, "chat", "history").await;
    assert_eq!(server.said(&follow_up).await, [r#"["say 1","say 2"]"#]);
    world.workspace.touch("end");
    server.succeeded(&live).await;
}

#[tokio::test]
async fn runs_go_only_on_request_and_never_from_a_history_or_a_total() {
    let world = World::new().await;
    world.configure("agents.other.scripted = true");
    let server = world.serve().await;
    let forgotten = close_run(&world, &server, "chat", "tool charge; usage 30 4 0.5; say 1").await;
    reset(&server, "chat").await;
    let remembered = close_run(&world, &server, "chat", "text Remember me; usage 7 1").await;
    let moved = server.start_with("say 1", json!({ "task": "chat", "agent": "other" })).await;
    world.database.closed(&moved).await;
    let totals = async || server.get("/v1/admin/companies/default").await.expect(200);
    let spent = totals().await;
    assert_eq!(spent["spent"]["tokens"], 42);

    let pruned = prune(&world, &["--delete-runs"]).await;
    assert_eq!(pruned, json!({ "snapshots": 2, "directories": 2, "runs": 1 }));
    server.get(&format!("/v1/runs/{forgotten}")).await.expect_problem(404, "not_found");
    assert!(!world.database.dump().await.contains(&forgotten.to_string()));
    assert_eq!(totals().await, spent);
    let next = close_run(&world, &server, "chat", "context").await;
    assert!(server.said(&next).await[0].contains("agent: Remember me"));

    let pruned = prune(&world, &["--reset-idle", "--delete-runs"]).await;
    assert_eq!(pruned, json!({ "tasks_reset": 1, "snapshots": 2, "directories": 2, "runs": 3 }));
    server.get(&format!("/v1/runs/{remembered}")).await.expect_problem(404, "not_found");
    assert_eq!(totals().await["spent"]["tokens"], 42);
    let afresh = close_run(&world, &server, "chat", "history").await;
    assert_eq!(server.said(&afresh).await, ["[]"]);
}

#[tokio::test]
async fn each_start_up_prunes_a_bounded_stretch_and_the_next_goes_on() {
    let world = World::new().await;
    world.configure("agents.paused.scripted = true");
    let server = world.serve().await;
    let early = close_run(&world, &server, "early", "say 1").await;
    server.pause_agent("paused").await;
    let admit = async |_| {
        for _ in 0..100 {
            server.start_with("say 1", json!({ "agent": "paused" })).await;
        }
    };
    join_all((0..10).map(admit)).await;
    server.post("/v1/runs/stop", json!({ "all": true })).await.expect(202);
    let late = close_run(&world, &server, "late", "say 1").await;
    reset(&server, "early").await;
    reset(&server, "late").await;
    server.end(SIGTERM).await;

    world.configure("retention = '0s'");
    for (expected, end) in [([false, true], "false"), ([false, false], "true")] {
        let server = world.serve().await;
        let over = format!("the start-up prune is over reached_end={end}");
        until("the pass to end", async || server.log().contains(&over)).await;
        assert_eq!(
            [has_snapshot(&world, &early).await, has_snapshot(&world, &late).await],
            expected
        );
        assert_eq!([home(&world, &early).exists(), home(&world, &late).exists()], expected);
        server.end(SIGTERM).await;
    }
}

#[tokio::test]
async fn a_thousand_prunes_race_a_follow_up_and_never_take_its_source() {
    const TASKS: usize = 8;
    const FOLLOW_UPS: usize = 125;
    let world = World::new().await;
    world.configure("agents.warm = { scripted = true, lifecycle = 'warm' }");
    let (server, pruner) = (world.serve().await, world.serve().await);
    world.balancer.remove(pruner.address);

    let race = async |task: usize| {
        let fields = json!({ "task": task.to_string(), "agent": ([AGENT, "warm"][task % 2]) });
        let first = server.succeeded(&server.start_with("say 1", fields.clone()).await).await;
        let (mut runs, mut pruned) = (vec![first.to_string()], 0);
        for _ in 0..FOLLOW_UPS {
            // The page begins a few of the task's runs back, so it always covers the source.
            let cursor = runs.len().checked_sub(4).map(|index| &runs[index]);
            let page = json!({ "older_than": "0s", "delete_runs": true, "cursor": cursor });
            let prune = async {
                tokio::time::sleep(std::time::Duration::from_millis(rand::random_range(0..40)))
                    .await;
                pruner.post("/v1/admin/prune", page).await.expect(200)
            };
            let (run, page) = tokio::join!(server.start_with("history", fields.clone()), prune);
            let run = server.succeeded(&run).await;
            assert_eq!(run["runner"]["provider_session"], first["runner"]["provider_session"]);
            let heard: Vec<String> = serde_json::from_str(&server.said(&run).await[0]).unwrap();
            assert_eq!(heard.len(), runs.len());
            assert_eq!([&page["runs"], &page["directories"]], [0, 0]);
            pruned += page["snapshots"].as_u64().unwrap();
            runs.push(run.to_string());
        }
        pruned
    };
    let pruned: u64 = join_all((0..TASKS).map(race)).await.into_iter().sum();

    let left = world.database.rows("SELECT run FROM snapshots").await.len();
    assert!(pruned > 500 && left < 500, "{pruned} snapshots were pruned, and {left} are left");
}
