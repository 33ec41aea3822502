//! The Postgres under load: a private one, or scratch schemas in the user's.

use std::sync::Arc;

use anyhow::{Context, Result};
use holdover_config::MasterKey;
use holdover_storage::dev::{DevOptions, DevPostgres, Shutdown};
use holdover_storage::workload::Observer;
use holdover_storage::{Store, StoreOptions};
use indexmap::IndexMap;
use parking_lot::Mutex;
use procfs::Current;
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::process::Process;

/// A CHECKPOINT makes the next change to every page log that whole page, so none may fall in an arm.
const PRIVATE_SETTINGS: [(&str, &str); 4] = [
    ("shared_preload_libraries", "pg_stat_statements"),
    ("checkpoint_timeout", "1d"),
    ("max_wal_size", "32GB"),
    ("min_wal_size", "2GB"),
];

pub struct Database {
    pub url: String,
    /// Seals everything that this command stores.
    pub key: MasterKey,
    pub observer: Observer,
    /// The machine and the Postgres settings, for the report.
    pub host: IndexMap<String, String>,
    schemas: Mutex<Vec<String>>,
    private: Option<(Private, TempDir)>,
}

/// Locked during a restart, and empty once it is stopped for good.
type Private = Arc<Mutex<Option<DevPostgres>>>;

/// Stops a private Postgres when it is dropped, after any restart that is under way.
pub struct Stopper<'a>(&'a Database);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.private.iter().for_each(|(postgres, _)| drop(postgres.lock().take()));
    }
}

impl Database {
    pub async fn start(given_url: Option<&str>) -> Result<Self> {
        let (url, private) = match given_url {
            Some(url) => (url.to_owned(), None),
            None => {
                let directory = TempDir::with_prefix("holdover-load-")?;
                let settings = PRIVATE_SETTINGS.map(|(name, value)| (name.into(), value.into()));
                let options =
                    DevOptions { settings: settings.into(), tcp: true, ..Default::default() };
                let postgres = DevPostgres::start(directory.path(), options).await?;
                (postgres.url(), Some((Arc::new(Mutex::new(Some(postgres))), directory)))
            }
        };
        let observer = Observer::connect(&url).await?;
        if private.is_some() {
            observer.count_statements().await?;
        }
        let mut host = machine()?;
        host.insert("postgres".into(), if private.is_some() { "private" } else { "given" }.into());
        host.extend(observer.settings().await?);
        let key = rand::random::<[u8; 32]>().into();
        Ok(Self { url, key, observer, host, schemas: Mutex::default(), private })
    }

    /// Names a schema, which the first store or server to use it creates. It is dropped at the end.
    pub fn scratch_schema(&self) -> String {
        let schema = Observer::scratch_name();
        self.schemas.lock().push(schema.clone());
        schema
    }

    pub async fn open(&self, options: StoreOptions) -> Result<Store> {
        Ok(Box::pin(Store::open(&self.url, std::slice::from_ref(&self.key), options)).await?)
    }

    /// The postmaster. Another machine's, or another user's, cannot be measured.
    pub fn process(&self) -> Option<Process> {
        self.private.as_ref()?.0.lock().as_ref()?.pid().map(Process::with_children)
    }

    /// Breaks the observer's connection. It runs to its end even if it is dropped.
    pub async fn restart(&self, how: Shutdown) -> Result<()> {
        let (postgres, _) =
            self.private.as_ref().context("only a private Postgres is restarted")?;
        let (postgres, runtime) = (postgres.clone(), Handle::current());
        let restart = move || match postgres.lock().as_mut() {
            Some(postgres) => runtime.block_on(postgres.restart(how)),
            None => Ok(()),
        };
        Ok(spawn_blocking(restart).await??)
    }

    pub fn stop_on_drop(&self) -> Stopper<'_> {
        Stopper(self)
    }

    /// Leaves nothing of one arm to burden the next.
    pub async fn reset(&self) -> Result<()> {
        Box::pin(self.drop_schemas()).await?;
        if self.private.is_some() {
            self.observer.checkpoint().await?;
        }
        Ok(())
    }

    pub async fn close(self) -> Result<()> {
        if self.private.is_some() { Ok(()) } else { self.drop_schemas().await }
    }

    async fn drop_schemas(&self) -> Result<()> {
        let schemas = self.schemas.lock().clone();
        for schema in schemas {
            // The observer's own connection may be what broke.
            let dropped = async {
                anyhow::Ok(Observer::connect(&self.url).await?.drop_scratch(&schema).await?)
            };
            dropped.await.with_context(|| format!("cannot drop the scratch schema {schema}"))?;
            self.schemas.lock().retain(|name| *name != schema);
        }
        Ok(())
    }
}

fn machine() -> Result<IndexMap<String, String>> {
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let facts = [
        ("cpu", procfs::CpuInfo::current()?.model_name(0).unwrap_or("unknown").to_owned()),
        ("cores", std::thread::available_parallelism()?.to_string()),
        ("memory", format!("{} MiB", procfs::Meminfo::current()?.mem_total >> 20)),
        ("load_average_at_start", procfs::LoadAverage::current()?.one.to_string()),
        ("build", build.to_owned()),
    ];
    Ok(facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}
