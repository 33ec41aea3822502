//! A task's runs go one at a time, in the order of their admission.

use jiff::Timestamp;

use super::task::*;
use crate::harness::wiretap::Wiretap;
use crate::harness::*;
use crate::on_both_runners;

on_both_lifecycles!(
    two_follow_ups_at_once_go_one_after_the_other,
    the_queue_keeps_its_order_through_a_stop_and_a_kill,
);
on_both_runners!(a_run_is_stopped_while_a_runner_is_handed_to_it);

async fn two_follow_ups_at_once_go_one_after_the_other(world: World, lifecycle: Lifecycle) {
    let (task, a, b) = (Task::new(&world), world.serve().await, world.serve().await);
    let (first, cast) = task.play(&a).await;
    // Both have chosen the same place in the queue by the time that either can take it.
    let starting_line = world.database.hold("SELECT FROM tasks FOR UPDATE").await;
    let open = async {
        let waiting = "SELECT FROM pg_stat_activity
            WHERE wait_event_type = 'Lock' AND query LIKE '%INTO tasks%' HAVING count(*) = 2";
        until("both to be admitting", async || world.database.exists(waiting).await).await;
        drop(starting_line);
    };
    let (on_a, on_b, ()) = tokio::join!(task.admit(&a), task.admit(&b), open);

    let scenario = async {
        until("one to begin", async || on_a.has_begun() || on_b.has_begun()).await;
        let (second, third) = if on_a.has_begun() { (&on_a, &on_b) } else { (&on_b, &on_a) };
        let second_cast = second.begins(&a).await;
        lifecycle.expect_continued(&cast, &second_cast);
        assert_eq!(b.show(&third.run).await["waiting_on"]["kind"], "queue");
        assert!(!third.has_begun());
        second.finish(&a).await;

        lifecycle.expect_continued(&second_cast, &third.play(&b).await);
        third.follows(&b, &[&first, second]).await;
        expect_in_order(&a, &[&first, second, third]).await;
    };
    world.with_one_runner(scenario).await;
    expect_spent(&a, &[&first, &on_a, &on_b]).await;
}

async fn the_queue_keeps_its_order_through_a_stop_and_a_kill(world: World, _: Lifecycle) {
    let (task, a, b) = (Task::new(&world), world.serve().await, world.serve().await);
    let first = task.admit(&a).await;
    let (second, stopped) = (task.admit(&b).await, task.admit(&a).await);
    let (third, fourth) = (task.admit(&b).await, task.admit(&a).await);
    first.begins(&a).await;
    for turn in [&second, &stopped, &third, &fourth] {
        let run = a.show(&turn.run).await;
        assert_eq!(
            (&run["status"], &run["waiting_on"]["kind"]),
            (&"queued".into(), &"queue".into())
        );
        turn.open_gate();
    }
    assert_eq!(b.stop(&stopped.run, json!({})).await["status"], "stopped");
    a.kill().await;
    b.kill().await;

    let c = world.serve().await;
    first.open_gate();
    world.with_one_runner(c.succeeded(&fourth.run)).await;
    fourth.follows(&c, &[&first, &second, &third]).await;
    assert!(!stopped.has_begun());
    expect_in_order(&c, &[&first, &second, &third, &fourth]).await;
    expect_spent(&c, &[&first, &second, &third, &fourth]).await;
}

async fn expect_in_order(api: &Api, turns: &[&Turn<'_>]) {
    let mut times = Vec::new();
    for turn in turns {
        let run = api.show(&turn.run).await;
        let time = |field: &str| run[field].as_str().unwrap().parse::<Timestamp>().unwrap();
        // A start is recorded in whole milliseconds.
        times.extend(["started_at", "finished_at"].map(|field| time(field).as_millisecond()));
    }
    assert!(times.is_sorted(), "{times:?}");
}

async fn a_run_is_stopped_while_a_runner_is_handed_to_it(world: World) {
    Lifecycle::Warm.configure(&world);
    let wire = Wiretap::new(&world);
    let (task, server) = (Task::new(&world), wire.serve(&world).await);
    let (first, cast) = task.play(&server).await;
    let mut turns = vec![first];

    for (window, force) in [
        ("command session.snapshot", false),
        ("command run.attach", false),
        ("command_result run.attach", true),
        ("command_result_ack run.attach", false),
        ("warm_transition_activated", false),
        ("warm_transition_activated", true),
    ] {
        eprintln!("stopped at: {window}");
        wire.hold_at(window);
        let stopped = task.admit(&server).await;
        wire.held().await;
        server.stop(&stopped.run, json!({ "force": force })).await;
        let run = server.reaches(&stopped.run, "stopped").await;
        wire.resume();

        let (next, next_cast) = world.with_one_runner(task.play(&server)).await;
        assert_eq!(next_cast.provider_session, cast.provider_session);
        assert_eq!(world.runners(), [next_cast.runner]);
        next.follows(&server, &Vec::from_iter(&turns)).await;
        assert!(!stopped.has_begun());
        assert_eq!(server.show(&run).await["started_at"], Value::Null);
        turns.push(next);
    }
    expect_spent(&server, &Vec::from_iter(&turns)).await;
}
