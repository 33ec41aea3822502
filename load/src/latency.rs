//! Latencies, as a distribution and over time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How many points a plotted line has at most.
const POINTS: f64 = 130.0;

/// Keeps every sample, at eight bytes each, so percentiles are exact.
#[derive(Debug, Clone, Default)]
pub struct Timings {
    /// Seconds into the arm, and milliseconds taken.
    samples: Vec<(f32, f32)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub count: usize,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    /// Empty unless it is plotted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub over_time: Vec<Point>,
}

/// The operations of one slice of time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub at_s: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Timings {
    /// `at` counts from the start of the arm.
    pub fn record(&mut self, at: Duration, took: Duration) {
        self.samples.push((at.as_secs_f32(), took.as_secs_f32() * 1e3));
    }

    pub fn count(&self) -> usize {
        self.samples.len()
    }

    pub fn summary(&self) -> Latency {
        summarise(&self.samples)
    }

    /// The summary, with points for a plot.
    pub fn plotted(&self) -> Latency {
        let mut samples = self.samples.clone();
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        let width = samples.last().map_or(0.0, |last| f64::from(last.0) / POINTS).max(0.001);
        let slice = |sample: &(f32, f32)| (f64::from(sample.0) / width) as u64;
        let point = |samples: &[(f32, f32)]| {
            let Latency { p50_ms, p99_ms, .. } = summarise(samples);
            Point { at_s: thousandths(samples[0].0), p50_ms, p99_ms }
        };
        let over_time = samples.chunk_by(|a, b| slice(a) == slice(b)).map(point).collect();
        Latency { over_time, ..self.summary() }
    }
}

/// Percentiles are by nearest rank.
fn summarise(samples: &[(f32, f32)]) -> Latency {
    let mut sorted: Vec<f32> = samples.iter().map(|sample| sample.1).collect();
    sorted.sort_by(f32::total_cmp);
    let percentile = |percent: usize| {
        let rank = (sorted.len() * percent).div_ceil(100);
        sorted.get(rank.saturating_sub(1)).copied().map_or(0.0, thousandths)
    };
    Latency {
        count: sorted.len(),
        p50_ms: percentile(50),
        p99_ms: percentile(99),
        max_ms: percentile(100),
        over_time: Vec::new(),
    }
}

fn thousandths(value: f32) -> f64 {
    (f64::from(value) * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_exact_and_a_plot_keeps_a_spike() {
        let mut timings = Timings::default();
        assert_eq!(timings.plotted(), Latency::default());
        for n in (1..=1000).rev() {
            let took = if n == 500 { 5000 } else { n };
            timings.record(Duration::from_millis(n * 10), Duration::from_millis(took));
        }
        let latency = timings.plotted();
        assert_eq!((latency.p50_ms, latency.p99_ms, latency.max_ms), (501.0, 991.0, 5000.0));
        assert!(latency.over_time.len() <= 131);
        let spike = latency.over_time.iter().find(|point| point.p99_ms == 5000.0).unwrap();
        assert!((4.9..=5.0).contains(&spike.at_s));
    }
}
