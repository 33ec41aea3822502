//! A session's running totals. Agents report tokens by the turn, while a controller wants the sum
//! over all the session's processes, so that sum is kept on disk.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::{Cost, Usage};
use holdover_protocol::event::{Tokens, UsageReport};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::provider::Report;

const FILE: &str = "usage.json";

pub struct Meter {
    dir: PathBuf,
    totals: Totals,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    session: String,
    tokens: Tokens,
    /// The agent's own running total.
    stated_cost: f64,
}

impl Meter {
    pub fn open(dir: PathBuf, session: &str) -> Self {
        let stored = std::fs::read(dir.join(FILE)).ok();
        let totals = stored.and_then(|json| serde_json::from_slice::<Totals>(&json).ok());
        let new = || Totals { session: session.into(), ..Totals::default() };
        Self { totals: totals.filter(|totals| totals.session == session).unwrap_or_else(new), dir }
    }

    pub fn on_cost(&mut self, cost: &Cost) -> Option<Report> {
        if cost.currency != "USD" || cost.amount <= 0.0 {
            return None;
        }
        let before = std::mem::replace(&mut self.totals.stated_cost, cost.amount);
        // A total that has fallen has begun again with a new process.
        let rise = if cost.amount < before { cost.amount } else { cost.amount - before };
        self.add(Tokens { provider_cost_usd: rise, ..Tokens::default() })
    }

    pub fn on_turn(&mut self, usage: Option<Usage>, is_partial: bool) -> Vec<Report> {
        let counted = usage.and_then(|usage| self.add(tokens(&usage)));
        let gap = (is_partial || counted.is_none()).then_some(Report::Usage(None));
        counted.into_iter().chain(gap).collect()
    }

    fn add(&mut self, used: Tokens) -> Option<Report> {
        if used == Tokens::default() {
            return None;
        }
        self.totals.tokens.add(used);
        let json = serde_json::to_vec(&self.totals).unwrap_or_default();
        let saved =
            files::create_dir(&self.dir).and_then(|()| files::replace(&self.dir, FILE, &json));
        if let Err(error) = saved {
            tracing::warn!(dir = %self.dir.display(), %error, "the session's usage is not saved");
        }
        let report = UsageReport { cumulative: self.totals.tokens, run_delta: Some(used) };
        Some(Report::Usage(Some(report)))
    }
}

fn tokens(usage: &Usage) -> Tokens {
    let [read, written] =
        [usage.cached_read_tokens, usage.cached_write_tokens].map(Option::unwrap_or_default);
    // Some agents count reasoning as output and some apart, but it is in every total.
    let rest = [usage.input_tokens, read, written]
        .into_iter()
        .fold(usage.total_tokens, u64::saturating_sub);
    Tokens {
        input_tokens: usage.input_tokens,
        output_tokens: usage.output_tokens.max(rest),
        cache_read_tokens: read,
        cache_write_tokens: written,
        provider_cost_usd: 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absurd_cost_does_not_lose_the_saved_totals() {
        let dir = tempfile::tempdir().unwrap();
        let mut meter = Meter::open(dir.path().into(), "session");
        meter.on_turn(Some(Usage::new(7, 5, 2)), false);
        for amount in [f64::MAX, f64::MAX / 2.0] {
            meter.on_cost(&Cost::new(amount, "USD"));
        }
        assert_eq!(Meter::open(dir.path().into(), "session").totals.tokens.input_tokens, 5);
    }
}
