use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use super::{Tally, simulate};

/// Plays each seed, and fails with those that did.
fn play(seeds: impl IntoIterator<Item = u64>) -> Rc<Tally> {
    let tally = Rc::default();
    let fails = |seed: &u64| {
        let failed = catch_unwind(AssertUnwindSafe(|| simulate(*seed, &tally))).is_err();
        failed.then(|| eprintln!("That was seed {seed}.")).is_some()
    };
    let failed = Vec::from_iter(seeds.into_iter().filter(fails).take(100));
    assert!(failed.is_empty(), "seeds {failed:?} failed. To follow one, see docs/testing.md");
    tally
}

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let tally = play(0..200).take();
    // A change that kept schedules from getting this far would leave the checkers nothing to check.
    for expected in [
        "commit fenced",
        "commit repeated",
        "decision answered",
        "hold: tool_outcome_unknown",
        "lease lost",
        "receipt looked up",
        "run failed",
        "run stopped",
        "run succeeded",
        "steer delivered",
        "takeover in mid-turn",
        "takeover with a Stop waiting",
        "warm handoff",
    ] {
        assert!(tally.contains_key(expected), "no {expected} in {tally:#?}");
    }
}

/// A change to the model can give a seed another schedule, which may no longer reach its fault.
#[test]
fn the_seeds_that_found_faults_pass() {
    // A command that a forced Stop had withdrawn before its commit was sent.
    play([107, 533, 1007, 1200]);
    // A server turned idle with a run from a claim whose reply was lost, and then died unwatched.
    play([717, 1253, 1353, 1563]);
    // A run was left without an owner, and no server was told.
    play([75478, 84652]);
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || Vec::from_iter((0..8).map(|seed| simulate(seed, &Rc::default())));
    let (first, elsewhere) = (digests(), std::thread::spawn(digests).join().unwrap());
    assert_eq!(first, elsewhere);
    assert_ne!(first[0], first[1]);
}

/// `HOLDOVER_SEEDS` is one seed, or a range such as `0..1000000`.
#[test]
#[ignore = "plays as many seeds as it is given"]
fn campaign() {
    let given = std::env::var("HOLDOVER_SEEDS").unwrap_or("200..400".into());
    let number = |text: &str| text.parse().expect("HOLDOVER_SEEDS is a number or a range");
    let seeds: Range<u64> = match given.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&given)..number(&given) + 1,
    };
    println!("seeds {seeds:?}: {:#?}", play(seeds.clone()).take());
}
