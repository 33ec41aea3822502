//! Those who start, steer, stop and pause runs, answer their decisions and clear their holds.

use std::rc::Rc;

use holdover_storage::{AttemptState, Hold, RunId};

use super::endpoint::receipt;
use super::executor::{between, chance, now, sleep, some_of};
use super::plan::{Plan, Step};
use super::{SECOND, World};
use crate::decision::{Answer, Control};
use crate::hold::Action;

impl World {
    /// Ends when the run is closed.
    pub async fn see_through(self: Rc<Self>, plan: Rc<Plan>) {
        let run = plan.run;
        sleep(some_of(self.storm)).await;
        // A client that gets no answer repeats its request, with the same idempotency key.
        while !self.store.borrow().runs.contains_key(&run) {
            if let Some(boot) = self.balance() {
                boot.admit(plan.clone()).await;
            }
            sleep(some_of(SECOND)).await;
        }
        if plan.script.contains(&Step::Hang) || chance(0.2) {
            self.outside.spawn(self.clone().stop(run));
        }
        for _ in 0..between(-2..3) {
            self.outside.spawn(self.clone().steer(run));
        }
        while self.store.borrow().head(run).is_some() {
            sleep(SECOND / 4 + some_of(3 * SECOND)).await;
            self.answer(run);
            let hold = self.store.borrow().runs[&run].summary.hold.clone();
            hold.inspect(|hold| self.resolve(run, hold));
        }
    }

    async fn stop(self: Rc<Self>, run: RunId) {
        for force in [chance(0.2), true].into_iter().take(between(1..3) as usize) {
            sleep(some_of(self.storm)).await;
            self.execute(|store, witness| {
                store.request_stop(run, force).then(|| witness.stop_stored(run))
            });
        }
    }

    async fn steer(self: Rc<Self>, run: RunId) {
        sleep(some_of(10 * SECOND)).await;
        let text = format!("steer-{}", self.next_number());
        self.execute(|store, _| store.post_control(run, Control::Steer { text }));
    }

    pub async fn pause(self: Rc<Self>) {
        for paused in [true, false] {
            sleep(some_of(self.storm)).await;
            self.execute(|store, witness| {
                store.set_paused(paused);
                witness.pause_stored(paused);
            });
        }
    }

    fn answer(&self, run: RunId) {
        let Some(decision) = self.store.borrow().runs[&run].open_decisions.first().copied() else {
            return;
        };
        let approve = chance(0.7);
        let answer = Answer { approve: Some(approve), ..Answer::default() };
        self.execute(|store, witness| {
            if store.post_control(run, Control::Answer { decision, answer }) {
                witness.answered(run, decision, approve);
            }
        });
    }

    /// The operator tells the truth, and uses only what the hold offers.
    fn resolve(&self, run: RunId, hold: &Hold) {
        let offers = |action: Action| hold.actions.contains(&action.to_string());
        let action = match hold.call.zip(hold.attempt) {
            _ if now() < self.storm && chance(0.05) => Action::Fail,
            Some((call, attempt)) => {
                let Some(result) = self.endpoint.borrow().truth(call) else { return };
                let state =
                    if result.is_some() { AttemptState::Done } else { AttemptState::Cleared };
                let outcome = result.as_ref().map(receipt);
                self.execute(|store, _| store.rule_on_attempt(run, call, attempt, state, outcome));
                return;
            }
            None if offers(Action::Fresh) && chance(0.5) => Action::Fresh,
            None => Action::Retry,
        };
        promise!(4, offers(action), "{} cannot be cleared with {action}", hold.code);
        self.execute(|store, witness| {
            if store.post_control(run, Control::Resolve { action, hold_since: hold.since }) {
                witness.resolved(run, action);
            }
        });
    }
}
