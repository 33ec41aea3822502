//! Bounded pools whose connections open lazily, and one deadline around each statement.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Row;

use crate::connect::Target;
use crate::sql::Params;
use crate::{OpenError, ServerId, StorageError};

/// A connection that has not been used for this long is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// How every connection of one store is opened.
pub(crate) struct Dialer {
    pub target: Target,
    pub schema: String,
    /// The boot whose name new connections carry.
    pub server: RwLock<ServerId>,
    /// A socket lives on the runtime that opened it, and an HTTP worker's may stall or end.
    pub runtime: Handle,
}

impl Dialer {
    pub fn new(url: &str, schema: &str) -> Result<Self, OpenError> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if !(1..=63).contains(&schema.len()) || !schema.chars().all(plain) {
            return Err(OpenError::SchemaName);
        }
        Ok(Self {
            target: Target::parse(url)?,
            schema: schema.into(),
            server: RwLock::new(ServerId::generate()),
            runtime: Handle::current(),
        })
    }

    /// Every statement here finds its rows by index. The planner is told so, because it would
    /// otherwise cache a scan of a table that was small when the statement was first prepared.
    pub fn session_settings(&self) -> String {
        format!(
            "SET search_path = \"{}\"; SET lock_timeout = '2s'; SET jit = off; \
             SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; \
             SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; \
             SET plan_cache_mode = force_generic_plan;",
            self.schema
        )
    }
}

pub(crate) struct Manager {
    dialer: Arc<Dialer>,
    deadline: Duration,
}

pub(crate) struct Connection {
    pub client: ClientWrapper,
    server: ServerId,
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = StorageError;

    async fn create(&self) -> Result<Connection, StorageError> {
        let server = *self.dialer.server.read();
        let target = self.dialer.target.clone();
        let dial = async move {
            let (client, connection) = target.connect(&server.application_name()).await?;
            let driver = tokio::spawn(async move { drop(connection.await) });
            Ok::<_, StorageError>(ClientWrapper::new(client, driver))
        };
        // It ends with its caller, whose place in the pool goes to another dial.
        let mut dialling = JoinSet::new();
        dialling.spawn_on(dial, &self.dialer.runtime);
        let dialled = dialling.join_next().await.expect("one task was spawned");
        let client = dialled.map_err(|error| StorageError::Unavailable(error.to_string()))??;
        let settings = self.dialer.session_settings();
        let limit = self.deadline.as_millis();
        client.batch_execute(&format!("{settings} SET statement_timeout = {limit}")).await?;
        Ok(Connection { client, server })
    }

    async fn recycle(
        &self,
        connection: &mut Connection,
        _: &Metrics,
    ) -> RecycleResult<StorageError> {
        if connection.client.is_closed() || connection.server != *self.dialer.server.read() {
            return Err(RecycleError::message("closed, or of an earlier boot"));
        }
        Ok(())
    }
}

pub(crate) struct Pool {
    connections: managed::Pool<Manager>,
}

impl Pool {
    /// `deadline` covers the wait for a connection, opening it, and the statement.
    pub fn new(dialer: Arc<Dialer>, size: usize, deadline: Duration) -> Self {
        let builder = managed::Pool::builder(Manager { dialer, deadline });
        // Last in, first out lets the spare connections grow old and be released.
        let connections = builder.max_size(size).queue_mode(QueueMode::Lifo).build();
        Self { connections: connections.expect("a pool without timeouts needs no runtime") }
    }

    pub async fn checkout(&self) -> Result<Object<Manager>, StorageError> {
        match timeout(self.connections.manager().deadline, self.connections.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(error),
            Ok(Err(error)) => Err(StorageError::Unavailable(error.to_string())),
            Err(_) => Err(StorageError::timed_out()),
        }
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, StorageError> {
        let deadline = Instant::now() + self.connections.manager().deadline;
        let connection = self.checkout().await?;
        let client = &connection.client;
        let statement = async { client.query(&client.prepare_cached(sql).await?, params).await };
        match timeout_at(deadline, statement).await {
            Ok(rows) => Ok(rows?),
            Err(_) => {
                // It is still busy, so it must not go back.
                drop(Object::take(connection));
                Err(StorageError::timed_out())
            }
        }
    }

    pub async fn first(&self, sql: &str, params: Params<'_>) -> Result<Option<Row>, StorageError> {
        Ok(self.query(sql, params).await?.into_iter().next())
    }

    /// For a statement that always gives a row.
    pub async fn one(&self, sql: &str, params: Params<'_>) -> Result<Row, StorageError> {
        let row = self.first(sql, params).await?;
        row.ok_or_else(|| StorageError::Rejected("a row that must exist is missing".into()))
    }

    pub async fn map<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T, StorageError>,
    ) -> Result<Vec<T>, StorageError> {
        self.query(sql, params).await?.iter().map(read).collect()
    }

    pub fn open_connections(&self) -> usize {
        self.connections.status().size
    }

    pub fn release_idle(&self) {
        self.connections.retain(|_, metrics| metrics.last_used() < IDLE_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_dial_that_nobody_waits_for_is_closed() {
        let (silent, patience) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Duration::from_secs(60));
        let url = format!("postgres://u@{}?connect_timeout=0", silent.local_addr().unwrap());
        let pool = Pool::new(Arc::new(Dialer::new(&url, "holdover").unwrap()), 1, patience);
        let (mut socket, _) = tokio::select! {
            accepted = silent.accept() => accepted.unwrap(),
            _ = pool.checkout() => panic!("the dial ended by itself"),
        };
        let closed = timeout(patience, socket.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "the dial went on outside the pool");
    }
}
