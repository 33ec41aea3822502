//! What people say to a run that exists: a steer, the resolution of a hold, the answer to a decision.

use holdover_storage::{AttemptState, DecisionRecord, Posted, RunRecord, Slot, Status};
use serde_json::{Value, json};

use super::{RequestError, check_text, fits};
use crate::Controller;
use crate::decision::{Answer, Control, Request};
use crate::hold::Action;
use crate::tools::{MAX_CONTENT_BYTES, ToolOutcome};

impl Controller {
    pub async fn steer(
        &self,
        run: &RunRecord,
        text: String,
        idempotency_key: Option<&str>,
    ) -> Result<(), RequestError> {
        check_text("text", &text)?;
        self.post_to_turn(run, &Control::Steer { text }, idempotency_key).await
    }

    /// `result` is what the agent gets for a call that [`Action::Happened`]. `since` keeps a late
    /// or repeated request from ruling on a later hold. Without it, a ruling on a call is refused
    /// if it could be the repeat of an earlier one.
    pub async fn resolve(
        &self,
        run: &RunRecord,
        action: Action,
        result: Option<Value>,
        since: Option<jiff::Timestamp>,
    ) -> Result<(), RequestError> {
        let hold = run.summary.hold.as_ref().filter(|hold| since.is_none_or(|at| at == hold.since));
        let hold = hold.ok_or(RequestError::NotHeld)?;
        if !hold.actions.contains(&action.to_string()) {
            return Err(RequestError::InvalidAction(hold.actions.join(", ")));
        } else if result.is_some() && action != Action::Happened {
            return Err(RequestError::Invalid("result goes only with the action happened.".into()));
        }
        fits("result", &result, MAX_CONTENT_BYTES)?;
        let store = self.store();
        match (action, hold.call.zip(hold.attempt)) {
            (Action::Fail, _) if run.parked => Ok(store.abandon(run.id, Status::Failed).await?),
            (_, _) if run.parked => Ok(store.unpark(run.id).await?),
            (Action::Happened | Action::NotHappened, Some((call, attempt))) => {
                let told = || json!({ "note": "An operator confirmed that the call took effect." });
                let outcome = ToolOutcome::success(result.unwrap_or_else(told));
                let receipt = run.key.clone()?.seal(Slot::Receipt(call), &outcome);
                let (state, receipt) = match action {
                    Action::Happened => (AttemptState::Done, Some(receipt.as_slice())),
                    _ => (AttemptState::Cleared, None),
                };
                if since.is_none()
                    && store.was_ruled_elsewhere(run.id, call, attempt, state).await?
                {
                    return Err(RequestError::Invalid(format!(
                        "since: give the hold's. An earlier hold of this run was resolved as \
                         {action}, so this request could be a repeat of that one."
                    )));
                }
                let ruled = store.rule_on_attempt(run.id, call, attempt, state, receipt).await?;
                ruled.then_some(()).ok_or(RequestError::NotHeld)
            }
            _ => {
                let control = Control::Resolve { action, hold_since: hold.since };
                let sealed = run.key.clone()?.seal(Slot::Control, &control);
                accepted(store.post_control(run.id, &sealed).await?, RequestError::NotHeld)
            }
        }
    }

    pub async fn answer(
        &self,
        decision: &DecisionRecord,
        answer: Answer,
        by: &str,
    ) -> Result<(), RequestError> {
        let (id, key) = (decision.id, decision.key.clone()?);
        if decision.answer.is_some() {
            return Err(RequestError::AlreadyAnswered);
        }
        fits("The answer", &answer, MAX_CONTENT_BYTES)?;
        let request: Request = key.open(Slot::Decision(id), &decision.request)?;
        request.check(&answer).map_err(RequestError::InvalidAnswer)?;

        let sealed = key.seal(Slot::Answer(id), &answer);
        let control = key.seal(Slot::Control, &Control::Answer { decision: id, answer });
        match self.store().answer_decision(decision, &sealed, by, &control).await? {
            Posted::Accepted => Ok(()),
            Posted::TooMany => Err(RequestError::TooManyControls),
            Posted::Refused => Err(match self.store().decision(id, None).await? {
                Some(DecisionRecord { answer: Some(_), .. }) => RequestError::AlreadyAnswered,
                _ => RequestError::DecisionWithdrawn,
            }),
        }
    }

    /// A repeat under the same key succeeds and adds nothing, even once the turn has ended.
    pub(crate) async fn post_to_turn(
        &self,
        run: &RunRecord,
        control: &Control,
        idempotency_key: Option<&str>,
    ) -> Result<(), RequestError> {
        if run.summary.started_at.is_none() {
            return Err(RequestError::NotRunning);
        }
        let (store, run_key) = (self.store(), run.key.clone()?);
        let sealed = run_key.seal(Slot::Control, control);
        let Some(key) = idempotency_key else {
            return accepted(store.post_control(run.id, &sealed).await?, RequestError::NotRunning);
        };
        let posted = store.post_control_once(run.id, &sealed, key).await?;
        if posted != Posted::Accepted
            && let Some(earlier) = store.control_with_key(run.id, key).await?
        {
            let is_repeat = run_key.open::<Control>(Slot::Control, &earlier)? == *control;
            return is_repeat.then_some(()).ok_or(RequestError::ControlKeyReused);
        }
        accepted(posted, RequestError::NotRunning)
    }
}

fn accepted(posted: Posted, refusal: RequestError) -> Result<(), RequestError> {
    match posted {
        Posted::Accepted => Ok(()),
        Posted::Refused => Err(refusal),
        Posted::TooMany => Err(RequestError::TooManyControls),
    }
}
