//! The outbox, redialling, the grace, silence and the lease.

use super::*;
use crate::message::{LeaseRenewed, Revoke};

impl Pair {
    /// Refuses every attempt until `time` has passed or the Runner exits. Returns its delays.
    fn outage(&mut self, time: Duration) -> Vec<Duration> {
        let (ends, mut delays) = (self.now.steady + time, Vec::new());
        while self.now.steady < ends && self.exit().is_none() {
            delays.push(self.tick());
            self.cut();
        }
        delays
    }

    /// Extends the controller's lease by an hour, and returns the reply that would say so.
    fn extend(&mut self) -> ToRunner {
        let previous_expires_at_unix_ms = self.grant.expires_at.as_millisecond();
        self.grant.expires_at += HOUR;
        ToRunner::LeaseRenewed(LeaseRenewed {
            previous_expires_at_unix_ms,
            connection_lease_expires_at_unix_ms: self.grant.expires_at.as_millisecond(),
            connection_lease_revocation_epoch: 0,
        })
    }
}

#[test]
fn an_event_is_sent_only_once_it_is_stored_and_is_replayed_until_acknowledged() {
    let mut pair = Pair::connected(config());
    pair.emit(3);
    assert_eq!(pair.runner.poll_transmit(pair.now), None);
    assert_eq!(pair.sent(), "1 2 3");
    pair.ack(1);
    pair.ack(1);
    assert!(pair.runner.take_records().is_empty());
    pair.cut();
    pair.emit(1);
    assert_eq!(pair.connect(|_| {}).resume.acked_source_seq, 1);
    assert_eq!(pair.sent(), "2 3 4");

    pair.cut();
    pair.connect(|welcome| welcome.acked_source_seq = Some(3));
    assert_eq!(pair.sent(), "4");
}

#[test]
fn an_ack_out_of_bounds_is_fatal() {
    for got in [1, 4] {
        let mut pair = Pair::connected(config());
        pair.emit(3);
        pair.ack(2);
        pair.ack(got);
        assert_eq!(pair.exit(), Some(Err(Fatal::AckOutOfBounds { got, acked: 2, last: 3 })));
    }
}

#[test]
fn a_pong_follows_the_events_before_its_ping_and_no_others() {
    let mut pair = Pair::connected(config());
    pair.emit(2);
    pair.send(ToRunner::Ping);
    pair.emit(1);
    assert_eq!(pair.sent(), "1 2 pong 3");
}

#[test]
fn pings_that_are_never_read_cost_the_connection() {
    let mut pair = Pair::connected(config());
    (0..1024).for_each(|_| pair.send(ToRunner::Ping));
    assert_eq!(pair.hangup(), None);
    pair.send(ToRunner::Ping);
    assert_eq!(pair.hangup(), Some(Hangup::Flooded));
}

#[test]
fn the_first_redial_is_immediate_and_later_ones_slow_to_a_second() {
    let mut pair = Pair::connected(config());
    pair.cut();
    let early = pair.outage(SECOND / 2);
    assert_eq!(early[0], Duration::ZERO);
    assert!(early[1..].iter().all(|delay| (15..80).contains(&delay.as_millis())), "{early:?}");
    let late = pair.outage(300 * SECOND);
    assert!(late.iter().all(|delay| delay.as_millis() <= 1250));
    assert!(late.len() < 350);
}

#[test]
fn a_dial_that_nobody_answers_is_given_longer_each_time() {
    let mut pair = Pair::connected(config());
    pair.cut();
    let waits = [(); 4].map(|()| {
        pair.dial();
        pair.tick().as_secs()
    });
    assert_eq!(waits, [2, 6, 8, 8]);
}

#[test]
fn a_controller_that_welcomes_and_closes_is_not_dialled_in_a_tight_loop() {
    let mut pair = Pair::connected(config());
    for _ in 0..100 {
        pair.cut();
        pair.connect(|_| {});
    }
    assert!(pair.now.steady > 30 * SECOND);
}

#[test]
fn only_a_welcome_resets_the_grace() {
    let mut pair = Pair::connected(config());
    pair.cut();
    pair.outage(400 * SECOND);
    pair.connect(|_| {});
    pair.cut();
    let lost_at = pair.now.steady;
    pair.outage(400 * SECOND);
    pair.dial();
    pair.prove().unwrap();
    pair.cut();
    pair.outage(HOUR);
    assert_eq!(pair.exit(), Some(Err(Fatal::GraceEnded)));
    assert_eq!(pair.now.steady - lost_at, 420 * SECOND);
}

#[test]
fn the_grace_and_the_runtime_limit_run_before_the_first_welcome() {
    for (max_runtime, lasts, why) in
        [(None, 420, Fatal::GraceEnded), (Some(9 * SECOND), 9, Fatal::RuntimeEnded)]
    {
        let mut pair = Pair::new(Config { max_runtime, ..config() });
        pair.outage(HOUR);
        assert_eq!((pair.exit(), pair.now.steady), (Some(Err(why)), lasts * SECOND));
    }
}

#[test]
fn each_step_of_a_handshake_has_two_seconds() {
    let steps: [fn(&mut Pair); 3] =
        [|_| {}, |pair| pair.runner.handle_opened(pair.now), |pair| drop(pair.prove())];
    let mut pair = Pair::new(config());
    for step in steps {
        pair.dial();
        step(&mut pair);
        assert_eq!((pair.tick(), pair.hangup()), (2 * SECOND, Some(Hangup::Late)));
    }
}

#[test]
fn silence_is_probed_and_then_given_up_on() {
    let mut pair = Pair::connected(Config { silence_timeout: 20 * SECOND, ..config() });
    for round in 0..13 {
        assert_eq!(pair.tick(), 5 * SECOND);
        assert_eq!(pair.runner.poll_transmit(pair.now), Some(Transmit::Ping));
        if round < 10 {
            pair.runner.handle_heard(pair.now);
        }
    }
    assert_eq!((pair.tick(), pair.hangup()), (5 * SECOND, Some(Hangup::Silent)));
    assert_eq!(pair.dial().1, Duration::ZERO);
}

#[test]
fn the_lease_is_renewed_at_half_and_asked_for_until_answered() {
    let mut pair = Pair::connected(config());
    pair.emit(1);
    assert_eq!((pair.tick(), pair.sent()), (HOUR / 2, "renew 1".into()));
    assert_eq!((pair.tick(), pair.sent()), (5 * SECOND, "renew".into()));
    let reply = pair.extend();
    pair.send(reply.clone());
    pair.send(reply);
    assert_eq!(pair.tick(), (2 * HOUR - HOUR / 2 - 5 * SECOND) / 2);

    while pair.exit().is_none() {
        pair.tick();
    }
    assert_eq!((pair.exit(), pair.now.steady), (Some(Err(Fatal::LeaseExpired)), 2 * HOUR));
}

#[test]
fn a_later_expiry_is_taken_only_while_a_renewal_is_unanswered() {
    let mut pair = Pair::connected(config());
    pair.tick();
    pair.extend();
    pair.cut();
    pair.connect(|_| {});
    assert_eq!(pair.hangup(), None);

    pair.cut();
    let held = pair.grant.expires_at;
    for stated in [held + SECOND, held - SECOND] {
        pair.grant.expires_at = stated;
        pair.dial();
        assert_eq!((pair.prove(), pair.hangup()), (None, Some(Hangup::Lease)));
    }
    pair.grant.expires_at = held;
    pair.connect(|_| {});
    let unasked = pair.extend();
    pair.send(unasked);
    assert_eq!(pair.exit(), Some(Err(Fatal::UnaskedRenewal)));
}

#[test]
fn a_revocation_needs_a_higher_epoch_and_is_for_good() {
    let mut pair = Pair::connected(config());
    pair.send(ToRunner::Revoke(Revoke { revocation_epoch: 0 }));
    assert_eq!((pair.hangup(), pair.exit()), (Some(Hangup::Lease), None));
    pair.connect(|_| {});
    pair.send(ToRunner::Revoke(Revoke { revocation_epoch: 1 }));
    assert_eq!(pair.exit(), Some(Ok(())));
    assert_eq!(Pair::launch(config(), pair.disk).exit(), Some(Ok(())));
}

#[test]
fn a_listening_runner_waits_for_its_controller_until_the_grace_ends() {
    let mut pair = Pair::new(Config { endpoint: Endpoint::listening(1, "one"), ..config() });
    let accept = Some(SocketAction::Accept("/api/runner/v1/connect/one".into()));
    pair.tick();
    assert_eq!(pair.action.take(), accept);
    pair.prove().unwrap();
    pair.welcome(|_| {});
    assert!(pair.runner.is_connected());

    pair.cut();
    assert_eq!((pair.tick(), pair.action.take()), (Duration::ZERO, accept));
    assert_eq!((pair.tick(), pair.exit()), (420 * SECOND, Some(Err(Fatal::GraceEnded))));
}

#[test]
fn only_a_welcome_that_offers_them_allows_large_frames() {
    for limits in [Limits::PAPERCLIP, Limits::BUILT_IN] {
        let mut pair = Pair::new(config());
        pair.connect(|welcome| welcome.max_frame_bytes = Some(limits.frame_bytes));
        assert_eq!(pair.runner.limits(), limits);
        let draft = Draft::new("item.delta", &json!("x".repeat(limits.content_bytes)));
        assert_eq!(draft.fits(Limits::PAPERCLIP), limits == Limits::PAPERCLIP);
        pair.runner.emit(draft, pair.now);
        assert_eq!(pair.sent(), "1");
    }
}
