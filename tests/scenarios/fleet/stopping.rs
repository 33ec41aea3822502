//! The stages of a Stop, with Runners that will not or cannot hear it.

use super::*;
use crate::harness::daemons::serve_elsewhere;
use crate::on_both_runners;

on_both_runners!(force_ends_a_run_whose_runner_is_out_of_reach_and_refuses_it_when_it_returns);

#[tokio::test]
async fn each_stage_of_a_stop_ends_a_run_that_the_one_before_did_not() {
    let world = World::new().await;
    world.configure("stop_deadline = '5s'");
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let (token_id, token) = other.issue_token("default", "write").await;
    let runs = [
        owner.begin("gate never", json!({})).await,
        owner.begin("hang", json!({})).await,
        owner.begin("hang", json!({})).await,
    ];
    world.cast(&owner, &runs[2]).await.runner.signal(Signal::SIGSTOP);

    // Asked in the reverse of the order in which they must end.
    for run in runs.iter().rev() {
        other.with_token(&token).stop(run, json!({ "reason": "Wrong ticket" })).await;
    }
    let requested = other.stop(&runs[2], json!({ "reason": "A second opinion" })).await;
    assert_eq!(
        (&requested["status"], &requested["finished_at"]),
        (&json!("stopping"), &json!(null))
    );

    let mut last_end = Timestamp::MIN;
    for (deadlines, run) in (0..).zip(&runs) {
        let run = other.reaches(run, "stopped").await;
        assert_eq!(run["stop"]["by"], format!("token:{token_id}"));
        assert_eq!(run["stop"]["reason"], "Wrong ticket");
        let end = time(&run["finished_at"]);
        assert!(end.duration_since(time(&run["stop"]["requested_at"])).as_secs() >= 5 * deadlines);
        assert!(end > std::mem::replace(&mut last_end, end));
    }
    world.runners_exited().await;
}

#[tokio::test]
async fn a_call_that_is_under_way_at_a_stop_keeps_its_receipt_and_none_follows() {
    let world = World::new().await;
    let server = world.serve().await;
    world.tools.hold_replies();
    let run = server.start("tool charge; tool charge").await;
    world.tools.called(1).await;

    server.stop(&run, json!({ "force": true })).await;
    server.reaches(&run, "stopped").await;
    world.runners_exited().await;
    world.tools.release();

    until("the receipt", async || server.attempts(&run).await[0]["state"] == "done").await;
    assert_eq!(world.tools.calls().len(), 1);
}

async fn force_ends_a_run_whose_runner_is_out_of_reach_and_refuses_it_when_it_returns(
    world: World,
) {
    world.configure("stop_deadline = '1s'");
    let Some(elsewhere) = serve_elsewhere(&world).await else { return };
    let first = world.serve().await;
    let run = first.begin("gate go; touch calling; tool charge; gate never", json!({})).await;
    let cast = world.cast(&first, &run).await;
    first.end(SIGTERM).await;
    elsewhere.owns(&run).await;
    elsewhere.waits_on(&run, "runner").await;

    // No deadline makes "stopped" true of a Runner that has neither been told nor ended.
    elsewhere.stop(&run, json!({})).await;
    world.database.settled().await;
    let waiting = elsewhere.waits_on(&run, "runner").await;
    assert_eq!(waiting["status"], "stopping");
    assert!(waiting["waiting_on"]["remedy"].as_str().unwrap().contains("--force"));

    elsewhere.stop(&run, json!({ "force": true })).await;
    let stopped = elsewhere.reaches(&run, "stopped").await;
    let transcript = elsewhere.transcript(&run).await;
    world.workspace.touch("go");
    world.workspace.take("calling").await;
    assert!(cast.runner.is_alive());

    world.balancer.add(elsewhere.address);

    cast.runner.exited().await;
    cast.agent.exited().await;
    world.database.closed(&run).await;
    assert_eq!(elsewhere.show(&run).await["finished_at"], stopped["finished_at"]);
    assert_eq!(elsewhere.transcript(&run).await, transcript);
    assert_eq!(world.tools.calls().len(), 0);
}

#[tokio::test]
async fn a_filter_stops_the_runs_that_match_on_every_server_and_no_others() {
    let world = World::new().await;
    world.configure("agents.other.scripted = true");
    let servers = [world.serve().await, world.serve().await];
    let mut runs = Vec::new();
    for (server, (script, fields)) in servers.iter().cycle().zip([
        ("hang", json!({ "company": "acme", "agent": "other" })),
        ("hang", json!({ "company": "acme", "task": "one" })),
        ("ask", json!({ "company": "globex", "agent": "other" })),
        ("hang", json!({ "company": "acme" })),
        ("hang", json!({ "company": "acme" })),
        ("hang", json!({ "company": "globex", "task": "one" })),
    ]) {
        runs.push(server.begin(script, fields).await);
    }
    let operator = world.api();
    operator.decision_of(&runs[2]).await;
    let acme = operator.as_company("acme", "write").await;
    operator.post("/v1/runs/stop", json!({})).await.expect_problem(400, "invalid_request");

    let mut runs = &runs[..];
    for (api, mut filter, count) in [
        (&operator, json!({ "company": "acme", "agent": "other" }), 1),
        (&acme, json!({ "task": "one" }), 1),
        (&operator, json!({ "status": "waiting" }), 1),
        (&acme, json!({ "all": true }), 2),
        (&operator, json!({ "all": true }), 1),
    ] {
        filter["force"] = true.into();
        assert_eq!(api.post("/v1/runs/stop", filter).await.expect(202)["requested"], count);
        for run in runs.split_off(..count).unwrap() {
            operator.reaches(run, "stopped").await;
        }
        for run in runs {
            assert_eq!(operator.show(run).await["stop"], Value::Null);
        }
    }
    world.runners_exited().await;
}
