//! The warm transition's timers, refusals and relaunches.

use super::*;
use crate::command::NextAuthority;
use crate::message::Activation;
use crate::warm::{Receipt, Standing};

fn next(identity: Identity) -> NextAuthority {
    let connection = json!({ "mode": "connect", "connectUrl": "ws://controller/two" });
    NextAuthority { identity, connection }
}

fn attach(next: &NextAuthority) -> Command {
    command(1, CommandType::RunAttach, json!({ "paperclipNextAuthority": next }))
}

fn attached() -> Pair {
    let mut pair = Pair::connected(config());
    pair.execute(attach(&next(identity("two"))), 2);
    assert_eq!(pair.sent(), "1 2");
    pair
}

impl Pair {
    fn offer(&mut self) -> (CommandResult, Receipt) {
        self.ack(2);
        let (result, next) = (self.result(), next(identity("two")));
        let standing = Standing {
            old_acked_source_seq: 2,
            runner_version: "version".into(),
            runner_digest: "digest".into(),
            lease_id: "lease".into(),
            lease_expires_at_unix_ms: self.grant.expires_at.as_millisecond(),
            lease_revocation_epoch: 0,
        };
        let receipt =
            Receipt::new(identity("one"), next.clone(), &attach(&next), &result, standing);
        (result, receipt)
    }

    /// Returns the receipt, with the Runner about to dial its new run.
    fn move_on(&mut self) -> Receipt {
        let (result, receipt) = self.offer();
        self.send(ToRunner::result_ack(&result, Some(receipt.clone())));
        assert_eq!(self.hangup(), Some(Hangup::Moving));
        receipt
    }
}

fn activate(receipt: &Receipt) -> impl FnOnce(&mut Welcome) {
    |welcome| {
        welcome.warm_transition = Some(receipt.clone());
        welcome.warm_transition_phase = Some("activated".into());
    }
}

#[test]
fn the_result_waits_for_the_last_event_while_the_lease_and_the_agent_stand_still() {
    let mut pair = attached();
    pair.ack(1);
    assert_eq!((pair.sent(), pair.runner.has_room()), (String::new(), false));
    assert_eq!(pair.runner.poll_timeout(pair.now), HOUR);
    pair.offer();
    pair.send(ToRunner::Ping);
    let Some(FromRunner::Pong(pong)) = pair.receive() else { panic!("no pong") };
    assert_eq!(pong.acked_source_seq, None);
}

#[test]
fn a_late_or_wrong_receipt_only_repeats_the_result() {
    let mut pair = attached();
    let (result, mut receipt) = pair.offer();
    assert_eq!((pair.tick(), pair.hangup()), (2 * SECOND, Some(Hangup::Late)));
    let hello = pair.connect(|_| {});
    assert_eq!(hello.claims.warm_transition_id.as_ref(), Some(&receipt.transition_id));
    pair.send(ToRunner::Command(attach(&next(identity("two")))));
    assert_eq!(pair.sent(), "result");

    receipt.body.standing.old_acked_source_seq = 1;
    pair.send(ToRunner::result_ack(&result, Some(receipt)));
    assert_eq!(pair.hangup(), Some(Hangup::Receipt));
    assert_eq!(pair.connect(|_| {}).claims.identity, identity("one"));
    assert_eq!(pair.result(), result);
}

#[test]
fn the_new_run_starts_only_after_its_activation() {
    let mut pair = attached();
    let receipt = pair.move_on();
    assert_eq!(pair.dial(), ("ws://controller/two".into(), Duration::ZERO));
    pair.prove();
    pair.welcome(|_| {});
    assert_eq!(pair.hangup(), Some(Hangup::Receipt));

    pair.connect(activate(&receipt));
    assert_eq!(pair.sent(), "activated");
    assert_eq!((pair.tick(), pair.hangup()), (2 * SECOND, Some(Hangup::Late)));

    pair.connect(activate(&receipt));
    pair.send(ToRunner::Command(snapshot(1)));
    assert_eq!((pair.sent(), pair.next_command()), ("activated".into(), None));
    let transition_id = receipt.transition_id;
    pair.send(ToRunner::WarmTransitionActivatedAck(Activation { transition_id }));
    let command = pair.next_command().unwrap();
    pair.finish(command, 1);
    assert_eq!(pair.sent(), "result 1");
    assert!(pair.tick() > HOUR / 4);
}

#[test]
fn no_command_may_come_behind_an_attach_or_with_the_new_welcome() {
    let mut pair = attached();
    pair.send(ToRunner::Command(snapshot(2)));
    assert_eq!(pair.exit(), Some(Err(Fatal::CommandOutOfTurn)));

    let mut pair = attached();
    let receipt = pair.move_on();
    pair.connect(|welcome| {
        activate(&receipt)(welcome);
        welcome.pending_commands = vec![snapshot(1)];
    });
    assert_eq!(pair.exit(), Some(Err(Fatal::CommandOutOfTurn)));
}

#[test]
fn an_attach_to_the_wrong_place_fails_without_being_executed() {
    let other_session = Identity { normalized_session_id: "other".into(), ..identity("two") };
    let listening =
        NextAuthority { connection: json!({ "mode": "listen" }), ..next(identity("two")) };
    for next in [next(identity("one")), next(identity("a b")), next(other_session), listening] {
        let mut pair = Pair::connected(config());
        pair.send(ToRunner::Command(attach(&next)));
        assert_eq!((pair.result().status, pair.next_command()), (CommandStatus::Failed, None));
        pair.execute(snapshot(2), 0);
    }
}

#[test]
fn a_runner_that_died_in_mid_attach_can_be_relaunched_for_either_run() {
    let disk = attached().disk;
    let mut old = Pair::launch(config(), disk.clone());
    old.connect(|_| {});
    assert_eq!(old.sent(), "1 2");
    old.move_on();

    let mut new = Pair::launch(Config { identity: identity("two"), ..config() }, disk);
    assert_eq!(new.connect(|_| {}).claims.identity, identity("two"));
    new.execute(snapshot(1), 1);
    assert_eq!(new.sent(), "result 1");
}
