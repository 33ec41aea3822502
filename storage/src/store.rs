//! Opening the database, and the pools that its statements share.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use holdover_config::{DEFAULT_SCHEMA, MasterKey};
use tokio::sync::Semaphore;

use crate::pool::{Dialer, Pool};
use crate::{Keyring, OpenError, migrate};

const REQUEST_CONNECTIONS: usize = 10;
/// A company's closes wait for each other at its totals, so a thousand at once would fill the pool.
const CLOSES_AT_ONCE: usize = 3;

// How long a statement may take in each pool, with its wait for a connection.
const CHECKPOINT_DEADLINE: Duration = Duration::from_secs(15);
const LIVENESS_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE: Duration = Duration::from_secs(4);

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct StoreOptions {
    /// The Postgres schema that holds everything. It also names the notification channel.
    pub schema: String,
    pub checkpoint_connections: usize,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { schema: DEFAULT_SCHEMA.into(), checkpoint_connections: 3 }
    }
}

/// The door to the database. Its statements are in the module of their subject.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

/// Three pools, so that no kind of work can starve another.
pub struct Shared {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) checkpoints: Pool,
    /// For takeovers. With the lock connection, which renews, that makes two for liveness.
    pub(crate) liveness: Pool,
    pub(crate) requests: Pool,
    pub(crate) closes: Semaphore,
    pub keyring: Keyring,
    pub options: StoreOptions,
}

impl Store {
    /// Checks the connection, the keys and the schema, and migrates. The connections live on the
    /// calling runtime.
    pub async fn open(
        url: &str,
        keys: &[MasterKey],
        options: StoreOptions,
    ) -> Result<Self, OpenError> {
        let dialer = Arc::new(Dialer::new(url, &options.schema)?);
        let server = *dialer.server.read();
        let keyring = Keyring::new(keys);
        dialer.target.check_session_mode(&server.application_name()).await?;
        migrate::prepare(&dialer, &keyring).await?;

        let pool = |size, deadline| Pool::new(dialer.clone(), size, deadline);
        let shared = Arc::new(Shared {
            checkpoints: pool(options.checkpoint_connections, CHECKPOINT_DEADLINE),
            liveness: pool(1, LIVENESS_DEADLINE),
            requests: pool(REQUEST_CONNECTIONS, REQUEST_DEADLINE),
            closes: Semaphore::new(CLOSES_AT_ONCE),
            dialer,
            keyring,
            options,
        });
        tokio::spawn(release_idle(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }
}

impl Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

async fn release_idle(store: Weak<Shared>) {
    while let Some(store) = store.upgrade() {
        for pool in [&store.checkpoints, &store.liveness, &store.requests] {
            pool.release_idle();
        }
        drop(store);
        tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
    }
}
