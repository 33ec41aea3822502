//! What to do next about a call, from its attempts so far.

use std::time::Duration;

use holdover_config::Effect;
use holdover_storage::{Attempt, AttemptState};

/// Of attempts that the endpoint refused, voided or left unanswered.
const MAX_FAILURES: usize = 5;
/// Attempts that died with their servers are not the endpoint's failures, but must end too.
const MAX_ATTEMPTS: usize = 50;
/// For a receipt that is on its way to the database when its deadline passes.
pub(crate) const RECEIPT_MARGIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Give the agent the receipt of the attempt at this index.
    Deliver(usize),
    /// Make an attempt after `pause`. `voided` keys are used up.
    Attempt { number: i32, pause: Duration, voided: usize },
    /// Another caller may yet store a receipt.
    Wait(Duration),
    /// Ask the tool what became of the last attempt.
    LookUp { voided: usize },
    /// Only an operator, or a late receipt, can say what happened.
    Hold,
    /// Tell the agent that the call failed. It is certain to have had no effect.
    GiveUp,
    /// The agent has stopped waiting, and the call is certain to have had no effect.
    Withdraw,
}

/// An operator's word settles everything before it, and starts the count again.
fn unsettled(attempts: &[Attempt]) -> &[Attempt] {
    attempts.rsplit(|attempt| attempt.state == AttemptState::Cleared).next().unwrap_or_default()
}

pub(crate) fn may_have_happened(effect: Effect, attempts: &[Attempt]) -> bool {
    let is_unknown = |it: &Attempt| matches!(it.state, AttemptState::Open | AttemptState::Unknown);
    effect != Effect::Read && unsettled(attempts).iter().any(is_unknown)
}

/// An attempt that this process is still making has a live caller, even under a lost lease.
pub(crate) fn note_own_attempt(attempts: &mut [Attempt], own_number: Option<i32>) {
    if let Some(last) = attempts.last_mut().filter(|last| Some(last.number) == own_number) {
        last.caller_live = true;
        last.time_left = last.time_left.max(RECEIPT_MARGIN);
    }
}

/// `abandoned` says that the agent has stopped waiting for the call.
pub(crate) fn next_step(
    effect: Effect,
    has_lookup: bool,
    abandoned: bool,
    attempts: &[Attempt],
) -> Step {
    match step_after(effect, has_lookup, attempts) {
        Step::Attempt { .. } if abandoned && !may_have_happened(effect, attempts) => Step::Withdraw,
        step => step,
    }
}

fn step_after(effect: Effect, has_lookup: bool, attempts: &[Attempt]) -> Step {
    use AttemptState::{Done, Imported, Open, Refused, Unknown, Voided};

    if let Some(index) = attempts.iter().position(|attempt| attempt.state == Done) {
        return Step::Deliver(index);
    }
    let Some(last) = attempts.last() else {
        return Step::Attempt { number: 1, pause: Duration::ZERO, voided: 0 };
    };
    let voided = attempts.iter().filter(|attempt| attempt.state == Voided).count();
    let unsettled = unsettled(attempts);
    let count = |states: &[_]| unsettled.iter().filter(|a| states.contains(&a.state)).count();
    let failures = count(&[Unknown, Refused, Voided]);

    match last.state {
        // Neither a lookup nor a repeat could name it by its key.
        Imported => Step::Hold,
        Open if last.caller_live && !last.time_left.is_zero() => Step::Wait(last.time_left),
        Open | Unknown if effect == Effect::Once && has_lookup => Step::LookUp { voided },
        Open | Unknown if effect == Effect::Once => Step::Hold,
        _ if failures < MAX_FAILURES && unsettled.len() < MAX_ATTEMPTS => {
            let pause = match last.state {
                Unknown | Refused => Duration::from_millis(125 << failures),
                _ => Duration::ZERO,
            };
            Step::Attempt { number: last.number + 1, pause, voided }
        }
        // Told of a failure, the agent would call again under a new key.
        _ if may_have_happened(effect, attempts) => Step::Hold,
        _ => Step::GiveUp,
    }
}

#[cfg(test)]
mod tests {
    use AttemptState::{Cleared, Done, Open, Refused, Unknown, Voided};
    use holdover_storage::CallId;
    use jiff::Timestamp;

    use super::*;

    fn attempts(states: &[AttemptState]) -> Vec<Attempt> {
        let attempt = |(state, number): (&AttemptState, i32)| Attempt {
            call: CallId::generate(),
            number,
            tool: "t".into(),
            state: *state,
            outcome: None,
            started_at: Timestamp::UNIX_EPOCH,
            deadline: Timestamp::UNIX_EPOCH,
            time_left: Duration::from_secs(9),
            caller_live: false,
        };
        states.iter().zip(1..).map(attempt).collect()
    }

    fn step(effect: Effect, states: &[AttemptState]) -> Step {
        next_step(effect, false, false, &attempts(states))
    }

    fn again(number: i32, voided: usize) -> Step {
        Step::Attempt { number, pause: Duration::ZERO, voided }
    }

    #[test]
    fn a_once_call_is_repeated_only_on_proof_that_it_did_not_happen() {
        assert_eq!(step(Effect::Once, &[Open]), Step::Hold);
        assert_eq!(step(Effect::Once, &[Refused, Unknown]), Step::Hold);
        assert_eq!(
            next_step(Effect::Once, true, false, &attempts(&[Open])),
            Step::LookUp { voided: 0 }
        );
        assert_eq!(step(Effect::Once, &[Cleared]), again(2, 0));
        assert_eq!(step(Effect::Once, &[Voided]), again(2, 1));
        assert_eq!(step(Effect::Once, &[Refused; 5]), Step::GiveUp);
    }

    #[test]
    fn an_abandoned_call_is_withdrawn_unless_it_may_have_happened() {
        let abandoned = |states| next_step(Effect::Idempotent, false, true, &attempts(states));
        assert_eq!(abandoned(&[Refused]), Step::Withdraw);
        assert_eq!(abandoned(&[Open]), again(2, 0));
    }

    #[test]
    fn a_live_caller_is_waited_for_and_a_late_receipt_wins() {
        let mut open = attempts(&[Open]);
        open[0].caller_live = true;
        assert_eq!(
            next_step(Effect::Once, false, false, &open),
            Step::Wait(Duration::from_secs(9))
        );
        assert_eq!(step(Effect::Once, &[Done, Open]), Step::Deliver(0));
    }

    #[test]
    fn repeatable_calls_outlast_many_servers_but_not_a_failing_endpoint() {
        assert_eq!(step(Effect::Idempotent, &[Open; 10]), again(11, 0));
        assert_eq!(
            step(Effect::Idempotent, &[Open, Refused, Refused, Refused, Refused, Refused]),
            Step::Hold
        );
        assert_eq!(step(Effect::Read, &[Unknown; 5]), Step::GiveUp);
    }
}
