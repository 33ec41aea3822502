//! What is offered, and when. The load is open loop: no offer waits for an earlier one.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::report::Report;

const TICK: Duration = Duration::from_millis(100);
const ADMIT_EVERY: Duration = Duration::from_secs(5);
pub const LEASE: Duration = Duration::from_secs(60);
const RENEW_EVERY: Duration = Duration::from_secs(20);
const PENDING_LIMIT: usize = 500;
/// What that limit leaves for requests beside a wave of 300.
const PENDING_BESIDE_A_WAVE: usize = 200;

#[derive(Debug, Clone, Args)]
pub struct Options {
    /// Active runs, each of which commits a control once in each interval
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..=100_000))]
    controllers: u32,
    /// Finished tasks, each with a past run [default: 10000]
    #[arg(long, value_parser = value_parser!(u32).range(..=10_000_000))]
    history: Option<u32>,
    /// How long each arm offers load [default: 65s]
    #[arg(long, value_parser = span)]
    duration: Option<Duration>,
    /// The time between one run's controls [default: 5s]
    #[arg(long, value_parser = span)]
    interval: Option<Duration>,
    /// The size of the checkpoint pool. A server's is 3
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=32))]
    checkpoint_connections: u8,
    /// Fill payloads with one letter, as Paperclip's benchmark does, rather than at random
    #[arg(long)]
    compressible: bool,
    /// Keep each run's snapshot the same, as Paperclip's benchmark does. Holdover then skips it
    #[arg(long)]
    unchanged_snapshots: bool,
}

fn span(text: &str) -> Result<Duration, String> {
    let span = holdover_config::duration::parse(text).map_err(|error| error.to_string())?;
    let fits = (TICK..=Duration::from_secs(3600)).contains(&span);
    fits.then_some(span).ok_or_else(|| "must be between 100ms and 1h".into())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// Controls are spread evenly over each interval.
    Steady,
    /// All come at once at the end of each interval, beside a fifth of the requests.
    Burst,
}

/// What the options left open is decided by this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Full,
    Quick,
    /// One of the ten arms that a quick comparison has to fit in.
    QuickComparison,
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub mode: Mode,
    pub controllers: usize,
    pub history: usize,
    pub duration: Duration,
    pub interval: Duration,
    pub checkpoint_connections: usize,
    pub compressible: bool,
    pub unchanged_snapshots: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    ReadRun,
    ListRuns,
    ReadHead,
    Write,
    Admit,
    Control,
    Renew,
}

impl Operation {
    pub fn is_read(self) -> bool {
        matches!(self, Self::ReadRun | Self::ListRuns | Self::ReadHead)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Offer {
    /// From the start of the stretch.
    pub due: Duration,
    pub operation: Operation,
    /// The run that it is about.
    pub controller: usize,
}

impl Options {
    pub fn plan(&self, mode: Mode, length: Length) -> Plan {
        let (history, duration, interval) = match (length, mode) {
            (Length::Full, _) => (10_000, 65, 5),
            (Length::Quick, _) => (10_000, 15, 5),
            (Length::QuickComparison, Mode::Steady) => (1_000, 1, 5),
            (Length::QuickComparison, Mode::Burst) => (1_000, 1, 1),
        };
        Plan {
            mode,
            controllers: self.controllers as usize,
            history: self.history.unwrap_or(history) as usize,
            duration: self.duration.unwrap_or(Duration::from_secs(duration)),
            interval: self.interval.unwrap_or(Duration::from_secs(interval)),
            checkpoint_connections: self.checkpoint_connections.into(),
            compressible: self.compressible,
            unchanged_snapshots: self.unchanged_snapshots,
        }
    }
}

impl Plan {
    pub fn name(&self) -> &'static str {
        self.mode.into()
    }

    pub fn describe(&self, report: &mut Report) {
        report.setting("controllers", self.controllers);
        report.setting("history", self.history);
        report.setting("duration", humantime::format_duration(self.duration));
        let interval = humantime::format_duration(self.interval);
        report.setting(&format!("{}_interval", self.name()), interval);
        report.setting("checkpoint_connections", self.checkpoint_connections);
        report.setting("payloads", if self.compressible { "compressible" } else { "random" });
        report
            .setting("snapshots", if self.unchanged_snapshots { "unchanged" } else { "changing" });
    }

    /// An offer that finds this many operations pending is dropped.
    pub fn pending_limit(&self) -> usize {
        match self.mode {
            Mode::Steady => PENDING_LIMIT,
            Mode::Burst => PENDING_LIMIT.max(self.controllers + PENDING_BESIDE_A_WAVE),
        }
    }

    /// The whole workload, in order. Only the baseline has leases of its own to renew.
    pub fn mixed(&self, renewals: bool) -> impl Iterator<Item = Offer> {
        let every = |period| times(period, self.duration);
        let mut others: Vec<Offer> = self.requests().collect();
        others.extend(every(ADMIT_EVERY).map(|due| offer(due, Operation::Admit, 0)));
        let rounds = every(RENEW_EVERY).filter(|_| renewals);
        others.extend(rounds.flat_map(|due| self.everyone(due, Operation::Renew)));
        others.sort_by_key(|offer| offer.due);

        // The controls can be many millions, so they are merged in as they come due.
        let mut others = others.into_iter().peekable();
        let mut controls = self.controls(self.duration).peekable();
        std::iter::from_fn(move || {
            let next = controls.peek().map_or(Duration::MAX, |control| control.due);
            others.next_if(|other| other.due <= next).or_else(|| controls.next())
        })
    }

    pub fn controls(&self, length: Duration) -> Box<dyn Iterator<Item = Offer> + '_> {
        match self.mode {
            Mode::Burst => {
                let waves = times(self.interval.min(length), length);
                Box::new(waves.flat_map(|due| self.everyone(due, Operation::Control)))
            }
            Mode::Steady => {
                let dues = times((self.interval / self.controllers as u32).min(length), length);
                let runs = (0..self.controllers).cycle();
                Box::new(dues.zip(runs).map(|(due, run)| offer(due, Operation::Control, run)))
            }
        }
    }

    pub fn everyone(&self, due: Duration, operation: Operation) -> impl Iterator<Item = Offer> {
        (0..self.controllers).map(move |controller| offer(due, operation, controller))
    }

    /// A clump on each tick: of every twelve, seven lookups, two lists, a head and two writes.
    pub fn requests(&self) -> impl Iterator<Item = Offer> {
        let clump = if self.mode == Mode::Steady { 60 } else { 12 };
        let dues = times(TICK, self.duration).flat_map(move |due| std::iter::repeat_n(due, clump));
        dues.enumerate().map(|(number, due)| {
            let operation = match number % 12 {
                0..7 => Operation::ReadRun,
                7..9 => Operation::ListRuns,
                9 => Operation::ReadHead,
                _ => Operation::Write,
            };
            // Consecutive dozens are shifted by one, or each run would meet only one kind.
            offer(due, operation, (number + number / 12) % self.controllers)
        })
    }
}

fn offer(due: Duration, operation: Operation, controller: usize) -> Offer {
    Offer { due, operation, controller }
}

/// The multiples of `period`, up to and including `length`.
fn times(period: Duration, length: Duration) -> impl Iterator<Item = Duration> {
    (1..=u32::MAX).map(move |count| period * count).take_while(move |due| *due <= length)
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::Operation::*;
    use super::*;

    #[test]
    fn the_default_offers_are_paperclips() {
        let matches = Options::augment_args(clap::Command::new("load")).get_matches_from(["load"]);
        let options = Options::from_arg_matches(&matches).unwrap();
        let counts = |mode| {
            let offers: Vec<_> = options.plan(mode, Length::Full).mixed(true).collect();
            assert!(offers.is_sorted_by_key(|offer| offer.due));
            [ReadRun, ListRuns, ReadHead, Write, Admit, Control, Renew]
                .map(|kind| offers.iter().filter(|offer| offer.operation == kind).count())
        };
        assert_eq!(counts(Mode::Steady), [22_750, 6_500, 3_250, 6_500, 13, 3_900, 900]);
        assert_eq!(counts(Mode::Burst), [4_550, 1_300, 650, 1_300, 13, 3_900, 900]);
    }
}
