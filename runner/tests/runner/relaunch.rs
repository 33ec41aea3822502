//! A new Runner process: on the same state directory, or on the same home.

use std::fs;

use holdover_protocol::command::CommandType::*;
use holdover_protocol::event::{Body, TurnEnd};
use holdover_protocol::message::ToRunner;
use serde_json::json;

use crate::controller::{Controller, identity, listen, text, types};
use crate::sandbox::{Sandbox, start};

#[test]
fn a_killed_runner_replays_repeats_nothing_and_fails_its_turn() {
    let (sandbox, runner, mut controller, mut link) = start(&[]);
    let command = link.issue(TurnStart, json!({ "text": "say 3; hang" }));
    let result = link.result();
    let before = link.until("item.completed");
    drop(runner);

    let _runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.reconnect(link);
    assert_eq!(json!(link.until("item.completed")), json!(before));
    let after = link.until("run.terminal");
    assert_eq!(types(&after), "runner.reconciled turn.failed run.terminal");
    assert!(matches!(after[1].body(), Ok(Body::TurnEnded(TurnEnd::Failed { reason: Some(_) }))));

    link.send(ToRunner::Command(command));
    assert_eq!(link.result(), result);
    assert_eq!(text(&link.turn("history")), r#"["say 3; hang"]"#);
}

#[test]
fn a_command_that_its_runner_died_in_is_not_executed_again() {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.accept();
    let script = "trap 'touch ended; exit' TERM; printf . >>count; touch began; sleep 100 & wait";
    let mut provider = sandbox.provider();
    provider["preparation"] = json!({ "command": ["/bin/sh", "-c", script], "env": {} });
    let command = link.issue(RunPrepare, json!({ "provider": provider }));
    sandbox.await_file("began");
    drop(runner);
    sandbox.await_file("ended");

    let _runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.reconnect(link);
    link.send(ToRunner::Command(command));
    assert_eq!(link.result().text("code"), Some("execution_indeterminate"));
    assert_eq!(fs::read_to_string(sandbox.path("count")).unwrap(), ".");
}

#[test]
fn a_suspended_directory_goes_on_with_its_sequences() {
    let (sandbox, mut runner, mut controller, mut link) = start(&[]);
    link.turn("say 1");
    link.ack();
    let result = link.attempt(RunnerSuspend, json!({}));
    link.send(ToRunner::result_ack(&result, None));
    assert_eq!(runner.exit_code(), Some(0));

    let _runner = sandbox.launch(&mut controller, &[]);
    let events = controller.reconnect(link).turn("say 1");
    assert!(types(&events).starts_with("runner.reconciled session.resumed turn.accepted"));
}

#[test]
fn a_directory_serves_one_runner_and_one_run() {
    let (sandbox, mut runner, _controller, mut link) = start(&[]);
    let mut other = Controller::new();
    sandbox.launch(&mut other, &[]).assert_fails_with("another Runner is using");

    link.start_turn("hang");
    runner.terminate();
    assert_eq!(runner.exit_code(), Some(0));
    other.identity = identity(2);
    sandbox.launch(&mut other, &[]).assert_fails_with("another Runner, session or run");
}

#[test]
fn a_session_is_resumed_from_home_or_not_at_all() {
    let (sandbox, mut runner, mut controller, mut link) = start(&[]);
    let mut provider = sandbox.provider();
    provider["providerSessionId"] =
        link.execute(SessionOpen, json!({}))["providerSessionId"].take();
    link.turn("usage 10 1");

    let mut replace_runner = || {
        runner.terminate();
        runner.exit_code();
        fs::remove_dir_all(sandbox.path("state")).unwrap();
        controller.listener = listen();
        runner = sandbox.launch(&mut controller, &[]);
        let mut link = controller.accept();
        link.prepare(provider.clone());
        link
    };
    let mut link = replace_runner();
    assert_eq!(link.execute(SessionOpen, json!({}))["status"], "resumed");
    link.start_turn("history; usage 5 1");
    assert_eq!(text(&link.until("item.completed")), r#"["usage 10 1"]"#);
    let Body::Usage(Some(usage)) = link.next_of("usage.reported") else { panic!("no usage") };
    assert_eq!((usage.cumulative.input_tokens, usage.run_delta.unwrap().input_tokens), (15, 5));

    fs::remove_dir_all(sandbox.path(".holdover")).unwrap();
    let mut link = replace_runner();
    for kind in [SessionOpen, TurnStart] {
        let result = link.attempt(kind, json!({ "text": "say 1" }));
        assert!(result.failure().unwrap().starts_with("cannot resume the session"));
    }
}
