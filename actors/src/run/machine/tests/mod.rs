//! The machine alone, through a turn and its takeovers.

mod bench;
mod follow_up;
mod goal;
mod remote;

use holdover_protocol::command::CommandType;
use holdover_storage::Status;
use serde_json::json;

use self::bench::{Bench, LINK};
use super::{Effect, Input, News};
use crate::decision::Control;
use crate::environment::{Presence, Process};
use crate::log::Body;
use crate::run::state::HelloAnswer;

const STREAMING: Option<u64> = Some(16 << 20);
const TOOL: &str = "tools = ['pay']";

#[test]
fn nothing_is_acknowledged_shown_or_called_before_its_commit() {
    let mut bench = Bench::in_turn(TOOL, STREAMING);
    bench.stalled = true;
    bench.call_tool();
    bench.delta();
    assert_eq!(bench.effects, []);

    bench.take_over(News::default());
    assert_eq!(bench.calls(), 0, "the call was never committed, so it has to be replayed");
    bench.connect(STREAMING);
    bench.call_tool();
    assert_eq!((bench.acks(), bench.calls()), (1, 1));
}

#[test]
fn streamed_text_is_shown_at_once_and_costs_no_commit_and_no_timer() {
    let mut bench = Bench::in_turn("", STREAMING);
    (0..8192).for_each(|_| bench.delta());
    assert_eq!((bench.commits.len(), bench.acks(), bench.effects.len()), (0, 0, 8192));
    assert_eq!(bench.machine.deadline(), None);

    bench.usage(1);
    assert_eq!(bench.commits[0].log[0].body, Body::Text { message: 1, text: "x".repeat(8192) });
}

#[test]
fn a_stop_and_wait_batch_is_one_append_before_its_ack() {
    let mut bench = Bench::in_turn("", None);
    for _ in 0..2 {
        (0..128).for_each(|_| bench.delta());
        bench.pong(None);
    }
    assert_eq!((bench.commits.len(), bench.acks()), (2, 2));
    let last = &bench.commits[1];
    assert!(last.state.is_none() && last.added_parts.is_empty() && last.view.is_none());
}

#[test]
fn dropped_deltas_are_acknowledged_from_memory_and_skipped_by_a_successor() {
    let mut bench = Bench::in_turn("keep_deltas = false", None);
    (0..25).for_each(|_| bench.delta());
    bench.pong(None);
    assert_eq!((bench.commits.len(), bench.acks()), (0, 1));

    bench.take_over(News::default());
    bench.connect(None);
    bench.next_event += 25;
    bench.event("item.completed", json!({ "kind": "agentMessage", "itemId": "m", "text": "all" }));
    bench.pong(None);
    let whole = Body::Text { message: 1, text: "all".into() };
    assert_eq!(bench.commits.last().unwrap().log[0].body, whole);
}

#[test]
fn a_successor_resends_the_same_command_and_starts_no_second_turn() {
    let mut bench = Bench::admitted("");
    bench.connect(STREAMING);
    bench.complete(CommandType::RunPrepare, json!({}));
    bench.complete(CommandType::SessionOpen, json!({ "providerSessionId": "thread" }));
    let start = bench.commands().pop().unwrap().clone();
    assert_eq!(start.kind, CommandType::TurnStart);

    bench.wait(30, &Presence::Unknown);
    bench.take_over(News::default());
    bench.connect(STREAMING);
    assert_eq!(bench.commands(), [&start]);
}

#[test]
fn a_ticket_is_refused_once_its_welcome_is_known_to_have_arrived() {
    let mut bench = Bench::admitted("");
    let with_ticket = bench.hello();
    bench.connect(STREAMING);
    assert!(matches!(bench.machine.answer_hello(&with_ticket, bench.now), HelloAnswer::Refused(_)));
}

#[test]
fn a_stop_found_at_takeover_outranks_a_pending_call_and_a_normal_ending() {
    let mut bench = Bench::in_turn(TOOL, STREAMING);
    bench.call_tool();
    bench.take_over(bench.stop(false));
    bench.connect(STREAMING);
    assert_eq!((bench.calls(), bench.command_kinds()), (0, vec![CommandType::TurnInterrupt]));

    bench.event("turn.completed", json!({}));
    bench.event("run.terminal", json!({}));
    assert_eq!(bench.stored.status, Status::Stopped);
}

#[test]
fn a_command_that_is_withdrawn_before_its_commit_is_not_sent() {
    let mut bench = Bench::in_turn("", STREAMING);
    let steer = (1, Control::Steer { text: "left".into() });
    let news = News { controls: vec![steer], ..News::default() };
    bench.machine.handle(Input::News(news), bench.now);
    bench.input(Input::News(bench.stop(true)));
    assert_eq!((bench.stored.status, bench.command_kinds()), (Status::Stopped, vec![]));
}

#[test]
fn an_ignored_stop_ends_the_agent_and_then_the_runner() {
    let mut bench = Bench::in_turn("", STREAMING);
    bench.input(Input::News(bench.stop(false)));
    bench.wait(10, &Presence::Unknown);
    assert_eq!(bench.command_kinds(), [CommandType::TurnInterrupt, CommandType::TurnStop]);
    assert_eq!(bench.stored.status, Status::Stopping);

    bench.wait(10, &Presence::Removed);
    assert_eq!(
        (bench.stored.status, bench.effects.last()),
        (Status::Stopped, Some(&Effect::Close))
    );
}

#[test]
fn an_absent_runner_is_held_only_past_its_grace_which_takeovers_do_not_restart() {
    let mut bench = Bench::in_turn("", STREAMING);
    bench.input(Input::Detached { link: LINK, refusal: None });
    bench.wait(300, &Presence::Unknown);
    bench.take_over(News::default());
    bench.wait(120, &Presence::Unknown);
    assert_eq!(bench.hold_code(), None);
    bench.wait(10, &Presence::Unknown);
    assert_eq!(bench.hold_code(), Some("runner_unreachable"));

    bench.connect(STREAMING);
    assert_eq!(bench.stored.status, Status::Running);
}

#[test]
fn a_dead_runner_is_replaced_before_the_turn_and_never_during_it() {
    let exited = || Presence::Exited { diagnostics: String::new() };
    let launches =
        |bench: &Bench| bench.effects.iter().filter(|e| matches!(e, Effect::Launch(_))).count();
    let mut starting = Bench::admitted("");
    (0..5).for_each(|_| starting.presence(exited()));
    assert_eq!((launches(&starting), starting.stored.status), (5, Status::Failed));

    let mut running = Bench::in_turn("", STREAMING);
    running.input(Input::Detached { link: LINK, refusal: None });
    running.presence(exited());
    assert_eq!((launches(&running), running.stored.status), (0, Status::Failed));
}

#[test]
fn events_that_the_database_lacks_end_in_a_hold_and_not_a_loop() {
    let mut bench = Bench::in_turn("", STREAMING);
    bench.next_event += 5;
    for _ in 0..2 {
        bench.delta();
        bench.connect(STREAMING);
    }
    bench.delta();
    assert_eq!(bench.hold_code(), Some("events_missing"));
    assert!(matches!(
        bench.machine.answer_hello(&bench.hello(), bench.now),
        HelloAnswer::Refused(_)
    ));
}

#[test]
fn usage_is_counted_once_and_a_budget_stops_the_turn_with_the_report_that_crosses_it() {
    let mut bench = Bench::in_turn("budget.max_tokens = 100", STREAMING);
    for total in [60, 60, 100] {
        bench.usage(total);
    }
    assert_eq!(bench.stored.status, Status::Running);
    bench.usage(101);
    assert_eq!(bench.command_kinds(), [CommandType::TurnInterrupt]);
    let receipts = bench.commits.iter().flat_map(|writes| &writes.receipts);
    assert_eq!(receipts.map(|(_, counts)| counts.input_tokens).collect::<Vec<_>>(), [60, 40, 1]);
}

#[test]
fn a_turn_that_ended_in_time_during_an_outage_is_not_over_its_budget() {
    for (ended, status) in [(true, Status::Succeeded), (false, Status::Stopping)] {
        let mut bench = Bench::in_turn("budget.max_duration = '60s'", STREAMING);
        bench.now += std::time::Duration::from_secs(100);
        bench.take_over(News::default());
        bench.wait(1, &Presence::Unknown);
        bench.connect(STREAMING);
        if ended {
            bench.event("turn.completed", json!({}));
            bench.event("run.terminal", json!({}));
        }
        bench.wait(0, &Presence::Unknown);
        assert_eq!(bench.stored.status, status);
    }
}

#[test]
fn an_agent_that_fails_to_open_a_new_session_is_launched_again() {
    let mut bench = Bench::admitted("");
    bench.presence(Presence::Alive(Process { pid: 7, start: 7 }));
    bench.connect(STREAMING);
    bench.complete(CommandType::RunPrepare, json!({}));
    bench.complete(CommandType::SessionOpen, json!({ "status": "rejected" }));
    assert!(
        matches!(bench.effects.last(), Some(Effect::Launch(launch)) if launch.place.launch == 2)
    );
}

#[test]
fn launches_that_find_claudes_ports_in_use_outlast_a_closed_connection() {
    let mut bench = Bench::of_agent(
        "paperclip_runner = ['r']\ncommand = ['/node', '/sidecar']\nmodel = 'm'\n\
         permissions = 'allow'\npaperclip = { provider = 'claude', packages = '/p' }",
    );
    let alive = Presence::Alive(Process { pid: 7, start: 7 });
    let message = "rejected (retryable=false, classification=provider_lifetime_owned)";
    for launch in 1..=5 {
        bench.presence(alive.clone());
        bench.connect(None);
        bench.complete(CommandType::RunPrepare, json!({}));
        bench.complete(
            CommandType::SessionOpen,
            json!({ "status": "rejected", "message": message }),
        );
        if launch < 5 {
            bench.wait(10, &alive);
            bench.take_over(News::default());
            bench.wait(9, &alive);
            assert_eq!(
                (bench.machine.core.launches, bench.stored.status),
                (launch, Status::Starting)
            );
            bench.wait(1, &alive);
        }
    }
    assert_eq!((bench.machine.core.launches, bench.stored.status), (5, Status::Failed));
}

#[test]
fn a_run_is_not_released_in_mid_launch() {
    let mut bench = Bench::admitted("");
    bench.input(Input::Release);
    assert!(!bench.commits.iter().any(|writes| writes.release));
    bench.presence(Presence::Alive(Process { pid: 7, start: 7 }));
    assert!(bench.commits.last().unwrap().release);
}

#[test]
fn a_termination_that_fails_is_tried_again_only_after_a_pause() {
    let mut bench = Bench::in_turn("", STREAMING);
    bench.input(Input::Detached { link: LINK, refusal: None });
    bench.input(Input::News(bench.stop(true)));
    bench.presence(Presence::Unknown);
    bench.wait(1, &Presence::Unknown);
    let tries = bench.effects.iter().filter(|effect| matches!(effect, Effect::Terminate { .. }));
    assert_eq!(tries.count(), 5);
}

#[test]
fn a_flood_of_steers_for_an_absent_runner_does_not_wedge_the_run() {
    let mut bench = Bench::in_turn("", STREAMING);
    bench.input(Input::Detached { link: LINK, refusal: None });
    let controls = (1..=1000).map(|number| (number, Control::Steer { text: "left".into() }));
    bench.input(Input::News(News { controls: controls.collect(), ..News::default() }));
    bench.connect(STREAMING);
    bench.usage(1);
    assert_eq!((bench.commands().len(), bench.acks()), (32, 1));
}

#[test]
fn a_warm_runners_idle_timeout_survives_a_takeover() {
    let mut bench = Bench::in_turn("lifecycle = 'warm'\nidle_timeout = '100s'", STREAMING);
    bench.event("turn.completed", json!({}));
    bench.event("run.terminal", json!({}));
    bench.wait(60, &Presence::Unknown);
    bench.take_over(News::default());
    bench.connect(STREAMING);
    bench.wait(39, &Presence::Unknown);
    assert_eq!(bench.command_kinds(), []);
    bench.wait(1, &Presence::Unknown);
    assert_eq!(bench.command_kinds(), [CommandType::RunnerSuspend]);
}
