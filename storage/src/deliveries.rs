//! Webhooks that are still owed. The statement that finishes a run adds them, through a trigger.

use std::time::Duration;

use holdover_config::schema::Time;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokio_postgres::Row;

use crate::sql::Params;
use crate::{Notice, RunId, StorageError, Store};

/// The news of a finished run, which a webhook has not accepted yet.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Delivery {
    pub run: RunId,
    pub webhook: String,
    pub attempts: i32,
    /// Null once it is given up.
    #[schemars(with = "Option<Time>")]
    pub next_attempt_at: Option<Timestamp>,
    pub last_error: Option<String>,
}

impl Store {
    /// How long until one of the webhook's deliveries is due, if it is owed any.
    pub async fn next_delivery(&self, webhook: &str) -> Result<Option<Duration>, StorageError> {
        let sql = "SELECT greatest(extract(epoch FROM due_at - now()), 0)::float8 FROM deliveries
                   WHERE webhook = $1 AND due_at IS NOT NULL ORDER BY due_at LIMIT 1";
        let read = |row: &Row| Ok(Duration::from_secs_f64(row.try_get(0)?));
        Ok(self.requests.map(sql, &[&webhook], read).await?.pop())
    }

    /// Begins an attempt at some that are due. They are due again after `reserved`, which is all
    /// that the death of this server needs.
    pub async fn begin_deliveries(
        &self,
        webhook: &str,
        limit: i64,
        reserved: Duration,
    ) -> Result<Vec<Delivery>, StorageError> {
        let sql = "UPDATE deliveries
                   SET attempts = attempts + 1, due_at = now() + make_interval(secs => $3)
                   WHERE webhook = $1 AND run = ANY (ARRAY(
                       SELECT run FROM deliveries WHERE webhook = $1 AND due_at <= now()
                       ORDER BY due_at LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
                   )) RETURNING *";
        self.requests.map(sql, &[&webhook, &limit, &reserved.as_secs_f64()], delivery_in).await
    }

    /// The notice lets peers drop the timers that they keep for it.
    pub async fn delivered(&self, delivery: &Delivery) -> Result<(), StorageError> {
        let sql = "DELETE FROM deliveries WHERE run = $1 AND webhook = $2
                   RETURNING pg_notify(current_schema(), $3)";
        let notice = Notice::Deliveries.payload();
        self.requests.query(sql, &[&delivery.run, &delivery.webhook, &notice]).await.map(drop)
    }

    /// Without `retry_in`, it is given up.
    pub async fn delivery_failed(
        &self,
        delivery: &Delivery,
        error: &str,
        retry_in: Option<Duration>,
    ) -> Result<(), StorageError> {
        let sql =
            "UPDATE deliveries SET last_error = $4, due_at = now() + make_interval(secs => $5)
                   WHERE run = $1 AND webhook = $2 AND attempts = $3
                   RETURNING pg_notify(current_schema(), $6)";
        let Delivery { run, webhook, attempts, .. } = delivery;
        let seconds = retry_in.map(|pause| pause.as_secs_f64());
        let notice = Notice::Deliveries.payload();
        let params: Params = &[run, webhook, attempts, &error, &seconds, &notice];
        self.requests.query(sql, params).await.map(drop)
    }

    /// Oldest run first.
    pub async fn deliveries(
        &self,
        webhook: Option<&str>,
        after: Option<(RunId, &str)>,
        limit: i64,
    ) -> Result<Vec<Delivery>, StorageError> {
        let sql = "SELECT * FROM deliveries
                   WHERE (run, webhook) > (id_or_least($2), coalesce($3, ''))
                     AND ($1::text IS NULL OR webhook = $1)
                   ORDER BY run, webhook LIMIT $4";
        let (run, name) = after.unzip();
        self.requests.map(sql, &[&webhook, &run, &name, &limit], delivery_in).await
    }

    /// Makes deliveries due now, with all their attempts ahead of them. Gives their number.
    pub async fn retry_deliveries(&self, webhook: Option<&str>) -> Result<i64, StorageError> {
        let sql = "WITH changed AS (
                       UPDATE deliveries SET attempts = 0, due_at = now()
                       WHERE $1::text IS NULL OR webhook = $1 RETURNING 1
                   ) SELECT count(*), pg_notify(current_schema(), $2) FROM changed";
        Ok(self.requests.one(sql, &[&webhook, &Notice::Deliveries.payload()]).await?.try_get(0)?)
    }

    /// Gives their number.
    pub async fn drop_deliveries(&self, webhook: &str) -> Result<i64, StorageError> {
        let sql = "WITH changed AS (DELETE FROM deliveries WHERE webhook = $1 RETURNING 1)
                   SELECT count(*), pg_notify(current_schema(), $2) FROM changed";
        Ok(self.requests.one(sql, &[&webhook, &Notice::Deliveries.payload()]).await?.try_get(0)?)
    }
}

fn delivery_in(row: &Row) -> Result<Delivery, StorageError> {
    Ok(Delivery {
        run: row.try_get("run")?,
        webhook: row.try_get("webhook")?,
        attempts: row.try_get("attempts")?,
        next_attempt_at: row.try_get("due_at")?,
        last_error: row.try_get("last_error")?,
    })
}
