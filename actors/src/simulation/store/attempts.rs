//! The intents and receipts of tool calls.

use std::time::Duration;

use holdover_storage::AttemptState::{self, Done, Imported, Open, Refused, Unknown, Unsent};
use holdover_storage::{
    Attempt, AttemptToken, CallId, Intent, Notice, Permission, RunId, ServerId,
};
use jiff::Timestamp;

use super::Store;

pub struct AttemptRow {
    token: AttemptToken,
    caller: ServerId,
    state: AttemptState,
    outcome: Option<Vec<u8>>,
    deadline: Duration,
}

impl Store {
    pub fn begin_attempt(&mut self, intent: &Intent) -> Permission {
        let Intent { fence, call, number, token, .. } = *intent;
        if !self.passes(fence) {
            return Permission::Fenced;
        } else if self.attempts(fence.run, call).iter().any(|attempt| attempt.state == Done) {
            return Permission::Superseded;
        } else if self.runs[&fence.run].stop.is_some() {
            return Permission::Stopped;
        } else if self.paused {
            return Permission::Paused;
        }
        let deadline = self.now + intent.timeout;
        let new = AttemptRow { token, caller: fence.owner, state: Open, outcome: None, deadline };
        let row = self.run(fence.run).attempts.entry((call, number)).or_insert(new);
        if (row.token, row.state) != (token, Open) {
            return Permission::Superseded;
        }
        row.deadline = deadline;
        Permission::Granted
    }

    pub fn end_attempt(&mut self, intent: &Intent, state: AttemptState, outcome: Option<Vec<u8>>) {
        let Intent { fence, call, number, token, .. } = *intent;
        if let Some(row) = self.run(fence.run).attempts.get_mut(&(call, number))
            && row.token == token
            && (row.state == Open || row.state != Done && state == Done)
        {
            (row.state, row.outcome) = (state, outcome);
        }
        if self.head(fence.run).is_some() && !self.passes(fence) {
            self.notices.push(Notice::Wake { run: fence.run });
        }
    }

    pub fn rule_on_attempt(
        &mut self,
        run: RunId,
        call: CallId,
        number: i32,
        state: AttemptState,
        outcome: Option<Vec<u8>>,
    ) -> bool {
        let row = self.run(run).attempts.get_mut(&(call, number));
        let is_unknown = |state| [Open, Unknown, Refused, Unsent, Imported].contains(&state);
        let Some(row) = row.filter(|row| is_unknown(row.state)) else { return false };
        (row.state, row.outcome) = (state, outcome);
        self.notices.push(Notice::Wake { run });
        true
    }

    /// Without the tool's name and the times of day, on which nothing is decided.
    pub fn attempts(&self, run: RunId, call: CallId) -> Vec<Attempt> {
        let rows = self.runs[&run].attempts.range((call, 0)..=(call, i32::MAX));
        let attempt = |((_, number), row): (&(CallId, i32), &AttemptRow)| Attempt {
            call,
            number: *number,
            tool: String::new(),
            state: row.state,
            outcome: row.outcome.clone(),
            started_at: Timestamp::UNIX_EPOCH,
            deadline: Timestamp::UNIX_EPOCH,
            time_left: row.deadline.saturating_sub(self.now),
            caller_live: self.servers.contains_key(&row.caller),
        };
        rows.map(attempt).collect()
    }
}
