//! The report that a deploy script asks for.

use super::close_run;
use crate::cli::Shell;
use crate::cli::job::assert_contains;
use crate::harness::*;

/// The command's report, which must agree with its exit status.
async fn report(world: &World, flags: &[&str]) -> Value {
    let done = Shell(world).run(&[&["readiness", "--json"], flags].concat()).await;
    let report: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
    let verdicts = [(0, "ready"), (5, "blocked"), (6, "unknown")];
    assert!(verdicts.contains(&(done.code.unwrap(), report["verdict"].as_str().unwrap())));
    report
}

fn section(inspected: u32, recoverable: u32, reasons: Value) -> Value {
    json!({ "inspected": inspected, "recoverable": recoverable, "reasons": reasons })
}

#[tokio::test]
async fn healthy_work_is_ready_and_a_partial_look_is_unknown() {
    let world = World::new().await;
    world.configure("agents.warm = { scripted = true, lifecycle = 'warm' }");
    let server = world.serve().await;
    assert_eq!(report(&world, &[]).await["verdict"], "ready");
    for task in ["a", "b", "c"] {
        close_run(&world, &server, task, "say 1").await;
    }
    server.succeeded(&server.start_with("say 1", json!({ "agent": "warm" })).await).await;
    server.reaches(&server.start_with("ask", json!({ "task": "c" })).await, "waiting").await;
    server.start_with("say 1", json!({ "task": "c" })).await;
    world.tools.hold_replies();
    server.reaches(&server.start("tool charge").await, "running").await;
    world.tools.called(1).await;
    world.database.settled().await;

    let whole = server.get("/v1/admin/readiness").await.expect(200);
    let reads = world.database.work().await;
    assert!(reads.len() == 2 && reads.iter().all(|sql| !sql.contains("body")), "{reads:#?}");
    assert_eq!([&whole["verdict"], &whole["coverage"]], ["ready", "complete"]);
    assert_eq!(whole["active"], section(4, 4, json!({})));
    assert_eq!(whole["retained"], section(2, 2, json!({})));
    let obligations = json!({
        "warm_sessions": 1, "decisions": 1, "queued_runs": 1, "turns": 1, "tool_calls_in_flight": 1,
    });
    assert_eq!(whole["obligations"], obligations);

    let paged = report(&world, &["--page-size", "1"]).await;
    for field in ["version", "verdict", "coverage", "active", "retained", "obligations"] {
        assert_eq!(paged[field], whole[field], "{field}");
    }
    let page = server.get("/v1/admin/readiness?limit=3").await.expect(200);
    let cut_short = report(&world, &["--page-size", "1", "--max-pages", "5"]).await;
    for partial in [page, cut_short] {
        assert_eq!([&partial["verdict"], &partial["coverage"]], ["unknown", "partial"]);
    }
    server.get("/v1/admin/readiness?cursor=x").await.expect_problem(400, "invalid_cursor");
    let printed = Shell(&world).run(&["readiness"]).await.ok();
    assert_contains(&printed, &["ready", "4 of 4 recoverable", "decisions 1"]);
}

#[tokio::test]
async fn each_kind_of_bad_evidence_is_counted_apart() {
    let world = World::new().await;
    let server = world.serve().await;
    let lost = close_run(&world, &server, "lost", "say 1").await;
    let newer = close_run(&world, &server, "newer", "say 1").await;
    let [corrupt, incomplete] = [server.start("ask").await, server.start("ask").await];
    for run in [&corrupt, &incomplete] {
        server.reaches(run, "waiting").await;
    }
    world.database.settled().await;
    let database = world.database.session().await;
    let damage = async |sql: String| database.batch_execute(&sql).await.unwrap();

    // A deploy does nothing to a session that is lost already.
    damage(format!("DELETE FROM snapshots WHERE run = '{lost}'")).await;
    let found = report(&world, &[]).await;
    assert_eq!(found["retained"], section(2, 1, json!({ "session_evidence_missing": 1 })));
    assert_eq!(found["verdict"], "ready");

    let raise = "envelope = replace(envelope, 'recovery.v1', 'recovery.v2')";
    damage(format!("UPDATE snapshots SET {raise} WHERE run = '{newer}'")).await;
    let found = report(&world, &[]).await;
    assert_eq!(found["unsupported"], json!({ "retained": 1 }));
    assert_eq!(found["verdict"], "blocked");
    assert_eq!(report(&world, &["--active-only"]).await["verdict"], "ready");

    damage(format!("UPDATE heads SET state = state || 'x' WHERE run = '{corrupt}'")).await;
    damage(format!("DELETE FROM parts WHERE run = '{incomplete}' AND part > 0")).await;
    let found = report(&world, &["--active-only", "--page-size", "1"]).await;
    assert_eq!(found["active"], section(2, 0, json!({ "record_corrupt": 1, "record_missing": 1 })));
    assert_eq!(found["verdict"], "blocked");
}

#[tokio::test]
async fn a_runner_whose_grace_is_running_blocks_until_it_is_back() {
    let world = World::new().await;
    let server = world.serve().await;
    server.reaches(&server.start("gate end").await, "running").await;
    let look = async || server.get("/v1/admin/readiness").await.expect(200);

    world.balancer.remove(server.address);
    world.balancer.cut();
    until("the report to block", async || look().await["verdict"] == "blocked").await;
    assert_eq!(look().await["active"], section(1, 0, json!({ "runner_away": 1 })));

    world.balancer.add(server.address);
    until("the report to be ready", async || look().await["verdict"] == "ready").await;
}
