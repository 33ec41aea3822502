//! People act through one server just before the owner is killed. Recovery grants nothing.

use super::*;
use crate::on_both_runners;

on_both_runners!(the_owner_never_hears_of_them, the_owner_is_killed_as_it_hears_of_them);

async fn the_owner_never_hears_of_them(world: World) {
    five_controls_and_a_kill(world, true).await;
}

async fn the_owner_is_killed_as_it_hears_of_them(world: World) {
    five_controls_and_a_kill(world, false).await;
}

async fn five_controls_and_a_kill(world: World, frozen: bool) {
    world.configure(ENDLESS_LEASE);
    // Idempotent, since an owner that is awake may be killed in the middle of the approved call.
    world.configure("tools.upsert.approval = true");
    let owner = world.serve().await;
    let begin = async |company, script| owner.begin(script, json!({ "company": company })).await;
    // Codex fails if several at once are the first to use its home.
    let stopped = begin("stopped", "gate go; tool charge; gate never").await;
    let (approved, paused, watched, spender) = tokio::join!(
        begin("approved", "tool upsert"),
        begin("paused", "gate go; tool charge"),
        begin("revoked", "gate go; say 3"),
        begin("spent", "usage 90 10; tool lookup; gate go; tool charge; gate never"),
    );
    let other = world.serve().await;
    let decision = other.decision_of(&approved).await;
    other.run_when(&spender, "to report usage", |run| run["usage"]["input_tokens"] == 90).await;
    let (token_id, token) = other.issue_token("revoked", "read").await;
    let stream = other.with_token(&token).stream(&watched).await;
    world.database.settled().await;

    if frozen {
        owner.freeze().await;
    }
    let revocation = format!("/v1/admin/tokens/{token_id}");
    tokio::join!(
        other.stop(&stopped, json!({ "reason": "Wrong ticket" })),
        async { other.post(&decision, json!({ "approve": true })).await.expect(200) },
        async { other.post("/v1/admin/pauses", json!({ "company": "paused" })).await.expect(204) },
        async { other.delete(&revocation).await.expect(204) },
        other.set_budget("spent", json!({ "max_tokens": 100 })),
    );
    owner.kill().await;
    let revoked_stream = stream.await;
    world.workspace.touch("go");

    for (run, by) in [(&stopped, "operator"), (&spender, "budget")] {
        assert_eq!(other.reaches(run, "stopped").await["stop"]["by"], by);
        assert_eq!(other.times_it_was(run, "stopped").await, 1);
        assert_eq!(world.tools.effects_of(run).len(), 0);
    }
    let refused = Reply::of(other.admission("finish", json!({ "company": "spent" }))).await;
    refused.expect_problem(402, "budget_spent");
    assert_eq!(other.get("/v1/admin/companies/spent").await.expect(200)["spent"]["tokens"], 100);

    other.succeeded(&approved).await;
    let log = other.follow(&approved).ended().await;
    assert_eq!(["decision", "answer", "tool_result"].map(|name| log.named(name).len()), [1; 3]);
    assert_eq!(world.tools.effects_of(&approved).len(), 1);

    other.succeeded(&watched).await;
    assert!(!revoked_stream.contains("w0"));
    for server in [&other, &serve_aside(&world).await] {
        server.with_token(&token).get("/v1/runs").await.expect_problem(401, "unauthorized");
    }

    other.waits_on(&paused, "pause").await;
    world.database.settled().await;
    assert_eq!(world.tools.effects_of(&paused).len(), 0);
    other.delete("/v1/admin/pauses?company=paused").await.expect(204);
    other.succeeded(&paused).await;
    assert_eq!(world.tools.effects_of(&paused).len(), 1);
    world.runners_exited().await;
}

#[tokio::test]
async fn no_number_of_takeovers_undoes_a_stop() {
    let world = World::new().await;
    world.configure("stop_deadline = '1h'");
    let mut server = world.serve().await;
    let run = server.begin("hang", json!({})).await;
    let stop = server.stop(&run, json!({ "reason": "Runaway" })).await["stop"].clone();
    let deadline = server.waits_on(&run, "stop").await["waiting_on"]["deadline"].clone();

    for signal in [SIGKILL, SIGTERM, SIGKILL] {
        server.end(signal).await;
        server = world.serve().await;
        server.owns(&run).await;
        let now = server.waits_on(&run, "stop").await;
        assert_eq!((&now["status"], &now["stop"]), (&json!("stopping"), &stop));
        assert_eq!(now["waiting_on"]["deadline"], deadline, "a takeover gave it more time");
    }

    server.stop(&run, json!({ "force": true })).await;
    let stopped = server.reaches(&run, "stopped").await;
    world.runners_exited().await;
    server.kill().await;
    let last = world.serve().await;
    world.database.settled().await;
    let run = last.show(&run).await;
    assert_eq!(
        (&run["status"], &run["finished_at"]),
        (&stopped["status"], &stopped["finished_at"])
    );
    assert_eq!(last.times_it_was(&run, "running").await, 1);
    assert_eq!(world.runners(), []);
}

#[tokio::test]
async fn a_stop_outranks_a_turn_that_ended_before_any_owner_heard_of_either() {
    let world = World::new().await;
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let run = owner.begin("gate go; text Done.; touch ended", json!({})).await;
    owner.freeze().await;
    other.stop(&run, json!({})).await;
    world.workspace.touch("go");
    world.workspace.take("ended").await;

    owner.kill().await;
    world.balancer.add(other.address);

    assert_eq!(other.reaches(&run, "stopped").await["result"], Value::Null);
}
