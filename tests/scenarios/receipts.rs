//! A tool call's intent is committed before it is made, and its receipt before the agent hears.

use actix_web::web::post;

use crate::harness::tools::Tools;
use crate::harness::web::Web;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(a_call_has_an_intent_and_then_a_receipt, a_refusal_is_an_error_to_the_agent);

async fn a_call_has_an_intent_and_then_a_receipt(world: World) {
    let server = world.serve().await;
    let input = json!({ "cents": 500, "note": "naïve ☃" });
    let fields = json!({ "task": "invoice-7", "company": "acme", "metadata": { "order": 12 } });
    world.tools.hold_replies();
    let run = server.start_with(&format!("tool charge {input}; echo"), fields).await;

    let call = world.tools.called(1).await.remove(0);
    let expected = json!({
        "tool": "charge", "input": input, "call": call.key(), "run": run["id"],
        "task": "invoice-7", "company": "acme", "metadata": { "order": 12 },
    });
    assert_eq!(call.body, expected);
    let intents = world.database.rows_of("attempts", &run).await;
    assert_eq!((intents.len(), &intents[0]["state"]), (1, &json!("open")));
    assert_eq!(intents[0]["call"], call.key());
    server.run_when(&run, "to wait on the tool", |run| run["waiting_on"]["kind"] == "tool").await;
    world.tools.release();

    let run = server.succeeded(&run).await;
    let result = Tools::result(&input);
    let attempts = server.attempts(&run).await;
    assert_eq!((attempts.len(), &run["tool_calls"]), (1, &json!(1)));
    assert_eq!((&attempts[0]["result"], &attempts[0]["is_error"]), (&result, &json!(false)));
    let [_, tool, echo] = &server.transcript(&run).await[..] else { panic!("not three messages") };
    assert_eq!((&tool["role"], &tool["tool"]), (&json!("tool"), &json!("charge")));
    assert_eq!(tool["input"], input);
    for message in [tool, echo] {
        let text = message["text"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), result);
    }
    assert_eq!(world.tools.calls().len(), 1);
}

async fn a_refusal_is_an_error_to_the_agent(world: World) {
    let server = world.serve().await;
    world.tools.refuse_next(402);
    let run = server.succeeded(&server.start("tool charge; echo").await).await;

    let echo = server.said(&run).await.remove(0);
    assert!(echo.contains("402") && echo.contains("refused"), "{echo}");
    assert_eq!(server.transcript(&run).await[1]["is_error"], true);
    assert_eq!(server.attempts(&run).await[0]["is_error"], true);
    assert_eq!(world.tools.calls().len(), 1);
}

#[tokio::test]
async fn no_call_is_made_before_its_intent_and_no_result_given_before_its_receipt() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("touch began; gate call; tool charge; touch answered").await;
    world.workspace.take("began").await;
    let no_writes = "LOCK TABLE attempts IN SHARE MODE";

    let lock = world.database.hold(no_writes).await;
    world.tools.hold_replies();
    world.workspace.touch("call");
    world.database.statement_blocked("attempts").await;
    assert_eq!(world.tools.calls().len(), 0);
    drop(lock);
    world.tools.called(1).await;

    let lock = world.database.hold(no_writes).await;
    world.tools.release();
    world.database.statement_blocked("attempts").await;
    assert!(!world.workspace.has("answered"));
    drop(lock);

    server.succeeded(&run).await;
    assert!(world.workspace.has("answered"));
    assert_eq!(world.tools.calls().len(), 1);
}

#[tokio::test]
async fn input_that_does_not_fit_the_schema_makes_no_call() {
    let world = World::new().await;
    world.configure("tools.charge.input_schema = { type = 'object', required = ['cents'] }");
    let server = world.serve().await;
    let run = server.start(r#"tool charge {"euros":5}; echo; tool charge {"cents":500}"#).await;
    server.succeeded(&run).await;

    let echo = server.said(&run).await.remove(0);
    assert!(echo.starts_with("error: ") && echo.contains("cents"), "{echo}");
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
}

/// Parsed, each copy of the result would take 45 MiB.
#[tokio::test]
async fn a_result_of_many_small_values_takes_little_more_memory_than_its_text() {
    let result = format!("[{}0]", r#"{"a":0},"#.repeat(64 << 10));
    let body = result.clone();
    let endpoint = Web::serve(move |routes| {
        let body = body.clone();
        routes.route("/", post().to(move || std::future::ready(body.clone())));
    });
    let world = World::new().await;
    world.configure(&format!("tools.lookup.url = '{}'", endpoint.url));
    let server = world.serve().await;
    let process = procfs::process::Process::new(server.process.pid).unwrap();
    let peak_kib = || process.status().unwrap().vmhwm.unwrap();
    let use_and_read = async |script| {
        let run = server.succeeded(&server.start(script).await).await;
        server.follow(&run).ended().await;
        server.attempts(&run).await;
        server.transcript(&run).await
    };
    use_and_read("tool charge").await;
    let before = peak_kib();

    let transcript = use_and_read("tool lookup").await;

    assert!(transcript[1]["text"] == result.as_str());
    let rise = peak_kib().saturating_sub(before);
    assert!(rise < 30 << 10, "the server's peak rose by {rise} KiB");
}
