//! What Holdover is compared with: Paperclip's way of committing, a transaction at a time.
//!
//! Its tables have primary keys only, and an unprepared statement takes one round trip. Both
//! favour the baseline.

use std::time::{Duration, Instant};

use deadpool::managed::Object;
use postgres_types::{ToSql, Type};
use serde_json::Value;
use tokio_postgres::Row;

use crate::pool::{Manager, Pool};
use crate::{Fence, StorageError, Store};

const RENEWAL_CONNECTIONS: usize = 2;

const TABLES: [&str; 3] = [
    "CREATE TABLE baseline_leases (
        run uuid PRIMARY KEY, owner uuid NOT NULL, generation integer NOT NULL,
        phase text NOT NULL DEFAULT 'observed', expires_at timestamptz NOT NULL,
        updated_at timestamptz NOT NULL DEFAULT now()
    )",
    "CREATE TABLE baseline_runs (
        run uuid PRIMARY KEY, profile jsonb NOT NULL DEFAULT '{}',
        updated_at timestamptz NOT NULL DEFAULT now()
    )",
    "CREATE TABLE baseline_parts (
        run uuid, part text, body jsonb NOT NULL, updated_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (run, part)
    )",
];

/// Each locking statement begins with the lease's row and the clock, as read after the lock.
const LOCK_LEASE: &str = "SELECT owner, generation, expires_at > clock_timestamp() AS live
     FROM (SELECT * FROM baseline_leases WHERE run = $1 FOR UPDATE) lease";

const LOCK_LEASE_AND_RUN: &str = "WITH lease AS MATERIALIZED (
         SELECT * FROM baseline_leases WHERE run = $1 FOR UPDATE
     ), run AS MATERIALIZED (
         SELECT r.profile FROM baseline_runs r JOIN lease USING (run) FOR UPDATE OF r
     )
     SELECT owner, generation, expires_at > clock_timestamp() AS live, profile,
         (SELECT body FROM baseline_parts WHERE run = $1 AND part = 'header')
     FROM lease, run";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planning {
    /// Parsed and planned each time, as in Paperclip.
    Unprepared,
    Prepared,
}

/// Where a transaction's time went.
#[derive(Debug, Clone, Copy, Default)]
pub struct Phases {
    /// Waiting for a connection.
    pub queue: Duration,
    /// From `BEGIN` until the rows are locked.
    pub lock: Duration,
    pub execution: Duration,
}

type Typed<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub struct Baseline {
    store: Store,
    renewals: Pool,
    planning: Planning,
    lease: Duration,
}

impl Baseline {
    /// Adds its tables to the store's schema, and shares the store's pools.
    pub async fn create(
        store: &Store,
        planning: Planning,
        lease: Duration,
    ) -> Result<Self, StorageError> {
        for table in TABLES {
            store.requests.query(table, &[]).await?;
        }
        let renewals =
            Pool::new(store.dialer.clone(), RENEWAL_CONNECTIONS, Duration::from_secs(10));
        Ok(Self { store: store.clone(), renewals, planning, lease })
    }

    pub async fn enrol(&self, fence: Fence) -> Result<(), StorageError> {
        let sql = "WITH run AS (INSERT INTO baseline_runs (run) VALUES ($1))
                   INSERT INTO baseline_leases (run, owner, generation, expires_at)
                   VALUES ($1, $2, $3, now() + make_interval(secs => $4))";
        let (Fence { run, owner, generation }, lease) = (fence, self.lease.as_secs_f64());
        self.store.requests.query(sql, &[&run, &owner, &generation, &lease]).await.map(drop)
    }

    /// Writes the header and one more part.
    pub async fn checkpoint(
        &self,
        fence: Fence,
        header: &Value,
        (name, part): (&str, &Value),
    ) -> Result<Phases, StorageError> {
        let sql = "INSERT INTO baseline_parts (run, part, body)
                   VALUES ($1, 'header', $2), ($1, $3, $4)
                   ON CONFLICT (run, part) DO UPDATE SET body = excluded.body, updated_at = now()";
        let params: Typed = &[
            (&fence.run, Type::UUID),
            (header, Type::JSONB),
            (&name, Type::TEXT),
            (part, Type::JSONB),
        ];
        self.fenced(&self.store.checkpoints, fence, (None, LOCK_LEASE), sql, params).await
    }

    pub async fn snapshot(&self, fence: Fence, profile: &Value) -> Result<Phases, StorageError> {
        let sql = "UPDATE baseline_runs SET profile = $2, updated_at = now() WHERE run = $1";
        let params: Typed = &[(&fence.run, Type::UUID), (profile, Type::JSONB)];
        self.fenced(&self.store.requests, fence, (None, LOCK_LEASE_AND_RUN), sql, params).await
    }

    pub async fn renew(&self, fence: Fence) -> Result<Phases, StorageError> {
        let sql = "UPDATE baseline_leases
                   SET expires_at = clock_timestamp() + make_interval(secs => $4), updated_at = now()
                   WHERE run = $1 AND owner = $2 AND generation = $3";
        let params: Typed = &[
            (&fence.run, Type::UUID),
            (&fence.owner, Type::UUID),
            (&fence.generation, Type::INT4),
            (&self.lease.as_secs_f64(), Type::FLOAT8),
        ];
        let setting = Some("SET LOCAL statement_timeout = '10s'");
        self.fenced(&self.renewals, fence, (setting, LOCK_LEASE), sql, params).await
    }

    /// As [`Store::count_added_parts`].
    pub async fn count_added_parts(&self) -> Result<i64, StorageError> {
        let sql = "SELECT count(*) FROM baseline_parts WHERE part <> 'header'";
        Ok(self.store.checkpoints.one(sql, &[]).await?.try_get(0)?)
    }

    /// As [`Store::flush_statistics`], for the pool that is the baseline's own.
    pub async fn flush_statistics(&self) -> Result<(), StorageError> {
        self.renewals.flush_statistics().await
    }

    /// `BEGIN`, the setting if there is one, the lock, the write, and `COMMIT`.
    async fn fenced(
        &self,
        pool: &Pool,
        fence: Fence,
        (setting, lock): (Option<&str>, &str),
        write: &str,
        params: Typed<'_>,
    ) -> Result<Phases, StorageError> {
        let asked = Instant::now();
        let mut transaction = Transaction(Some(pool.checkout().await?));
        let begun = Instant::now();
        for statement in ["BEGIN"].into_iter().chain(setting) {
            transaction.client().batch_execute(statement).await?;
        }
        let lease = self.query(&transaction, lock, &[(&fence.run, Type::UUID)]).await?;
        let holder =
            |row: &Row| Ok::<_, StorageError>((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        if lease.first().map(holder).transpose()? != Some((fence.owner, fence.generation, true)) {
            return Err(StorageError::Rejected("the run's lease is lost".into()));
        }
        let locked = Instant::now();
        self.query(&transaction, write, params).await?;
        transaction.client().batch_execute("COMMIT").await?;
        transaction.0 = None;
        Ok(Phases { queue: begun - asked, lock: locked - begun, execution: locked.elapsed() })
    }

    async fn query(
        &self,
        transaction: &Transaction,
        sql: &str,
        params: Typed<'_>,
    ) -> Result<Vec<Row>, StorageError> {
        let client = transaction.client();
        Ok(match self.planning {
            Planning::Unprepared => client.query_typed(sql, params).await?,
            Planning::Prepared => {
                let (values, types): (Vec<_>, Vec<_>) = params.iter().cloned().unzip();
                client.query(&client.prepare_typed_cached(sql, &types).await?, &values).await?
            }
        })
    }
}

/// A connection that may be inside a transaction, and is then closed rather than given back.
struct Transaction(Option<Object<Manager>>);

impl Transaction {
    fn client(&self) -> &deadpool_postgres::ClientWrapper {
        &self.0.as_ref().expect("it is let go only after COMMIT").client
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}
