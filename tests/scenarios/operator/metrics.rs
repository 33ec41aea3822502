//! What servers count and log.

use std::collections::HashMap;

use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::*;

const SCRAPER: &str = "for-prometheus";

async fn scrape(server: &Server) -> HashMap<String, f64> {
    let text = server.with_token(SCRAPER).get("/metrics").await.expect(200);
    let samples = text.as_str().unwrap().lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("holdover_")?.rsplit_once(' ')?;
        Some((name.to_owned(), value.parse().unwrap()))
    });
    samples.collect()
}

#[tokio::test]
async fn a_takeover_a_hold_and_an_end_are_counted_and_logged_without_content() {
    let world = World::new().await;
    world.configure(&format!(r#"metrics_token = "{SCRAPER}\n""#));
    let first = world.serve().await;
    let run = first.start("text classified; gate rest; tool charge; finish").await;
    first.reaches(&run, "running").await;
    let before = scrape(&first).await;
    assert_eq!((before["claims_total"], before["takeovers_total"], before["ready"]), (1., 0., 1.));

    assert_eq!(before[r#"holds_total{code="tool_outcome_unknown"}"#], 0.);

    first.kill().await;
    let logging = [("HOLDOVER_LOG_FORMAT", "json"), ("RUST_LOG", "trace")];
    let second = world.serve_with(|serve| _ = serve.envs(logging)).await;
    world.tools.refuse_next(500);
    world.workspace.touch("rest");
    second.reaches(&run, "held").await;
    let held = r#"runs{status="held"}"#;
    until("the hold to be counted", async || scrape(&second).await.get(held) == Some(&1.)).await;
    let resolution = json!({ "action": "happened", "result": "classified" });
    second.post(&format!("/v1/runs/{run}/resolve"), resolution).await.expect(202);
    until("the run to be closed", async || {
        scrape(&second).await.get(r#"runs{status="succeeded"}"#) == Some(&0.)
            && second.log().contains("the run has finished")
    })
    .await;

    let after = scrape(&second).await;
    for name in [
        "takeovers_total",
        "peers_marked_dead_total",
        r#"holds_total{code="tool_outcome_unknown"}"#,
        r#"tool_attempts_total{tool="charge",state="unknown"}"#,
        r#"runs_finished_total{status="succeeded"}"#,
    ] {
        assert_eq!(after.get(name), Some(&1.), "{name} in {after:#?}");
    }
    assert_eq!(after[held], 0.);

    // The charts have the same figures, through a server that has done nothing.
    let third = world.serve().await;
    let minutes = third.list("/v1/admin/activity", "minutes").await;
    let sum = |field| minutes.iter().map(|minute| minute[field].as_f64().unwrap()).sum::<f64>();
    assert_eq!((sum("takeovers"), sum("checkpoints")), (1., after["checkpoint_seconds_count"]));

    let log = second.log();
    let lines = log.lines().filter(|line| !line.starts_with(holdover_load::server::LISTENING));
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).expect(line)).collect();
    let about = json!({
        "name": "run", "run": run["id"], "generation": 2, "server": second.ready().await,
    });
    for message in ["took the run over", "the run is held", "the run has finished"] {
        let line = lines.iter().find(|line| line["message"] == message).expect(message);
        assert_eq!(line["span"], about);
    }
    for line in &lines {
        let is_ours = line["target"].as_str().unwrap().starts_with("holdover");
        assert!(is_ours || line["level"] == "WARN" || line["level"] == "ERROR", "{line}");
    }
    for secret in ["classified", SCRAPER, &world.key, &world.token] {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }

    second.get("/metrics").await.expect(200);
    second.with_token("").get("/metrics").await.expect_problem(401, "unauthorized");
    second.with_token(SCRAPER).get("/v1/runs").await.expect_problem(401, "unauthorized");
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_named_and_is_not_said_to_be_drained() {
    let world = World::new().await;
    let nowhere = format!("http://{}", world.address());
    let hidden = world.serve_with(|serve| _ = serve.env("HOLDOVER_ADVERTISE_URL", &nowhere)).await;
    let (id, asked) = (hidden.ready().await, world.serve().await);

    assert_eq!(asked.list("/v1/admin/activity", "unreachable").await, [json!(id)]);
    let drain = async |id: &str| {
        Reply::of(asked.request(Method::POST, &format!("/v1/admin/servers/{id}/drain"))).await
    };
    assert!(drain(&id).await.expect_problem(502, "peer_unreachable").contains(&nowhere));
    drain(&uuid::Uuid::new_v4().to_string()).await.expect_problem(404, "not_found");
}
