//! A warm attach, with the controller dying in each of its windows.

use holdover_protocol::command::CommandType::*;
use holdover_protocol::command::NextAuthority;
use holdover_protocol::message::{FromRunner, ToRunner};
use holdover_protocol::warm::{Receipt, Standing};
use serde_json::json;

use crate::controller::{identity, listen, text, types};
use crate::sandbox::{eventually, start};

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Never,
    BeforeEventsAreAcknowledged,
    BeforeTheReceipt,
    BeforeTheNewWelcome,
    BeforeTheActivationIsAcknowledged,
    AfterTheActivation,
}

fn attach(cut: Cut) {
    let (_sandbox, runner, mut controller, mut link) = start(&[]);
    link.turn("say 1");
    assert_eq!(link.execute(SessionSnapshot, json!({}))["warmAttachReady"], true);

    // The next run has an address of its own, which shows that the Runner takes the new URL.
    let old_listener = std::mem::replace(&mut controller.listener, listen());
    let connection = json!({ "mode": "connect", "connectUrl": controller.url(&identity(2)) });
    let new_listener = std::mem::replace(&mut controller.listener, old_listener);
    let next = NextAuthority { identity: identity(2), connection };
    let command = link.issue(RunAttach, json!({ "paperclipNextAuthority": next }));
    assert_eq!(types(&link.until("run.attached")), "session.resumed run.attached");

    if cut == Cut::BeforeEventsAreAcknowledged {
        link = controller.reconnect(link);
        assert_eq!(link.hello.claims.warm_transition_id, None);
        link.send(ToRunner::Command(command.clone()));
        link.until("run.attached");
    }
    // The pong overtakes the result, which is held back.
    link.ping();
    assert!(link.early.is_empty());
    link.ack();
    let result = link.result();
    assert_eq!(result.result["status"], "resumed");
    assert_eq!(result.result["processId"], runner.id());

    let standing = Standing {
        old_acked_source_seq: link.last_event,
        runner_version: "test".into(),
        runner_digest: "sha256:test".into(),
        lease_id: "lease-1".into(),
        lease_expires_at_unix_ms: controller.grant.expires_at.as_millisecond(),
        lease_revocation_epoch: 0,
    };
    let receipt = Receipt::new(identity(1), next, &command, &result, standing);
    let transition = Some(receipt.transition_id.clone());
    if cut == Cut::BeforeTheReceipt {
        link = controller.reconnect(link);
        assert_eq!(link.hello.claims.warm_transition_id, transition);
        assert_eq!(link.result(), result);
    }
    link.send(ToRunner::result_ack(&result, Some(receipt.clone())));
    assert!(link.receive().is_none());

    controller.listener = new_listener;
    (controller.identity, controller.receipt) = (identity(2), Some(receipt));
    if cut == Cut::BeforeTheNewWelcome {
        drop(eventually("a handshake", || controller.prove()));
    }
    link = controller.accept();
    if cut == Cut::BeforeTheActivationIsAcknowledged {
        link.reply();
        link = controller.reconnect(link);
    }
    assert_eq!(link.hello.claims.warm_transition_id, transition);
    let FromRunner::WarmTransitionActivated(activation) = link.reply() else { panic!("not moved") };
    link.send(ToRunner::WarmTransitionActivatedAck(activation));
    assert_eq!(link.ping().acked_source_seq, Some(0));
    if cut == Cut::AfterTheActivation {
        controller.receipt = None;
        link = controller.reconnect(link);
        assert_eq!(link.hello.claims.warm_transition_id, None);
    }

    let events = link.turn("history");
    assert_eq!((events[0].source_seq, events[0].event_type.as_str()), (1, "turn.accepted"));
    assert_eq!(text(&events), r#"["say 1"]"#);
}

#[test]
fn undisturbed() {
    attach(Cut::Never);
}

#[test]
fn cut_before_the_events_are_acknowledged() {
    attach(Cut::BeforeEventsAreAcknowledged);
}

#[test]
fn cut_before_the_receipt() {
    attach(Cut::BeforeTheReceipt);
}

#[test]
fn cut_before_the_new_welcome() {
    attach(Cut::BeforeTheNewWelcome);
}

#[test]
fn cut_before_the_activation_is_acknowledged() {
    attach(Cut::BeforeTheActivationIsAcknowledged);
}

#[test]
fn cut_after_the_activation() {
    attach(Cut::AfterTheActivation);
}

#[test]
fn refused_in_mid_turn() {
    let (_sandbox, _runner, controller, mut link) = start(&[]);
    link.start_turn("hang");
    let connection = json!({ "mode": "connect", "connectUrl": controller.url(&identity(2)) });
    let next = NextAuthority { identity: identity(2), connection };
    let result = link.attempt(RunAttach, json!({ "paperclipNextAuthority": next }));
    assert_eq!(result.failure(), Some("a turn is active"));
    assert_eq!(link.execute(TurnStop, json!({}))["status"], "stopped");
}
