//! Those who start, steer, stop and pause runs, answer their decisions and clear their holds.

use std::rc::Rc;

use holdover_storage::{AttemptState, Hold, RunId, Status};

use super::endpoint::receipt;
use super::executor::{between, chance, sleep, up_to};
use super::plan::{Ordeal, Plan, Step};
use super::{SECOND, World};
use crate::decision::{Answer, Control};
use crate::hold::Action;

impl World {
    /// Ends when the run is closed.
    pub async fn see_through(self: Rc<Self>, plan: Rc<Plan>) {
        let run = plan.run;
        sleep(up_to(self.storm.ends)).await;
        // A client that gets no answer repeats its request, with the same idempotency key.
        while !self.store.borrow().runs.contains_key(&run) {
            if let Some(boot) = self.balance() {
                boot.admit(plan.clone()).await;
            }
            sleep(up_to(SECOND)).await;
        }
        if plan.script.contains(&Step::Hang) || chance(0.2) {
            self.outside.spawn(self.clone().stop(run));
        }
        for _ in 0..between(-2..3) {
            self.outside.spawn(self.clone().steer(run));
        }
        if plan.ordeal == Some(Ordeal::FloodOfSteers) {
            self.outside.spawn(self.clone().flood_with_steers(run));
        }
        while self.store.borrow().head(run).is_some() {
            sleep(SECOND / 4 + up_to(3 * SECOND)).await;
            self.answer(run);
            let hold = self.store.borrow().runs[&run].summary.hold.clone();
            hold.inspect(|hold| self.resolve(run, hold));
        }
    }

    async fn stop(self: Rc<Self>, run: RunId) {
        for force in [chance(0.2), true].into_iter().take(between(1..3) as usize) {
            sleep(up_to(self.storm.ends)).await;
            self.execute(|store, witness| {
                store.request_stop(run, force).then(|| witness.stop_stored(run))
            });
        }
    }

    async fn steer(self: Rc<Self>, run: RunId) {
        sleep(up_to(10 * SECOND)).await;
        self.post_steer(run);
    }

    async fn flood_with_steers(self: Rc<Self>, run: RunId) {
        while matches!(self.status(run), Status::Queued | Status::Starting) {
            sleep(SECOND / 10).await;
        }
        (0..40).for_each(|_| self.post_steer(run));
    }

    fn status(&self, run: RunId) -> Status {
        self.store.borrow().runs[&run].status
    }

    fn post_steer(&self, run: RunId) {
        let text = format!("steer-{}", self.next_number());
        self.execute(|store, _| store.post_control(run, Control::Steer { text }));
    }

    pub async fn pause(self: Rc<Self>) {
        for paused in [true, false] {
            sleep(up_to(self.storm.ends)).await;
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
            _ if self.storm.chance(0.05) => Action::Fail,
            Some((call, attempt)) => {
                let Some(result) = self.endpoint.borrow().truth(call) else { return };
                let state =
                    if result.is_some() { AttemptState::Done } else { AttemptState::Cleared };
                let outcome = result.as_ref().map(receipt);
                self.execute(|store, witness| {
                    if store.rule_on_attempt(run, call, attempt, state, outcome) {
                        witness.ruled_on(run, call);
                    }
                });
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
