//! Carrying out what a run's machine has decided and committed.

use std::sync::Arc;

use actix::prelude::*;
use holdover_storage::{RunId, SessionId, StorageError, Store};

use super::actor::{Exit, ForMachine, RunActor};
use super::machine::{CallEvent, Effect, Input, Successor};
use super::state::PendingCall;
use super::{record, source};
use crate::backoff::patiently;
use crate::connection::keep_dialling;
use crate::environment::{Driver, Fault, Place, Presence, Route};
use crate::tools::Call;

impl RunActor {
    pub(super) fn perform(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let (fence, lineage) = (self.fence, self.lineage);
        let store = &self.boot.node.store;
        match effect {
            // A connection that cannot keep up is closed, and the Runner's next gets it all again.
            Effect::Send(link, message) => {
                let open = self.links.iter().find(|(id, _)| *id == link);
                if open.is_some_and(|(_, outbound)| outbound.try_send(Box::new(message)).is_err()) {
                    self.links.retain(|(id, _)| *id != link);
                }
            }
            Effect::Disconnect(link) => self.links.retain(|(id, _)| *id != link),
            Effect::Publish(entries) => self.feed.publish(entries),
            Effect::EndFeed => self.feed.close(),
            Effect::FindSource { fresh } => {
                let (store, key) = (store.clone(), self.key.clone());
                self.feed_when_done(ctx, async move {
                    let find = || source::find(&store, fence.run, lineage, &key, fresh);
                    patiently(find).await.map(Input::Source)
                });
            }
            Effect::ReadSuccessor(next) => {
                let store = store.clone();
                self.feed_when_done(ctx, async move {
                    patiently(|| successor(&store, next, lineage.session))
                        .await
                        .map(Input::Successor)
                });
            }
            Effect::Launch(launch) => {
                let (driver, lease) = (self.driver(), self.boot.lease.clone());
                let place = launch.place.clone();
                self.ask_environment(ctx, place, async move {
                    driver.prepare(&launch.place).await?;
                    driver.launch(*launch, Arc::new(move || lease.is_live())).await
                });
            }
            Effect::Probe { place, process } => {
                let driver = self.driver();
                self.ask_environment(ctx, place.clone(), async move {
                    driver.verify(&place, process).await
                });
            }
            Effect::Terminate { place, process, patience } => {
                let driver = self.driver();
                self.ask_environment(ctx, place.clone(), async move {
                    driver.terminate(&place, process, patience).await
                });
            }
            Effect::Call { pending, new } => self.call(pending, new, ctx),
            Effect::Withdraw(call) => self.abandoned.send_modify(|calls| calls.push(call)),
            Effect::CancelCalls => std::mem::take(&mut self.calls).cancel(),
            Effect::EnforceCompanyBudget => self.boot.enforce_budget(self.key.company()),
            Effect::Close => {
                let store = store.clone();
                let close = async move { patiently(|| store.close(fence)).await };
                ctx.spawn(close.into_actor(self).map(|next, run, ctx| {
                    run.end(next.map_or_else(Exit::Failed, Exit::Closed), ctx);
                }));
            }
        }
    }

    fn call(&mut self, pending: PendingCall, new: bool, ctx: &mut Context<Self>) {
        let (id, address, calls) = (pending.id, ctx.address(), self.calls.clone());
        let call = Call {
            boot: self.boot.clone(),
            busy: self.busy.clone(),
            fence: self.fence,
            key: self.key.clone(),
            spec: self.spec.clone(),
            pending,
            woken: self.woken.subscribe(),
            abandoned: self.abandoned.subscribe(),
        };
        let report = move |event| address.do_send(ForMachine(Input::Call { call: id, event }));
        self.feed_when_done(ctx, async move {
            let settled = |outcome| Input::Call { call: id, event: CallEvent::Settled(outcome) };
            match calls.run_until_cancelled(call.settle(new, report)).await {
                Some(outcome) => outcome.map(settled),
                // The machine has forgotten the call, and a tick changes nothing.
                None => Ok(Input::Tick),
            }
        });
    }

    fn driver(&self) -> Arc<dyn Driver> {
        self.boot.node.drivers.of(&self.spec.agent.environment)
    }

    /// Keeps a remote Runner's machine awake and, if the Runner listens, connected.
    pub(super) fn attend(
        &self,
        place: Place,
        names: Vec<String>,
    ) -> impl Future<Output = ()> + use<> {
        let (boot, run, driver) = (self.boot.clone(), self.fence.run, self.driver());
        let listens = self.spec.agent.environment.listen_port().is_some();
        async move {
            let ingress = async || match driver.route(&place).await {
                Ok(Route::Dial(ingress)) => Ok(ingress),
                Ok(Route::Inbound) => Err("its environment has no ingress".to_owned()),
                Err(fault) => Err(fault.to_string()),
            };
            let dial = async {
                if listens {
                    match keep_dialling(boot, run, names, ingress).await {}
                }
            };
            tokio::join!(driver.keep_awake(&place), dial);
        }
    }

    fn ask_environment(
        &mut self,
        ctx: &mut Context<Self>,
        place: Place,
        presence: impl Future<Output = Result<Presence, Fault>> + 'static,
    ) {
        self.feed_when_done(
            ctx,
            async move { Ok(Input::Presence { place, presence: presence.await }) },
        );
    }

    /// Feeds the machine with the result of `work`, which ends when the actor does.
    fn feed_when_done(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<Input, StorageError>> + 'static,
    ) {
        ctx.spawn(work.into_actor(self).map(|result, run, ctx| match result {
            Ok(input) => run.feed_machine(input, ctx),
            Err(error) => run.end(Exit::Failed(error), ctx),
        }));
    }
}

async fn successor(
    store: &Store,
    run: RunId,
    session: SessionId,
) -> Result<Option<Successor>, StorageError> {
    let Some(head) = store.peek(run).await? else { return Ok(None) };
    Ok(record::open_spec(&head).ok().map(|spec| Successor {
        run,
        process_fingerprint: (head.lineage.session == session).then(|| spec.process_fingerprint()),
        authority: Box::new(spec.authority()),
    }))
}
