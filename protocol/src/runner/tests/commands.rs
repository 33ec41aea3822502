//! The command journal, and the commands that end a Runner.

use super::*;

#[test]
fn commands_are_stored_first_and_run_one_at_a_time() {
    let mut pair = Pair::new(config());
    pair.connect(|welcome| welcome.pending_commands = vec![snapshot(1), snapshot(2)]);
    assert_eq!(pair.runner.poll_command(), None);
    for seq in [1, 2] {
        assert_eq!((pair.next_command(), pair.next_command()), (Some(snapshot(seq)), None));
        pair.finish(snapshot(seq), 1);
    }
    assert_eq!(pair.sent(), "result 1 result 2");
}

#[test]
fn the_last_128_results_are_kept() {
    let mut pair = Pair::connected(config());
    (1..=130).for_each(|seq| pair.execute(snapshot(seq), 0));
    pair.sent();
    pair.send(ToRunner::Command(snapshot(3)));
    assert_eq!(pair.result().result, json!({ "seq": 3 }));
    pair.send(ToRunner::Command(snapshot(2)));
    let old = pair.result();
    assert_eq!(old.status, CommandStatus::Rejected);
    assert_eq!(old.text("code"), Some("command_history_compacted"));
    assert_eq!(pair.next_command(), None);
}

#[test]
fn a_gap_or_a_changed_resend_is_fatal() {
    for (command, why) in [
        (snapshot(3), Fatal::CommandGap { expected: 2, got: 3 }),
        (snapshot(0), Fatal::CommandGap { expected: 2, got: 0 }),
        (Command { issued_at: "later".into(), ..snapshot(1) }, Fatal::CommandChanged(1)),
        (Command { controller_seq: 2, ..snapshot(1) }, Fatal::CommandChanged(2)),
    ] {
        let mut pair = Pair::connected(config());
        pair.execute(snapshot(1), 0);
        pair.send(ToRunner::Command(command));
        assert_eq!(pair.exit(), Some(Err(why)));
    }
}

#[test]
fn a_command_that_outlasts_its_connection_is_answered_once() {
    let mut pair = Pair::connected(config());
    pair.send(ToRunner::Command(snapshot(1)));
    let running = pair.next_command().unwrap();
    pair.cut();
    pair.connect(|welcome| welcome.pending_commands = vec![snapshot(1)]);
    assert_eq!(pair.sent(), "");
    pair.finish(running, 0);
    assert_eq!((pair.sent(), pair.next_command()), ("result".into(), None));
}

#[test]
fn a_command_that_was_begun_by_an_earlier_process_is_indeterminate() {
    let mut pair = Pair::connected(config());
    pair.send(ToRunner::Command(snapshot(1)));
    pair.next_command().unwrap();

    let mut pair = Pair::launch(config(), pair.disk);
    pair.connect(|welcome| welcome.pending_commands = vec![snapshot(1)]);
    let result = pair.result();
    assert_eq!(result.status, CommandStatus::Failed);
    assert_eq!((result.text("code"), pair.next_command()), (Some("execution_indeterminate"), None));
}

#[test]
fn commands_may_use_the_reserve_and_then_wait() {
    let mut pair = Pair::connected(config());
    while pair.runner.has_room() {
        pair.emit(1);
    }
    assert_eq!(pair.runner.durable().outbox_bytes(), 47 * 130);
    pair.execute(snapshot(1), 20);
    pair.send(ToRunner::Command(snapshot(2)));
    pair.send(ToRunner::Ping);
    assert_eq!(pair.next_command(), None);
    assert!(pair.sent().ends_with("67 pong"));
    pair.ack(67);
    assert_eq!((pair.next_command(), pair.runner.has_room()), (Some(snapshot(2)), true));
}

fn ending(kind: CommandType) -> (Pair, CommandResult) {
    let mut pair = Pair::connected(config());
    pair.execute(command(1, kind, json!({})), 0);
    let result = pair.result();
    (pair, result)
}

#[test]
fn a_shutdown_finishes_the_stored_state_and_a_suspend_does_not() {
    for (kind, relaunched) in
        [(CommandType::RunnerShutdown, Some(Ok(()))), (CommandType::RunnerSuspend, None)]
    {
        let (mut pair, result) = ending(kind);
        pair.send(ToRunner::Ping);
        assert_eq!(pair.exit(), None);
        pair.send(ToRunner::result_ack(&result, None));
        assert_eq!(pair.exit(), Some(Ok(())));
        assert_eq!(Pair::launch(config(), pair.disk).exit(), relaunched);
    }
}

#[test]
fn a_suspend_must_be_acknowledged_and_can_be_repeated_to_the_next_process() {
    let suspend = CommandType::RunnerSuspend;
    let (mut pair, _) = ending(suspend);
    pair.send(ToRunner::Command(snapshot(2)));
    assert_eq!(pair.exit(), Some(Err(Fatal::CommandOutOfTurn)));

    let (mut pair, result) = ending(suspend);
    assert_eq!((pair.tick(), pair.exit()), (2 * SECOND, Some(Err(Fatal::EndUnacknowledged))));

    let mut pair = Pair::launch(config(), pair.disk);
    pair.connect(|welcome| welcome.pending_commands = vec![command(1, suspend, json!({}))]);
    assert_eq!(pair.result(), result);
    pair.send(ToRunner::result_ack(&result, None));
    assert_eq!(pair.exit(), Some(Ok(())));
}
