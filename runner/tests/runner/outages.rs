//! Controllers that go away, fall silent or fall behind.

use holdover_protocol::command::CommandType::*;
use holdover_protocol::event::Event;
use holdover_protocol::handshake::CredentialKind;
use holdover_protocol::message::ToRunner;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::controller::{Controller, text, types, words};
use crate::sandbox::{Sandbox, eventually, start};

#[test]
fn the_agent_works_through_an_outage_and_the_rest_is_replayed() {
    let (sandbox, _runner, mut controller, mut link) = start(&[]);
    link.start_turn("say 2; say 6 gate go after 3; touch finished");
    link.until("item.completed");
    link.ping();
    link.ack();
    let acked = link.last_event;
    assert_eq!(link.ping().acked_source_seq, Some(acked));

    drop(link);
    sandbox.open_gate("go");
    sandbox.await_file("finished");
    let mut link = controller.accept();
    assert_eq!(link.hello.claims.credential_kind, CredentialKind::Lease);
    let first = link.until("run.terminal");
    assert_eq!(first[0].source_seq, acked + 1);
    assert!(text(&first).ends_with("w3 w4 w5 "));

    let second = controller.reconnect(link).until("run.terminal");
    assert_eq!(json!(first), json!(second));
}

#[test]
fn a_resent_command_has_no_second_effect_and_a_changed_one_is_fatal() {
    let (_sandbox, mut runner, mut controller, mut link) = start(&[]);
    let mut command = link.issue(TurnStart, json!({ "text": "say 1" }));
    let result = link.result();
    link.until("run.terminal");
    link.ack();
    link.ping();

    let mut link = controller.reconnect(link);
    link.send(ToRunner::Command(command.clone()));
    assert_eq!(link.result(), result);
    assert_eq!(text(&link.turn("history")), r#"["say 1"]"#);

    command.payload = serde_json::json!({ "text": "say 2" }).into();
    link.send(ToRunner::Command(command));
    runner.assert_fails_with("command 2 was resent with a change");
}

#[test]
fn a_cut_bootstrap_is_retried_with_the_same_ticket() {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let _runner = sandbox.launch(&mut controller, &[]);
    drop(eventually("a handshake", || controller.prove()));
    let _never_welcomed = eventually("a handshake", || controller.prove());
    controller.accept().ping();
}

#[test]
fn a_quiet_controller_is_kept_and_a_frozen_one_is_left() {
    let (_sandbox, _runner, mut controller, mut link) = start(&["--silence-timeout-ms", "2000"]);
    // Six pings outlast the timeout. Reading one queues its pong.
    for _ in 0..6 {
        assert!(link.socket.read().unwrap().is_ping());
        link.socket.flush().unwrap();
    }
    link.ping();
    controller.accept().ping();
}

#[test]
fn a_controller_that_writes_but_never_reads_is_left() {
    let (_sandbox, runner, mut controller, mut link) = start(&["--silence-timeout-ms", "2000"]);
    link.start_turn("say 100000");
    eventually("a redial", || {
        let _ = link.socket.send(Message::Pong(Default::default()));
        controller.prove()
    });
    assert!(runner.log().contains("stopped reading"), "{}", runner.log());
}

#[test]
fn the_runner_exits_when_the_grace_ends() {
    let (_sandbox, mut runner, _controller, link) = start(&["--reconnect-grace-ms", "3000"]);
    drop(link);
    runner.assert_fails_with("reconnect grace");
}

#[test]
fn a_full_outbox_pauses_the_agent_but_not_commands() {
    let (sandbox, _runner, _controller, mut link) = start(&["--max-outbox-bytes", "40000"]);
    link.start_turn("say 3000; touch finished");
    let full =
        eventually("a full outbox", || Some(link.ping()).filter(|it| it.outbox_bytes >= 30_000));
    assert_eq!(full.streaming_window_bytes, Some(30_000));
    assert_eq!(full.outbox_bytes, link.early.iter().map(Event::weight).sum::<u64>());
    assert!(full.outbox_bytes < 30_500);

    assert_eq!(link.execute(RunnerDrain, json!({}))["retainedEventsDrained"], false);
    assert_eq!(link.ping(), full);
    assert!(!sandbox.path("finished").exists());

    let mut events = Vec::new();
    while events.last().is_none_or(|last: &Event| last.event_type != "run.terminal") {
        link.ack();
        assert!(link.ping().outbox_bytes <= 40_000);
        events.extend(link.early.drain(..));
    }
    assert!(text(&events) == words(3000));
}

#[test]
fn a_large_replay_does_not_deadlock_with_a_controller_that_is_writing() {
    let (sandbox, _runner, mut controller, mut link) = start(&[]);
    link.start_turn("gate go; say 20000; touch said; gate end");
    let commands = link.commands.clone();
    drop(link);
    sandbox.open_gate("go");
    sandbox.await_file("said");

    // Each direction has far more to carry than the sockets' buffers hold.
    let mut link = controller.accept();
    link.commands = commands;
    for _ in 0..16 {
        link.issue(TurnSteer, json!({ "text": "x".repeat(400_000) }));
    }
    for _ in 0..16 {
        assert_eq!(link.result().failure(), None);
    }
    sandbox.open_gate("end");
    let events = link.until("run.terminal");
    assert!(text(&events) == words(20_000));
    assert!(types(&events).ends_with("item.completed turn.completed run.terminal"));

    link.ack();
    let journal = sandbox.path("state/journal");
    eventually("compaction", || (journal.metadata().unwrap().len() < 100_000).then_some(()));
}
