//! Runs whose environment can fail to answer.

use holdover_storage::Status;

use super::STREAMING;
use super::bench::{Bench, LINK};
use crate::environment::{Fault, Presence, Process};
use crate::run::machine::{Effect, Input, News};

const SSH: &str = "environment = 'ssh'";
const ALIVE: Presence = Presence::Alive(Process { pid: 7, start: 7 });

impl Bench {
    /// Each launch's number, and whether it may have been tried before.
    fn launches(&self) -> Vec<(u32, bool)> {
        let launches = self.effects.iter().filter_map(|effect| match effect {
            Effect::Launch(launch) => Some((launch.place.launch, launch.repeated)),
            _ => None,
        });
        launches.collect()
    }

    /// Lets time pass, while nothing that the environment is asked gets through.
    fn wait_cut_off(&mut self, seconds: u64) {
        self.wait_with(seconds, &Err(Fault::new("no route")));
    }

    /// Lets time pass until the environment is asked something.
    fn wait_for_question(&mut self) {
        while !self.machine.volatile.asking_environment {
            self.now = self.now.max(self.machine.deadline().unwrap());
            self.input(Input::Tick);
        }
    }
}

#[test]
fn a_launch_that_gets_no_answer_is_repeated_and_held_until_there_is_one() {
    let mut bench = Bench::admitted(SSH);
    bench.answer(Err(Fault::new("no route")));
    assert_eq!(bench.stored.summary.waiting.as_ref().unwrap().kind, "environment");
    bench.wait_cut_off(1000);
    assert_eq!(bench.hold_code(), Some("environment_unreachable"));
    let launches = bench.launches();
    assert_eq!(launches[..2], [(1, false), (1, true)]);
    assert!(launches.len() < 80 && launches.iter().all(|(number, _)| *number == 1));

    bench.wait(16, &ALIVE);
    assert_eq!((bench.hold_code(), bench.stored.status), (None, Status::Starting));
}

#[test]
fn a_runner_that_never_connects_is_replaced_only_on_proof() {
    let mut bench = Bench::admitted(SSH);
    bench.presence(ALIVE);
    bench.wait(1000, &ALIVE);
    bench.take_over(News::default());
    bench.answer(Err(Fault::new("no route")));
    bench.wait_cut_off(1000);
    assert_eq!((bench.hold_code(), bench.launches()), (Some("environment_unreachable"), vec![]));

    bench.wait_for_question();
    bench.presence(Presence::Removed);
    assert_eq!((bench.hold_code(), bench.launches()), (None, vec![(2, false)]));
}

#[test]
fn a_runner_that_connects_after_its_launch_went_unanswered_is_looked_up_once() {
    let mut bench = Bench::admitted(SSH);
    bench.answer(Err(Fault::new("no route")));
    bench.connect(STREAMING);
    bench.wait(30, &ALIVE);
    let probes = bench.effects.iter().filter(|effect| matches!(effect, Effect::Probe { .. }));
    assert_eq!((probes.count(), bench.launches().len()), (1, 1));
    assert_eq!(bench.stored.summary.runner.unwrap().pid, Some(7));
}

#[test]
fn a_slow_launch_does_not_use_up_the_start_timeout() {
    let mut bench = Bench::admitted(SSH);
    bench.now += std::time::Duration::from_secs(100);
    bench.input(Input::Tick);
    bench.presence(ALIVE);
    bench.wait(59, &ALIVE);
    assert!(!bench.effects.iter().any(|effect| matches!(effect, Effect::Terminate { .. })));
}

#[test]
fn a_successor_knows_that_a_launch_may_have_been_made_and_an_absent_task_may_yet_come() {
    let mut bench = Bench::admitted(SSH);
    bench.take_over(News::default());
    bench.presence(Presence::Absent);
    bench.wait(59, &Presence::Absent);
    assert_eq!(bench.launches(), [(1, true)]);
}

#[test]
fn a_turn_is_held_when_its_environment_is_cut_off_and_fails_when_its_task_is_gone() {
    let mut bench = Bench::in_turn(SSH, STREAMING);
    bench.input(Input::Detached { link: LINK, refusal: None });
    bench.wait_cut_off(430);
    assert_eq!((bench.hold_code(), bench.launches()), (Some("runner_unreachable"), vec![]));
    bench.wait_for_question();
    bench.presence(Presence::Absent);
    assert_eq!(bench.stored.status, Status::Failed);
}

#[test]
fn clearing_up_is_tried_a_few_times_even_while_the_runner_stays_connected() {
    let mut bench = Bench::in_turn(SSH, STREAMING);
    bench.input(Input::News(bench.stop(true)));
    bench.answer(Err(Fault::new("no route")));
    bench.wait_cut_off(60);
    let tries = bench.effects.iter().filter(|effect| matches!(effect, Effect::Terminate { .. }));
    assert_eq!((tries.count(), bench.effects.last()), (6, Some(&Effect::Close)));
}

#[test]
fn a_prepare_command_may_outlast_the_start_timeout() {
    let mut bench = Bench::admitted("prepare = ['git']");
    bench.presence(ALIVE);
    bench.connect(STREAMING);
    bench.wait(899, &ALIVE);
    assert_eq!(bench.stored.status, Status::Starting);
    bench.wait(1, &ALIVE);
    assert_eq!((bench.stored.status, bench.launches().len()), (Status::Failed, 1));
}
