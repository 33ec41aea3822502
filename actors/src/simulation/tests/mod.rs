//! The simulation's tests: random schedules here, scripted ones, and the modelled store's contract.

mod contract;
mod scripted;

use std::num::NonZero;
use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use strum::VariantArray;

use super::executor::digest_of;
use super::incident::{Counts, Incident};
use super::simulate;

const SEEDS_PER_PROGRESS_LINE: u64 = 10_000;

/// The results of the seeds played so far.
#[derive(Default)]
struct Campaign {
    played: u64,
    failed: Vec<u64>,
    incidents: Counts,
}

impl Campaign {
    /// Plays every seed, on all cores, and then fails with those that did.
    fn play(&mut self, seeds: Range<u64>) {
        let (began, seeds, campaign) = (Instant::now(), Mutex::new(seeds), Mutex::new(&mut *self));
        let next_seed = || seeds.lock().next();
        let work = || {
            while let Some(seed) = next_seed() {
                let incidents = catch_unwind(|| simulate(seed)).ok();
                campaign.lock().record(seed, incidents, began);
            }
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        self.failed.sort();
        let failed = &self.failed;
        assert!(failed.is_empty(), "seeds {failed:?} failed. To follow one, see docs/testing.md");
    }

    /// `incidents` is `None` if the seed failed.
    fn record(&mut self, seed: u64, incidents: Option<Counts>, began: Instant) {
        if incidents.is_none() {
            eprintln!("That was seed {seed}.");
            self.failed.push(seed);
        }
        for (incident, count) in incidents.into_iter().flatten() {
            *self.incidents.entry(incident).or_default() += count;
        }
        self.played += 1;
        if self.played.is_multiple_of(SEEDS_PER_PROGRESS_LINE) {
            let (played, failed) = (self.played, self.failed.len());
            println!("{played} seeds in {:.0?}, of which {failed} failed", began.elapsed());
        }
    }

    fn unseen(&self) -> Vec<&Incident> {
        Incident::VARIANTS.iter().filter(|it| !self.incidents.contains_key(it)).collect()
    }
}

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let mut campaign = Campaign::default();
    campaign.play(0..200);
    // The rarest incidents are in one schedule of some hundreds.
    while !campaign.unseen().is_empty() && campaign.played < 3000 {
        campaign.play(campaign.played..campaign.played + 20);
    }
    assert!(campaign.unseen().is_empty(), "no schedule had {:?}", campaign.unseen());
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || Vec::from_iter((0..8).map(|seed| digest_of(|| _ = simulate(seed))));
    let (first, elsewhere) = (digests(), thread::spawn(digests).join().unwrap());
    assert_eq!(first, elsewhere);
    assert_ne!(first[0], first[1]);
}

/// `HOLDOVER_SEEDS` is one seed, or a range such as `0..1000000`.
#[test]
#[ignore = "plays as many seeds as it is given"]
fn campaign() {
    let given = std::env::var("HOLDOVER_SEEDS").unwrap_or("3000..3100".into());
    let number = |text: &str| text.parse().expect("HOLDOVER_SEEDS is a number or a range");
    let seeds: Range<u64> = match given.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&given)..number(&given) + 1,
    };
    let mut campaign = Campaign::default();
    campaign.play(seeds.clone());
    println!("seeds {seeds:?} passed, with {:#?}", campaign.incidents);
}
