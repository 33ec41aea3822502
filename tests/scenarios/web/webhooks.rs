//! Completion webhooks. The tools' endpoint stands in for the receiver.

use reqwest::header::HeaderMap;
use standardwebhooks::Webhook;

use crate::harness::tools::Call;
use crate::harness::world::new_key;
use crate::harness::{Api, Value, World, eventually, json, until};

const DELIVERIES: &str = "/v1/admin/deliveries";

/// Gives the secret.
fn add_webhook(world: &World, name: &str, more: &str) -> String {
    let (url, secret) = (world.tools.url(), format!("whsec_{}", new_key()));
    world.configure(&format!("[webhooks.{name}]\nurl = '{url}'\nsecret = '{secret}'\n{more}"));
    secret
}

fn verify(secret: &str, call: &Call) {
    let headers = call.headers.iter().map(|(name, value)| {
        (name.as_str().parse().unwrap(), value.as_bytes().try_into().unwrap())
    });
    let headers: HeaderMap = headers.collect();
    Webhook::new(secret).unwrap().verify(call.body.to_string().as_bytes(), &headers).unwrap();
}

async fn owed(api: &Api) -> Vec<Value> {
    api.list(DELIVERIES, "deliveries").await
}

#[tokio::test]
async fn a_webhook_is_signed_and_outlives_a_refusal_and_a_killed_sender_and_then_all_is_quiet() {
    let world = World::new().await;
    let secret = add_webhook(&world, "app", "timeout = '3s'\ncompanies = ['acme']");
    let first = world.serve().await;
    first.succeeded(&first.start("finish").await).await;
    assert!(owed(&first).await.is_empty() && world.tools.calls().is_empty(), "another company's");

    world.tools.refuse_next(500);
    world.tools.hold_replies();
    let fields = json!({ "company": "acme", "metadata": { "order": 7 } });
    let run = first.start_with("finish Packed.", fields).await;
    world.tools.called(1).await;
    first.kill().await;
    let sent = world.tools.calls().len();
    world.tools.release();
    world.tools.refuse_next(503);

    let (second, _third) = tokio::join!(world.serve(), world.serve());
    let calls = world.tools.called(sent + 2).await;
    until("the delivery to be recorded", async || owed(&second).await.is_empty()).await;
    let finished = second.show(&run).await;
    for call in &calls {
        verify(&secret, call);
        assert_eq!(call.headers.get("webhook-id").unwrap(), run.to_string().as_str());
        assert_eq!(call.body["type"], "run.finished");
        for field in ["id", "status", "result", "metadata", "finished_at"] {
            assert_eq!(call.body["data"][field], finished[field]);
        }
    }

    // Longer than an attempt is reserved for, so that a timer left from one would show.
    world.runners_exited().await;
    world.database.settled().await;
    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    assert_eq!(world.database.statements().await, [""; 0]);
}

#[tokio::test]
async fn a_delivery_that_is_given_up_is_kept_until_the_operator_retries_or_drops_it() {
    let world = World::new().await;
    for name in ["app", "gone"] {
        add_webhook(&world, name, "");
    }
    let server = world.serve().await;
    // In place of three days of refusals.
    let last_attempt = "ALTER TABLE deliveries ALTER attempts SET DEFAULT 13";
    world.database.session().await.batch_execute(last_attempt).await.unwrap();
    (0..2).for_each(|_| world.tools.refuse_next(404));
    let run = server.start_with("fail", json!({ "task": "t" })).await;
    let given_up = eventually("both to be given up", async || {
        let is_over = |it: &Value| it["next_attempt_at"].is_null();
        Some(owed(&server).await).filter(|owed| owed.len() == 2 && owed.iter().all(is_over))
    });
    let expected = json!({
        "run": run["id"], "webhook": "app", "attempts": 14, "next_attempt_at": null,
        "last_error": "it answered 404 Not Found",
    });
    assert_eq!(given_up.await[0], expected);
    let page = server.get(&format!("{DELIVERIES}?limit=1")).await.expect(200);
    let next = format!("{DELIVERIES}?cursor={}", page["next_cursor"].as_str().unwrap());
    assert_eq!(server.list(&next, "deliveries").await[0]["webhook"], "gone");

    world.database.closed(&run).await;
    let everything = json!({ "older_than": "0s", "reset_idle": true, "delete_runs": true });
    let prune = async || server.post("/v1/admin/prune", everything.clone()).await.expect(200);
    assert_eq!(prune().await["runs"], 0);

    let dropped = server.delete(&format!("{DELIVERIES}?webhook=gone")).await;
    assert_eq!(dropped.expect(200)["deliveries"], 1);
    let retried = server.post(&format!("{DELIVERIES}/retry"), json!({})).await.expect(200);
    assert_eq!(retried["deliveries"], 1);
    until("the delivery", async || owed(&server).await.is_empty()).await;
    let calls = world.tools.calls();
    assert_eq!((calls.len(), &calls[2].body["data"]["status"]), (3, &json!("failed")));
    assert_eq!(prune().await["runs"], 1);
}
