//! A private Postgres for development, demos and tests.
//!
//! Its directory holds `data/` (the cluster and its socket), `password`, `postgres.log` and `lock`.

mod account;
mod binaries;
mod cluster;
mod error;
mod process;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use account::Account;
pub use binaries::Binaries;
use cluster::{Cluster, Directory};
pub use error::DevError;
use process::Process;

#[derive(Clone, Debug, Default)]
pub struct DevOptions {
    /// Lines for `postgresql.conf`, which is written afresh at each start.
    pub settings: Vec<(String, String)>,
    /// Listen on a free loopback port too, and name that port in the URL.
    pub tcp: bool,
    pub binaries: Binaries,
}

/// How Postgres goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Sessions are ended and a checkpoint is written.
    Fast,
    /// Every process quits at once, and the next start recovers from the write-ahead log.
    Crash,
}

/// A running Postgres. It stops when this is dropped and, on Linux, when this process dies.
pub struct DevPostgres {
    // Declared first: it must be gone before the cluster's lock is released.
    postmaster: Option<Process>,
    cluster: Arc<Cluster>,
}

impl DevPostgres {
    /// Starts the cluster in `dir`, creating it if need be, and returns once it takes connections.
    pub async fn start(dir: &Path, options: DevOptions) -> Result<DevPostgres, DevError> {
        let directory = Directory::lock(dir)?;
        let account = Account::choose(&directory.data())?;
        let bin_dir = options.binaries.locate(directory.major_version()?, account).await?;
        blocking(move || {
            let (cluster, postmaster) = Cluster::start(directory, account, bin_dir, &options)?;
            Ok(DevPostgres { postmaster: Some(postmaster), cluster: Arc::new(cluster) })
        })
        .await
    }

    /// A superuser's URL, password included. It names the port if there is one.
    pub fn url(&self) -> String {
        self.cluster.url()
    }

    /// The loopback port: present with [`DevOptions::tcp`], or when the directory's path cannot
    /// name a Unix socket.
    pub fn port(&self) -> Option<u16> {
        self.cluster.port
    }

    /// The postmaster's process id, or `None` while it is shut down.
    pub fn pid(&self) -> Option<u32> {
        self.postmaster.as_ref().map(Process::id)
    }

    /// Where `postgres` and `initdb` are, and usually `psql`.
    pub fn bin_dir(&self) -> &Path {
        &self.cluster.bin_dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.cluster.directory.data()
    }

    /// Takes Postgres down until the next [`restart`](Self::restart), keeping the directory.
    pub async fn shut_down(&mut self, how: Shutdown) -> Result<(), DevError> {
        let Some(mut postmaster) = self.postmaster.take() else { return Ok(()) };
        let data = self.data_dir();
        blocking(move || postmaster.stop(how).map_err(DevError::io(&data))).await
    }

    /// Takes Postgres down, if it is up, and brings it back at the same URL.
    pub async fn restart(&mut self, how: Shutdown) -> Result<(), DevError> {
        self.shut_down(how).await?;
        let cluster = self.cluster.clone();
        self.postmaster = Some(blocking(move || cluster.launch()).await?);
        Ok(())
    }

    pub async fn stop(mut self) -> Result<(), DevError> {
        self.shut_down(Shutdown::Fast).await
    }
}

impl fmt::Debug for DevPostgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevPostgres")
            .field("data_dir", &self.data_dir())
            .field("port", &self.port())
            .field("pid", &self.pid())
            .finish_non_exhaustive()
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, DevError> + Send + 'static,
) -> Result<T, DevError> {
    tokio::task::spawn_blocking(work).await.map_err(DevError::Interrupted)?
}
