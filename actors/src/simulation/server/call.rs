//! Stands in for `tools::call` and `tools::flight`, around the shipped [`next_step`].

use std::rc::Rc;
use std::time::Duration;

use holdover_storage::{Attempt, AttemptState, Intent, Permission};
use tokio::sync::oneshot;

use super::run::Run;
use crate::run::later;
use crate::run::machine::{CallEvent, Input};
use crate::run::state::PendingCall;
use crate::simulation::SECOND;
use crate::simulation::endpoint::{Request, receipt};
use crate::simulation::executor::sleep;
use crate::simulation::incident::Incident;
use crate::tools::ToolOutcome;
use crate::tools::flight::Attempted;
use crate::tools::plan::{RECEIPT_MARGIN, Step, next_step, note_own_attempt};

fn open_receipt(receipt: Option<&[u8]>) -> ToolOutcome {
    serde_json::from_slice(receipt.unwrap()).unwrap()
}

impl Run {
    pub async fn call(self: Rc<Self>, pending: PendingCall, new: bool) {
        let event = CallEvent::Settled(self.settle(&pending, new).await);
        self.feed(Input::Call { call: pending.id, event });
    }

    async fn settle(self: &Rc<Self>, pending: &PendingCall, mut new: bool) -> ToolOutcome {
        let (server, tool) =
            (&self.boot.server, &self.spec.agent.tools[&pending.call.operation_id]);
        let report = |event| self.feed(Input::Call { call: pending.id, event });
        let under_way = |left| report(CallEvent::UnderWay { deadline: later(server.wall(), left) });
        let request = |voided| Request::new(&server.world, self.fence.run, pending, tool, voided);
        loop {
            let (woken, peer_gone) = (self.woken.next(), self.boot.peer_gone.next());
            let first = std::mem::take(&mut new);
            let attempts = if first { Vec::new() } else { self.attempts(pending).await };
            let uncertain = || {
                report(CallEvent::Uncertain { attempt: attempts.last().map_or(0, |it| it.number) });
                Duration::MAX
            };
            let abandoned = pending.abandoned || self.abandoned.borrow().contains(&pending.id);
            let pause = match next_step(tool.effect, tool.has_lookup(), abandoned, &attempts) {
                Step::Deliver(index) => return open_receipt(attempts[index].outcome.as_deref()),
                Step::Withdraw => {
                    server.world.tally.note(Incident::CallWithdrawn);
                    return ToolOutcome::withdrawn();
                }
                Step::GiveUp => return ToolOutcome::error("The tool is not available."),
                Step::Attempt { number, pause, voided } => {
                    if !first {
                        under_way(pause + tool.timeout);
                        sleep(pause).await;
                    }
                    match self.attempt(request(voided), number).await {
                        Attempted::Settled(outcome) => return outcome,
                        Attempted::Unsettled => continue,
                        Attempted::Forbidden => Duration::MAX,
                        Attempted::Fenced => {
                            report(CallEvent::Fenced);
                            Duration::MAX
                        }
                    }
                }
                Step::Wait(time_left) => {
                    under_way(time_left);
                    time_left + RECEIPT_MARGIN
                }
                Step::LookUp { voided } => {
                    let last = attempts.last().unwrap();
                    self.look_up(request(voided), last).await.unwrap_or_else(uncertain)
                }
                Step::Hold => uncertain(),
            };
            tokio::select! {
                biased;
                () = sleep(pause) => {}
                () = woken => {}
                () = peer_gone => {}
            }
        }
    }

    async fn attempts(&self, pending: &PendingCall) -> Vec<Attempt> {
        let (server, run, call) = (&self.boot.server, self.fence.run, pending.id);
        let here = server.attempts_here.borrow().get(&call).copied();
        let mut attempts = server.patiently(move |store, _| store.attempts(run, call)).await;
        note_own_attempt(&mut attempts, here);
        attempts
    }

    /// Gives how long to wait before looking again, or `None` if there is no more hope.
    async fn look_up(&self, request: Request, last: &Attempt) -> Option<Duration> {
        let Some((state, outcome)) = request.look_up().await else {
            return (!last.time_left.is_zero()).then_some(SECOND);
        };
        let (run, call, number) = (self.fence.run, last.call, last.number);
        let rule = self.boot.server.patiently(move |store, _| {
            store.rule_on_attempt(run, call, number, state, outcome);
        });
        rule.await;
        Some(Duration::ZERO)
    }

    /// The attempt outlives the run's actor, and keeps its server busy.
    async fn attempt(self: &Rc<Self>, request: Request, number: i32) -> Attempted {
        let (boot, busy, call) = (self.boot.clone(), self.busy.borrow().clone(), request.call);
        let (token, timeout) = (boot.server.world.new_id(), request.tool.timeout);
        let intent =
            Intent { fence: self.fence, call, number, token, tool: String::new(), timeout };
        let (done, attempted) = oneshot::channel();
        self.boot.server.process.spawn(async move {
            let (server, _busy) = (&boot.server, busy);
            server.attempts_here.borrow_mut().insert(call, number);
            let end = async |state, outcome: Option<Vec<u8>>| {
                let intent = intent.clone();
                server.patiently(move |store, _| store.end_attempt(&intent, state, outcome)).await;
            };
            let mut tries = 0;
            let permission = loop {
                tries += 1;
                let intent = intent.clone();
                match server.query(move |store, _| store.begin_attempt(&intent)).await {
                    Some(permission) => break permission,
                    None => sleep(SECOND / 4).await,
                }
            };
            let result = if permission == Permission::Granted && !done.is_closed() && boot.is_live()
            {
                let reply = request.send(number).await;
                match &reply {
                    Ok(outcome) => end(AttemptState::Done, Some(receipt(outcome))).await,
                    Err(state) => end(*state, None).await,
                }
                reply.map_or(Attempted::Unsettled, Attempted::Settled)
            } else {
                if permission == Permission::Granted || tries > 1 {
                    end(AttemptState::Unsent, None).await;
                }
                Attempted::unsent(permission)
            };
            server.attempts_here.borrow_mut().retain(|id, here| (*id, *here) != (call, number));
            let _ = done.send(result);
        });
        attempted.await.unwrap_or(Attempted::Forbidden)
    }
}
