//! What a run has used, and the budgets that stop it.

use holdover_config::Budget;
use holdover_protocol::event::{Tokens, UsageReport};
use holdover_storage::{BY_BUDGET, Counts, Stop};
use jiff::Timestamp;

use super::{Effect, Machine};
use crate::log::Mark;
use crate::run::later;

/// One limit of a budget. It is shown by the name of its setting.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case", prefix = "max_")]
pub(super) enum Limit {
    Tokens,
    CostUsd,
    ToolCalls,
    Duration,
}

impl Machine {
    /// Each receipt is the rise in the provider's running total, so a report that is repeated, as
    /// when a session resumes, adds nothing.
    pub(super) fn on_usage(&mut self, report: Option<UsageReport>) {
        let (Some(report), Some(conversation)) = (report, &mut self.core.conversation) else {
            self.core.usage_has_gaps |= report.is_none();
            return;
        };
        let total = counts(report.cumulative);
        let before = std::mem::replace(&mut conversation.cumulative, total);
        let restarted = total.tokens() < before.tokens();
        let rise = if restarted { total } else { total.zip(before, u64::saturating_sub) };
        self.add_usage(rise);
    }

    /// Behind a bridge the running total starts again with each process, so the turn's own figures
    /// are used. ACPX has a process for each turn, gives the cost only in the total, and sends
    /// zeros in between.
    pub(super) fn on_turn_usage(&mut self, report: Option<UsageReport>) {
        let Some(UsageReport { cumulative, run_delta: Some(turn) }) = report else {
            self.core.usage_has_gaps = true;
            return;
        };
        let priced = if self.spec.is_under_acpx() { cumulative } else { turn };
        let total = counts(Tokens { provider_cost_usd: priced.provider_cost_usd, ..turn });
        self.add_usage(total.zip(self.core.usage.unwrap_or_default(), u64::saturating_sub));
    }

    fn add_usage(&mut self, rise: Counts) {
        if rise == Counts::default() {
            return;
        }
        self.core.usage = Some(self.core.usage.unwrap_or_default().zip(rise, u64::saturating_add));
        self.log(Mark::Usage(rise));
        self.staged.receipts.push((self.cursors.log.marks, rise));
        self.enforce_budgets();
    }

    /// The company's token and cost limits are on its total, which only the database knows.
    pub(super) fn budget(&self) -> Budget {
        let company =
            Budget { max_tokens: None, max_cost_usd: None, ..self.volatile.company_budget };
        self.spec.budget.within(company)
    }

    /// When the turn goes over its `max_duration`.
    pub(super) fn duration_limit(&self) -> Option<Timestamp> {
        Some(later(self.core.started_at?, self.budget().max_duration?))
    }

    pub(super) fn enforce_budgets(&mut self) {
        let (budget, used) = (self.budget(), self.core.usage.unwrap_or_default());
        if budget.max_tokens.is_some_and(|limit| used.tokens() > limit) {
            self.stop_for_budget(Limit::Tokens);
        } else if budget.max_cost_usd.zip(used.cost_usd()).is_some_and(|(limit, cost)| cost > limit)
        {
            self.stop_for_budget(Limit::CostUsd);
        }
        let company = self.volatile.company_budget;
        if company.max_tokens.is_some() || company.max_cost_usd.is_some() {
            self.effects.push(Effect::EnforceCompanyBudget);
        }
    }

    pub(super) fn stop_for_budget(&mut self, limit: Limit) {
        let reason = Some(format!("The run went over its {limit}."));
        self.stop(Stop { by: BY_BUDGET.into(), reason, force: false, requested_at: self.now });
    }
}

pub(super) fn counts(tokens: Tokens) -> Counts {
    Counts {
        input_tokens: tokens.input_tokens,
        output_tokens: tokens.output_tokens,
        cache_read_tokens: tokens.cache_read_tokens,
        cache_write_tokens: tokens.cache_write_tokens,
        cost_micros: (tokens.provider_cost_usd * 1e6).round() as u64,
    }
}
