//! The last hour by the minute, for the console's charts. Servers exchange counts and not
//! percentiles, since only counts can be added up.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MINUTES: i64 = 60;
const BUCKETS: usize = 17;
const FIRST_BOUND: f64 = 0.000_25;

/// The upper bounds of the latency buckets, in seconds: from 0.25 ms to 16 s.
pub(super) fn bounds() -> impl Iterator<Item = f64> {
    (0..BUCKETS).map(bound)
}

fn bound(bucket: usize) -> f64 {
    FIRST_BOUND * f64::from(1 << bucket)
}

/// By minutes since 1970.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recent(BTreeMap<i64, Tally>);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    /// The last bucket also has whatever was slower.
    checkpoints: [u64; BUCKETS],
    takeovers: u64,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Minute {
    #[schemars(with = "holdover_config::schema::Time")]
    pub at: Timestamp,
    pub checkpoints: u64,
    /// Estimated from buckets that double in width. Null without a checkpoint.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub takeovers: u64,
}

impl Recent {
    fn tally(&mut self, now: Timestamp) -> &mut Tally {
        let minute = now.as_second() / 60;
        if !self.0.contains_key(&minute) {
            self.0.retain(|other, _| (minute - other).abs() < MINUTES);
        }
        self.0.entry(minute).or_default()
    }

    pub(super) fn add_checkpoint(&mut self, now: Timestamp, latency: Duration) {
        let bucket = bounds().position(|bound| latency.as_secs_f64() <= bound);
        self.tally(now).checkpoints[bucket.unwrap_or(BUCKETS - 1)] += 1;
    }

    pub(super) fn add_takeover(&mut self, now: Timestamp) {
        self.tally(now).takeovers += 1;
    }

    pub fn merge(&mut self, other: Self) {
        for (minute, theirs) in other.0 {
            let ours = self.0.entry(minute).or_default();
            ours.takeovers += theirs.takeovers;
            ours.checkpoints.iter_mut().zip(theirs.checkpoints).for_each(|(sum, n)| *sum += n);
        }
    }

    /// The sixty that end with `now`'s, oldest first.
    pub fn minutes(&self, now: Timestamp) -> Vec<Minute> {
        let last = now.as_second() / 60;
        let describe = |minute: i64| {
            let tally = self.0.get(&minute).copied().unwrap_or_default();
            Minute {
                at: Timestamp::from_second(minute * 60).unwrap_or(now),
                checkpoints: tally.checkpoints.iter().sum(),
                p50_ms: tally.quantile_ms(0.5),
                p99_ms: tally.quantile_ms(0.99),
                takeovers: tally.takeovers,
            }
        };
        (last - MINUTES + 1..=last).map(describe).collect()
    }
}

impl Tally {
    /// Takes the checkpoints of a bucket to be spread evenly over it.
    fn quantile_ms(&self, quantile: f64) -> Option<f64> {
        let mut rank = quantile * self.checkpoints.iter().sum::<u64>() as f64;
        for (bucket, count) in self.checkpoints.into_iter().enumerate() {
            let count = count as f64;
            if count > 0.0 && rank <= count {
                let low = bucket.checked_sub(1).map_or(0.0, bound);
                return Some((low + (bound(bucket) - low) * rank / count) * 1000.0);
            }
            rank -= count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    #[test]
    fn percentiles_are_of_all_servers_together() {
        let (mut busy, mut slow) = (Recent::default(), Recent::default());
        (0..96).for_each(|_| busy.add_checkpoint(at(100), Duration::from_micros(1500)));
        (0..4).for_each(|_| slow.add_checkpoint(at(100), Duration::from_millis(100)));
        slow.add_takeover(at(99));
        busy.merge(slow);

        let [.., before, last] = &busy.minutes(at(100))[..] else { panic!() };
        assert_eq!((before.takeovers, before.p50_ms, last.checkpoints), (1, None, 100));
        assert!((1.0..2.0).contains(&last.p50_ms.unwrap()), "{last:?}");
        assert!((64.0..128.0).contains(&last.p99_ms.unwrap()), "{last:?}");
    }

    #[test]
    fn only_an_hour_is_kept() {
        let mut recent = Recent::default();
        (0..500).for_each(|minute| recent.add_checkpoint(at(minute), Duration::MAX));
        assert_eq!(recent.0.len(), 60);
        assert!(recent.minutes(at(499)).iter().all(|minute| minute.checkpoints == 1));
    }
}
