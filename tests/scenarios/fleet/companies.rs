//! Company tokens and pauses.

use super::*;

const READS: [&str; 5] = ["", "/events?follow=false", "/transcript", "/calls", "/usage"];

/// A run of `acme` that waits for an approval, and every request that reads or changes it.
async fn a_run_and_its_routes(server: &Api) -> (Run, Vec<String>, Vec<(String, Value)>) {
    let run = server.start_with("tool charge", json!({ "company": "acme", "task": "books" })).await;
    let (decision, at) = (server.decision_of(&run).await, |rest| format!("/v1/runs/{run}{rest}"));
    let reads = READS.map(at).into_iter().chain([decision.clone()]).collect();
    let writes = vec![
        (at("/stop"), json!({ "force": true })),
        (at("/steer"), json!({ "text": "Pay me." })),
        (at("/resolve"), json!({ "action": "fail" })),
        (decision, json!({ "approve": true })),
        ("/v1/tasks/reset".into(), json!({ "task": "books" })),
    ];
    (server.show(&run).await, reads, writes)
}

#[tokio::test]
async fn another_companys_run_is_a_404_on_every_route_before_and_after_a_takeover() {
    let world = World::new().await;
    world.configure("tools.charge.approval = true");
    let mut server = world.serve().await;
    let (run, reads, writes) = a_run_and_its_routes(&server).await;
    let (_, token) = server.issue_token("globex", "write").await;

    for _ in 0..2 {
        let globex = server.with_token(&token);
        let nobodys = globex.get(&format!("/v1/runs/{}", uuid::Uuid::now_v7())).await;
        assert_eq!(globex.get(&reads[0]).await.body, nobodys.body);
        for path in &reads {
            globex.get(path).await.expect_problem(404, "not_found");
        }
        for (path, body) in &writes {
            globex.post(path, body.clone()).await.expect_problem(404, "not_found");
        }
        assert_eq!(globex.list("/v1/runs?task=books", "runs").await.len(), 0);
        assert_eq!(globex.list(&format!("/v1/decisions?run={run}"), "decisions").await.len(), 0);
        for path in ["/v1/runs?company=acme", "/v1/decisions?company=acme"] {
            globex.get(path).await.expect_problem(403, "forbidden");
        }
        let as_acme = json!({ "company": "acme" });
        globex.post("/v1/runs/stop", as_acme.clone()).await.expect_problem(403, "forbidden");
        Reply::of(globex.admission("finish", as_acme)).await.expect_problem(403, "forbidden");

        server.kill().await;
        server = world.serve().await;
    }

    // A task's name means nothing outside its company.
    let namesake =
        server.with_token(&token).start_with("history", json!({ "task": "books" })).await;
    assert_eq!(server.succeeded(&namesake).await["company"], "globex");
    assert_eq!(server.echoed(&namesake).await, json!([]));
    assert_eq!(server.decision_of(&run).await, writes[3].0);
    assert_eq!(world.tools.calls().len(), 0);
}

#[tokio::test]
async fn a_read_only_token_only_reads_and_no_company_token_administers() {
    let world = World::new().await;
    world.configure("tools.charge.approval = true");
    let server = world.serve().await;
    let (run, reads, writes) = a_run_and_its_routes(&server).await;
    let (_, read_token) = server.issue_token("acme", "read").await;
    let (id, write_token) = server.issue_token("acme", "write").await;
    let (reader, writer) = (server.with_token(&read_token), server.with_token(&write_token));

    for path in &reads {
        reader.get(path).await.expect(200);
    }
    for (path, body) in &writes {
        reader.post(path, body.clone()).await.expect_problem(403, "forbidden");
    }
    reader.post("/v1/runs/stop", json!({ "all": true })).await.expect_problem(403, "forbidden");
    Reply::of(reader.admission("finish", json!({}))).await.expect_problem(403, "forbidden");
    for (method, route) in [
        (Method::GET, "tokens"),
        (Method::POST, "tokens"),
        (Method::DELETE, &format!("tokens/{id}")),
        (Method::GET, "pauses"),
        (Method::POST, "pauses"),
        (Method::DELETE, "pauses"),
        (Method::GET, "companies/acme"),
        (Method::PUT, "companies/acme/budget"),
        (Method::GET, "servers"),
        (Method::POST, "drain"),
        (Method::DELETE, "drain"),
    ] {
        let request = writer.request(method, &format!("/v1/admin/{route}")).json(&json!({}));
        Reply::of(request).await.expect_problem(403, "forbidden");
    }
    assert_eq!(server.show(&run).await, run);

    let (decision, approval) = &writes[3];
    let answered = writer.post(decision, approval.clone()).await.expect(200);
    assert_eq!(answered["answered_by"], format!("token:{id}"));
    reader.succeeded(&run).await;
    let listed = server.get("/v1/admin/tokens").await.expect(200).to_string();
    let everywhere = [listed, world.database.dump().await, server.log()].concat();
    for token in [read_token, write_token] {
        assert!(!everywhere.contains(&token) && !everywhere.contains(&const_hex::encode(token)));
    }
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_on_every_server_and_no_others() {
    let world = World::new().await;
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let run = owner.begin("gate go; say 3", json!({ "company": "acme" })).await;
    let (id, leaked) = owner.issue_token("acme", "write").await;
    let (_, kept) = owner.issue_token("acme", "read").await;
    let mut streams = Vec::new();
    for server in [&owner, &other] {
        streams.push((server, server.with_token(&leaked).stream(&run).await));
    }
    let unaffected = other.with_token(&kept).stream(&run).await;

    other.revoke_token(&id).await;

    for (server, stream) in streams {
        stream.await;
        let again = server.with_token(&leaked).get(&format!("/v1/runs/{run}/events")).await;
        again.expect_problem(401, "unauthorized");
    }
    world.workspace.touch("go");
    assert!(unaffected.await.contains("w2"));
    let tokens = owner.list("/v1/admin/tokens?company=acme", "tokens").await;
    assert!(tokens.iter().all(|token| token["revoked_at"].is_string() == (token["id"] == id)));
}

#[tokio::test]
async fn a_pause_holds_back_only_what_it_names_until_it_is_lifted() {
    let world = World::new().await;
    world.configure("agents.other.scripted = true");
    let (owner, other) = (world.serve().await, serve_aside(&world).await);
    let start = async |company, agent| {
        owner.start_with("finish", json!({ "company": company, "agent": agent })).await
    };

    for (pause, query, paused, free) in [
        (json!({ "company": "acme" }), "company=acme", ("acme", "other"), ("globex", AGENT)),
        (json!({ "agent": AGENT }), "agent=agent", ("globex", AGENT), ("acme", "other")),
        (
            json!({ "company": "acme", "agent": "other" }),
            "company=acme&agent=other",
            ("acme", "other"),
            ("acme", AGENT),
        ),
    ] {
        other.post("/v1/admin/pauses", pause).await.expect(204);
        assert_eq!(owner.list("/v1/admin/pauses", "pauses").await.len(), 1);
        let run = start(paused.0, paused.1).await;
        other.succeeded(&start(free.0, free.1).await).await;
        let run = other.waits_on(&run, "pause").await;
        assert_eq!((&run["status"], &run["runner"]), (&json!("queued"), &Value::Null));

        other.delete(&format!("/v1/admin/pauses?{query}")).await.expect(204);
        other.succeeded(&run).await;
    }
}

#[tokio::test]
async fn a_read_that_died_with_its_server_is_not_made_again_under_a_pause() {
    let world = World::new().await;
    let (owner, peer) = (world.serve().await, serve_aside(&world).await);
    world.tools.hold_replies();
    let run = owner.start("tool lookup").await;
    world.tools.called(1).await;
    peer.pause_agent(AGENT).await;

    owner.kill().await;
    world.tools.release();
    world.balancer.add(peer.address);

    peer.owns(&run).await;
    world.database.settled().await;
    peer.waits_on(&run, "pause").await;
    assert_eq!(world.tools.calls().len(), 1);
    peer.resume_agent(AGENT).await;
    peer.succeeded(&run).await;
    assert_eq!(world.tools.calls().len(), 2);
}
