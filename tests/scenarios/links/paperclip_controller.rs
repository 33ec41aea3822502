//! The built-in Runner under Paperclip's own JavaScript controller, with no Holdover server.

use std::process::Command;

use holdover_protocol::catalog::{Catalog, Operation};

use crate::cli::job::Job;
use crate::harness::*;

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn the_built_in_runner_has_a_turn_a_reconnect_and_a_warm_follow_up() {
    let Some(package) = peers::installed("paperclip-package") else { return };
    let world = World::new().await;
    let directory = world.directory("paperclip");
    let tools = ["charge", "paperclip_finish"];
    let tools = tools.map(|name| Operation::new(name, "Theirs.", json!({ "type": "object" })));
    let first = r#"say 5; tool charge {"cents": 5}; echo; gate rest; say 9; usage 3 4; finish"#;
    let settings = json!({
        "package": package[0],
        "directory": directory,
        "runner": [world.holdover().get_program().to_str(), "runner"],
        "environment": { "HOME": directory, "TMPDIR": world.directory("tmp") },
        "prepare": {
            "provider": { "kind": "scripted", "cwd": directory },
            "completionContract": { "revision": "1", "criterionIds": ["objective"] },
            "authorizedTools": Catalog::new(tools.into()),
        },
        "prompts": [first, "history; finish"],
    });
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/paperclip/conversation.mjs"));
    let kept = Job::start(node.arg(settings.to_string())).finished().await.json();

    let payloads = |run: &'static str, kind: &'static str| {
        let events = kept["events"].as_array().unwrap().iter();
        let events = events.filter(move |it| it["runId"] == run && it["eventType"] == kind);
        events.map(|event| &event["payload"])
    };
    let text =
        |run| String::from_iter(payloads(run, "item.delta").flat_map(|it| it["text"].as_str()));
    assert_eq!(text("run-1"), format!(r#"{}{{"by":"paperclip"}}{}"#, words(5), words(9)));
    assert_eq!(text("run-2"), json!([first]).to_string());
    for run in ["run-1", "run-2"] {
        assert_eq!(payloads(run, "turn.started").count(), 1);
        let ends = payloads(run, "run.terminal").map(|it| &it["runTerminalState"]);
        assert_eq!(Vec::from_iter(ends), ["succeeded"]);
    }
    let calls = kept["calls"].as_array().unwrap();
    let names = Vec::from_iter(calls.iter().map(|call| &call["operationId"]));
    assert_eq!(names, ["charge", "paperclip_finish", "paperclip_finish"]);
    assert_eq!(calls[0]["input"], json!({ "cents": 5 }));
    assert!(kept["reconnections"].as_u64() >= Some(1));
    for same in ["processId", "providerSessionId"] {
        assert!(!kept["opened"][same].is_null());
        assert_eq!(kept["reopened"][same], kept["opened"][same]);
    }
    assert_eq!(kept["exit"], 0);
}
