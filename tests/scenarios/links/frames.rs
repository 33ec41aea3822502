//! How much a tool's input and result may hold.

use actix_web::web::{Json, post};
use holdover::testing::Rig;
use holdover::{Call, Status, Tool};
use holdover_protocol::Limits;

use crate::harness::tools::Tools;
use crate::harness::web::Web;
use crate::harness::*;
use crate::on_both_runners;

/// A script that calls `charge` with over 1 MiB and says the result, and that input. A prompt is
/// far shorter than that, so the input is of numbers that grow when they are written out.
pub fn large_call() -> (String, Value) {
    let short = format!(r#"{{"numbers":[{}]}}"#, vec!["1e15"; 60_000].join(","));
    let input: Value = serde_json::from_str(&short).unwrap();
    assert!(input.to_string().len() > 1 << 20);
    (format!("tool charge {short}; echo; finish"), input)
}

pub async fn expect_large_call(world: &World, api: &Api, run: &Run, input: &Value) {
    api.succeeded(run).await;
    // Not `assert_eq`, which would print it all.
    assert!(world.tools.effects_of(run) == [input.clone()]);
    assert!(api.said(run).await == [Tools::result(input).to_string()]);
}

#[tokio::test]
async fn over_a_mebibyte_passes_whole_each_way() {
    let world = World::new().await;
    let server = world.serve().await;
    let (script, input) = large_call();
    let run = server.start(&script).await;
    expect_large_call(&world, &server, &run, &input).await;
}

/// There the socket stays with the application's own HTTP server.
#[tokio::test]
async fn it_passes_whole_when_holdover_is_embedded() {
    let mirror = async |input: serde_json::Map<String, Value>, _: Call| Ok(input);
    let rig =
        Rig::start(move |app| app.tool(Tool::new("charge", "Mirrors.", mirror))).await.unwrap();
    let (script, input) = large_call();
    let run = rig.run(&script).await.unwrap().id;
    assert_eq!(rig.settled(run).await.unwrap().status, Status::Succeeded);
    let (messages, whole) =
        (rig.holdover().transcript(run).await.unwrap().messages, input.to_string());
    assert!(messages.iter().any(|message| message.call.is_none() && message.text == whole));
}

on_both_runners!(a_result_over_its_runners_limit_is_an_error);

async fn a_result_over_its_runners_limit_is_an_error(world: World) {
    let padding = async |call: Json<Value>| {
        Json("x".repeat(call["input"]["bytes"].as_u64().unwrap() as usize - r#""""#.len()))
    };
    let tool = Web::serve(move |routes| _ = routes.route("/", post().to(padding)));
    world.configure(&format!("tools.lookup.url = '{}'", tool.url));
    let limits = if world.runner == Runner::BuiltIn { Limits::BUILT_IN } else { Limits::PAPERCLIP };
    let (limit, server) = (limits.content_bytes, world.serve().await);

    let call = |bytes| format!(r#"tool lookup {{"bytes": {bytes}}}"#);
    let run = server.start(&format!("{}; {}; finish", call(limit), call(limit + 1))).await;
    server.succeeded(&run).await;
    let log = server.follow(&run).ended().await;
    let [whole, over, ..] = log.named("tool_result")[..] else { panic!("a result is missing") };
    assert_eq!(whole["result"].to_string().len(), limit);
    let error = over["result"]["error"].as_str().unwrap();
    assert!(error.contains(&format!("over {} KiB", limit / 1024)), "{error}");
}
