//! Starting, listing and following runs, and the API's answers to bad requests.

use futures::future::join_all;
use reqwest::Method;
use uuid::Uuid;

use crate::harness::api::Reply;
use crate::harness::*;

#[tokio::test]
async fn one_idempotency_key_starts_one_run() {
    let world = World::new().await;
    let (first, _second) = (world.serve().await, world.serve().await);
    let api = world.api();
    let admit = |script, fields| {
        Reply::of(api.admission(script, fields).header("Idempotency-Key", "order-12"))
    };

    let mut replies = join_all((0..8).map(|_| admit("tool charge", json!({})))).await;
    replies.sort_by_key(|reply| reply.status);
    let run = Run(replies.pop().unwrap().expect(201));
    for reply in replies {
        assert_eq!(reply.expect(200)["id"], run["id"]);
    }
    api.succeeded(&run).await;
    first.kill().await;

    assert_eq!(admit("tool charge", json!({})).await.expect(200)["id"], run["id"]);
    admit("say 1", json!({})).await.expect_problem(409, "idempotency_conflict");
    assert_eq!(api.list("/v1/runs", "runs").await.len(), 1);
    assert_eq!(world.tools.calls().len(), 1);
    // Each company has its own keys.
    admit("say 1", json!({ "company": "acme" })).await.expect(201);
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_filter_and_page() {
    let world = World::new().await;
    let server = world.serve().await;
    let done = server.start_with("finish", json!({ "task": "a" })).await;
    server.succeeded(&done).await;
    let active = server.start_with("hang", json!({ "task": "b", "company": "acme" })).await;
    let queued = server.start_with("hang", json!({ "task": "b", "company": "acme" })).await;
    let ids = async |query: &str| {
        let runs = server.list(&format!("/v1/runs?{query}"), "runs").await;
        Vec::from_iter(runs.into_iter().map(|run| Run(run).to_string()))
    };
    let [done, active, queued] = [done, active, queued].map(|run| run.to_string());

    assert_eq!(ids("").await, [&*queued, &active, &done]);
    assert_eq!(ids("status=unfinished").await, [&*queued, &active]);
    assert_eq!(ids("company=acme").await, [&*queued, &active]);
    assert_eq!(ids("status=succeeded").await, [&*done]);
    assert_eq!(ids("task=a").await, [&*done]);
    assert_eq!(ids("agent=other").await, [""; 0]);
    let page = server.get("/v1/runs?limit=2").await.expect(200);
    let cursor = page["next_cursor"].as_str().unwrap();
    assert_eq!(ids(&format!("limit=2&cursor={cursor}")).await, [done]);
}

#[tokio::test]
async fn awkward_text_comes_back_as_it_was() {
    let world = World::new().await;
    let server = world.serve().await;
    let text = "nul \0, '); DROP TABLE runs; --\r\n\ndata: 𝄞 é <b>\u{2028}";
    let script = format!("text {}", json!(text));
    let fields = json!({ "task": "../it's a task", "metadata": { "text": text } });
    let run = server.start_with(&script, fields).await;

    assert_eq!(server.follow(&run).ended().await.text, text);
    let run = server.succeeded(&run).await;
    assert_eq!((&run["task"], &run["metadata"]["text"]), (&json!("../it's a task"), &json!(text)));
    assert_eq!(server.transcript(&run).await[0]["text"], script);
    assert_eq!(server.said(&run).await, [text]);
}

#[tokio::test]
async fn only_probes_need_no_token() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("gate end").await;
    for api in [server.with_token(""), server.with_token("wrong")] {
        api.get("/healthz").await.expect(200);
        api.get("/readyz").await.expect(200);
        for route in ["", "/events", "/transcript", "/calls", "/usage"] {
            api.get(&format!("/v1/runs/{run}{route}")).await.expect_problem(401, "unauthorized");
        }
        api.get("/v1/runs").await.expect_problem(401, "unauthorized");
        Reply::of(api.admission("say 1", json!({}))).await.expect_problem(401, "unauthorized");
        let stop = api.post(&format!("/v1/runs/{run}/stop"), json!({})).await;
        stop.expect_problem(401, "unauthorized");
    }
    world.workspace.touch("end");
    server.succeeded(&run).await;
    assert_eq!(server.list("/v1/runs", "runs").await.len(), 1);
}

#[tokio::test]
async fn a_bad_run_is_refused_with_its_cause() {
    let world = World::new().await;
    let server = world.serve().await;
    let cases = [
        (json!({ "agent": "nobody" }), 422, "unknown_agent", "nobody"),
        (json!({ "command": ["sh"] }), 400, "invalid_request", "command"),
        (json!({ "prompt": 7 }), 400, "invalid_request", "prompt"),
        (json!({ "task": "" }), 400, "invalid_request", "task"),
        (json!({ "task": "a\0b" }), 400, "invalid_request", "task"),
        (json!({ "company": "c".repeat(201) }), 400, "invalid_request", "company"),
        (json!({ "criteria": vec!["x"; 33] }), 400, "invalid_request", "criteria"),
        (json!({ "prompt": "p".repeat(401 << 10) }), 413, "too_large", "prompt"),
        (json!({ "metadata": "m".repeat(17 << 10) }), 413, "too_large", "metadata"),
    ];
    for (fields, status, code, cause) in cases {
        let reply = Reply::of(server.admission("say 1", fields)).await;
        let detail = reply.expect_problem(status, code);
        assert!(detail.contains(cause), "{detail:?} does not name {cause}");
    }
    let request = server.request(Method::POST, "/v1/runs");
    let not_json = request.header("Content-Type", "application/json").body("{\"agent\":");
    Reply::of(not_json).await.expect_problem(400, "invalid_request");
    assert!(!world.database.exists("SELECT FROM runs").await);
}

#[tokio::test]
async fn other_bad_requests_are_problems_too() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.succeeded(&server.start("finish").await).await;

    for id in [Uuid::new_v4().to_string(), "not-an-id".into()] {
        for route in ["", "/events", "/transcript", "/calls", "/usage"] {
            server.get(&format!("/v1/runs/{id}{route}")).await.expect_problem(404, "not_found");
        }
        let stop = server.post(&format!("/v1/runs/{id}/stop"), json!({})).await;
        stop.expect_problem(404, "not_found");
    }
    server.get("/v1/nothing").await.expect_problem(404, "not_found");
    server.get("/v1/runs?status=sleepy").await.expect_problem(400, "invalid_request");
    server.get("/v1/runs?cursor=nonsense").await.expect_problem(400, "invalid_cursor");
    let events = server.get(&format!("/v1/runs/{run}/events?after=nonsense")).await;
    events.expect_problem(400, "invalid_cursor");
    let steer = server.post(&format!("/v1/runs/{run}/steer"), json!({ "text": "Left." })).await;
    steer.expect_problem(409, "not_running");
    let resolve =
        server.post(&format!("/v1/runs/{run}/resolve"), json!({ "action": "retry" })).await;
    resolve.expect_problem(409, "not_held");
}

#[tokio::test]
async fn every_mix_of_filters_pages_through_exactly_its_runs() {
    let world = World::new().await;
    world.configure("agents.other.scripted = true");
    let server = world.serve().await;
    for (company, agent, script, status) in [
        ("a", AGENT, "finish", "succeeded"),
        ("ab", AGENT, "fail", "failed"),
        ("a", "other", "fail", "failed"),
        ("a", AGENT, "finish", "succeeded"),
        ("ab", "other", "finish", "succeeded"),
        ("a", AGENT, "hang", "running"),
    ] {
        let fields = json!({ "company": company, "agent": agent, "task": script });
        server.reaches(&server.start_with(script, fields).await, status).await;
    }
    let all = server.list("/v1/runs", "runs").await;
    let mut mixes = vec![Vec::new()];
    for (field, values) in [
        ("company", &["a"][..]),
        ("agent", &[AGENT]),
        ("task", &["finish", "fail"]),
        ("status", &["succeeded", "failed", "running"]),
    ] {
        for mix in mixes.clone() {
            mixes.extend(values.iter().map(|value| [&mix[..], &[(field, *value)]].concat()));
        }
    }
    for mix in mixes {
        let query: String = mix.iter().map(|(field, value)| format!("&{field}={value}")).collect();
        let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = server.get(&format!("/v1/runs?limit=1{query}{from}")).await.expect(200);
            listed.extend(page["runs"].as_array().unwrap().iter().map(|run| run["id"].clone()));
            cursor = page["next_cursor"].as_str().map(|next| format!("&cursor={next}"));
        }
        let matching =
            all.iter().filter(|run| mix.iter().all(|(field, value)| run[field] == *value));
        assert_eq!(listed, Vec::from_iter(matching.map(|run| run["id"].clone())), "{query}");
    }
}
