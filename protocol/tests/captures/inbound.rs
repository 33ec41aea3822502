//! The controller's cursor and acknowledgements, over captured connections.

use holdover_protocol::ProtocolError;
use holdover_protocol::controller::{Arrival, Inbound};
use holdover_protocol::message::{FromRunner, Pong};

use crate::capture::{Connection, transcript};

/// Applies a connection's events from `cursor` on, and returns the new ones and the final ACK.
fn follow(
    connection: &Connection,
    may_skip: bool,
    mut cursor: u64,
) -> Result<(Vec<u64>, Option<u64>), ProtocolError> {
    let (mut inbound, mut applied) = (Inbound::new(may_skip), Vec::new());
    for message in connection.runner_messages() {
        match message {
            FromRunner::Pong(pong) => inbound.pong(&pong),
            FromRunner::Event(event) if inbound.receive(&event, cursor)? == Arrival::New => {
                cursor = event.source_seq;
                applied.push(cursor);
            }
            _ => {}
        }
    }
    Ok((applied, inbound.take_ack()))
}

#[test]
fn four_controllers_in_turn_apply_each_event_once() {
    let connections = transcript("controller-kill");
    let (mut applied, mut acks) = (Vec::new(), Vec::new());
    for connection in &connections {
        let (new, ack) = follow(connection, false, applied.last().copied().unwrap_or(0)).unwrap();
        applied.extend(new);
        acks.push(ack);
    }
    assert_eq!(applied, Vec::from_iter(1..=59));
    // The third saw a pong that stated a cursor, but no event, so it acknowledges nothing.
    assert_eq!(acks, [Some(26), Some(50), None, Some(59)]);
}

#[test]
fn a_successor_whose_cursor_is_behind_jumps_only_if_deltas_were_dropped() {
    let successor = &transcript("controller-kill")[1];
    assert_eq!(follow(successor, true, 8), Ok((Vec::from_iter(27..=50), Some(50))));
    assert_eq!(follow(successor, false, 8), Err(ProtocolError::EventGap { expected: 9, got: 27 }));
}

#[test]
fn a_successor_whose_cursor_is_ahead_acknowledges_replays_without_applying_them() {
    let successor = &transcript("controller-kill")[1];
    assert_eq!(follow(successor, false, 48), Ok((vec![49, 50], Some(50))));
}

#[test]
fn a_dropped_repeated_or_swapped_event_is_refused() {
    let events: Vec<_> = transcript("controller-kill")[0].events().collect();
    for (order, expected, got) in [([0, 1, 3], 3, 4), ([0, 1, 1], 3, 2), ([0, 2, 1], 2, 3)] {
        let mut inbound = Inbound::new(true);
        let outcome =
            order.iter().try_for_each(|&index| inbound.receive(&events[index], 0).map(drop));
        assert_eq!(outcome, Err(ProtocolError::EventGap { expected, got }));
    }
}

#[test]
fn a_withheld_batch_costs_one_ping_and_one_ack() {
    let mut messages = transcript("ack-withheld")[0].runner_messages().into_iter();
    let mut inbound = Inbound::new(false);
    inbound.pong(&Pong::default());
    let mut pings = 0;
    let pong = loop {
        match messages.next().unwrap() {
            // The capture's controller acknowledged these one by one.
            FromRunner::Event(event) if event.source_seq <= 6 => {}
            FromRunner::Event(event) => {
                assert_eq!(inbound.receive(&event, event.source_seq - 1), Ok(Arrival::New));
                pings += u32::from(inbound.poll_ping());
                assert!(inbound.is_mid_batch() && !inbound.needs_ack());
            }
            FromRunner::Pong(pong) => break pong,
            _ => {}
        }
    };
    assert_eq!((pings, pong.acked_source_seq), (1, Some(6)));
    inbound.pong(&pong);
    assert!(inbound.needs_ack());
    assert_eq!((inbound.take_ack(), inbound.needs_ack()), (Some(134), false));
}
