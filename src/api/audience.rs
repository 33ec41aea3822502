//! How many follow runs at this server. A view token is given to strangers, so no one run may take
//! all the seats.

use std::collections::HashMap;
use std::sync::Arc;

use holdover_config::Config;
use holdover_storage::RunId;
use parking_lot::Mutex;

use super::problem::{Code, Problem};

#[derive(Default)]
pub(crate) struct Audience(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    in_all: usize,
    by_run: HashMap<RunId, usize>,
}

/// Is given back when it is dropped.
pub(super) struct Seat {
    taken: Arc<Mutex<Taken>>,
    run: RunId,
}

impl Audience {
    pub(super) fn seat(&self, run: RunId, config: &Config) -> Result<Seat, Problem> {
        let full = |who: &str, setting: &str| {
            let detail = format!("{who} as many viewers as {setting} allows. Try again.");
            Err(Problem::new(Code::AtCapacity, detail))
        };
        let mut taken = self.0.lock();
        if taken.by_run.get(&run).copied().unwrap_or(0) >= config.max_viewers_per_run {
            return full("This run has", "max_viewers_per_run");
        } else if taken.in_all >= config.max_viewers {
            return full("This server has", "max_viewers");
        }
        taken.in_all += 1;
        *taken.by_run.entry(run).or_default() += 1;
        Ok(Seat { taken: self.0.clone(), run })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        taken.in_all -= 1;
        if let Some(others @ 1..) = taken.by_run.remove(&self.run).map(|seats| seats - 1) {
            taken.by_run.insert(self.run, others);
        }
    }
}
