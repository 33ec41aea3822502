//! Telling the operator's webhooks of finished runs, at least once.
//!
//! A delivery is a row that nobody owns. Each server sleeps until the earliest is due or a notice
//! says that the rows have changed, so with none owed it has no timer.

use std::time::Duration;

use futures::future::join_all;
use holdover_config::{Name, Webhook};
use holdover_storage::{Delivery, RunRecord, StorageError};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::backoff::patiently;
use crate::{Controller, signing};

/// For each webhook, so that a slow one keeps no other waiting.
const MAX_IN_FLIGHT: usize = 16;
/// After each failed attempt but the last: nearly three days in all.
const PAUSE_SECONDS: [u64; 13] =
    [1, 5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 43_200, 57_600, 86_400];
/// An attempt's time to read its run and store its outcome, beside the request's own.
const MARGIN: Duration = Duration::from_secs(5);
/// A row that is due and cannot be had is being taken by a peer.
const CONTENDED: Duration = Duration::from_millis(100);

fn pause_after(attempts: i32) -> Option<Duration> {
    let index = usize::try_from(attempts - 1).ok()?;
    PAUSE_SECONDS.get(index).copied().map(Duration::from_secs)
}

#[derive(Clone)]
struct Courier {
    controller: Controller,
    name: Name,
    webhook: Webhook,
    render: fn(RunRecord) -> String,
}

impl Controller {
    /// Delivers until `stop`, and then sees the attempts under way to their end. `render` makes a
    /// request's body.
    pub async fn deliver_webhooks(
        &self,
        render: fn(RunRecord) -> String,
        stop: &CancellationToken,
    ) {
        let couriers = self.config().webhooks.clone().into_iter().map(|(name, webhook)| {
            Courier { controller: self.clone(), name, webhook, render }.serve(stop)
        });
        join_all(couriers).await;
    }

    /// The names of the webhooks that are to hear of a new run's end.
    pub(crate) fn webhooks_for(&self, company: &Name, agent: &Name) -> Vec<&str> {
        let wanting = self.config().webhooks.iter().filter(|(_, it)| it.wants(company, agent));
        wanting.map(|(name, _)| name.as_str()).collect()
    }
}

impl Courier {
    async fn serve(self, stop: &CancellationToken) {
        let mut news = self.controller.node().deliveries.subscribe();
        let mut attempts = JoinSet::new();
        let dispatch = async {
            loop {
                news.mark_unchanged();
                while attempts.try_join_next().is_some() {}
                if attempts.len() >= MAX_IN_FLIGHT {
                    attempts.join_next().await;
                    continue;
                }
                let wait = self.begin_due(&mut attempts).await.unwrap_or_else(|error| {
                    tracing::error!(webhook = %self.name, %error, "deliveries could not be read");
                    Some(Duration::from_secs(60))
                });
                let _ = tokio::time::timeout(wait.unwrap_or(Duration::MAX), news.changed()).await;
            }
        };
        stop.run_until_cancelled(dispatch).await;
        while attempts.join_next().await.is_some() {}
    }

    /// Gives how long to wait before looking again, if anything is owed.
    async fn begin_due(
        &self,
        attempts: &mut JoinSet<()>,
    ) -> Result<Option<Duration>, StorageError> {
        let (store, name) = (self.controller.store(), self.name.as_str());
        match patiently(|| store.next_delivery(name)).await? {
            Some(Duration::ZERO) => {}
            later => return Ok(later),
        }
        let (room, reserved) = (MAX_IN_FLIGHT - attempts.len(), self.webhook.timeout + MARGIN);
        let begun = patiently(|| store.begin_deliveries(name, room as i64, reserved)).await?;
        let wait = if begun.is_empty() { CONTENDED } else { Duration::ZERO };
        for delivery in begun {
            let courier = self.clone();
            attempts.spawn(async move {
                // The row is due again soon, whatever became of this.
                if let Err(error) = courier.attempt(&delivery).await {
                    tracing::warn!(run = %delivery.run, %error, "a delivery was not recorded");
                }
            });
        }
        Ok(Some(wait))
    }

    async fn attempt(&self, delivery: &Delivery) -> Result<(), StorageError> {
        let (store, Delivery { run, webhook, attempts, .. }) = (self.controller.store(), delivery);
        let sent = match store.run(*run, None).await? {
            Some(record) => self.send(record).await,
            None => Err("the run is gone".into()),
        };
        let Err(error) = sent else { return store.delivered(delivery).await };
        let pause = pause_after(*attempts);
        match pause {
            Some(_) => tracing::warn!(%run, webhook, attempts, error, "a delivery failed"),
            None => tracing::error!(%run, webhook, attempts, error, "a delivery is given up"),
        }
        store.delivery_failed(delivery, &error, pause).await
    }

    /// The error is stored in the clear, so it has neither the URL nor the reply's body.
    async fn send(&self, record: RunRecord) -> Result<(), String> {
        let Webhook { url, secret, timeout, .. } = &self.webhook;
        let request = self.controller.node().clients.pooled.post(url.clone()).timeout(*timeout);
        let id = record.id.to_string();
        match signing::with_body(request, &id, (self.render)(record), Some(secret)).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            Err(error) if error.is_timeout() => Err("it did not answer in time".into()),
            Err(error) if error.is_connect() => Err("it could not be reached".into()),
            Err(_) => Err("the connection broke".into()),
        }
    }
}
