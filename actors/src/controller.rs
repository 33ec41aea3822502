//! The top of the supervision tree: it keeps one boot going, and starts another when that is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use actix::{Arbiter, ArbiterHandle};
use dashmap::DashMap;
use holdover_config::Config;
use holdover_storage::{CallId, RunId, ServerId, StorageError, Store, wait_for_database};
use parking_lot::RwLock;
use rustls::pki_types::CertificateDer;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::application::Application;
use crate::backoff::Backoff;
use crate::boot::Boot;
use crate::connection::{Greeter, Lobby};
use crate::environment::{Drivers, Host, Site};
use crate::http::Clients;
use crate::metrics::Metrics;
use crate::registry::Event;
use crate::retention;
use crate::run::machine::Surroundings;

const MAX_ARBITERS: usize = 8;

pub struct ControllerOptions {
    pub config: Config,
    /// Where Runners reach any server.
    pub public_url: Url,
    /// Where peers reach this one.
    pub advertise_url: Url,
    /// The program and arguments that start the built-in Runner.
    pub runner_command: Vec<String>,
    /// This server's own, if it terminates TLS.
    pub certificate: Option<CertificateDer<'static>>,
    pub application: Application,
}

/// The part of a server that outlives each [`Boot`].
pub(crate) struct Node {
    pub store: Store,
    pub config: Config,
    pub address: String,
    pub surroundings: Arc<Surroundings>,
    pub drivers: Drivers,
    pub clients: Clients,
    pub metrics: Arc<Metrics>,
    pub application: Application,
    /// For work that must not end with the HTTP request that asked for it.
    pub runtime: Handle,
    pub tool_calls: TaskTracker,
    /// The attempt that this process is making, for each call.
    pub attempts_here: DashMap<CallId, i32>,
    pub log_turns: crate::log::Turns,
    /// Changes when a token may have been revoked.
    pub revocations: watch::Sender<()>,
    /// Changes when what webhooks are owed may have.
    pub deliveries: watch::Sender<()>,
    boot: RwLock<Option<Arc<Boot>>>,
    draining: AtomicBool,
    /// Keeps a drain and a resume from crossing.
    mode_change: Mutex<()>,
    lobby: Lobby,
    arbiters: Vec<ArbiterHandle>,
    /// Counts the runs that were started, to give the arbiters their turns.
    spawned: AtomicUsize,
    stopping: AtomicBool,
    stopped: CancellationToken,
}

impl Node {
    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    pub fn next_arbiter(&self) -> &ArbiterHandle {
        &self.arbiters[self.spawned.fetch_add(1, Ordering::Relaxed) % self.arbiters.len()]
    }
}

/// One server's controller.
#[derive(Clone)]
pub struct Controller(Arc<Node>);

impl Controller {
    /// Joins the servers on `store`'s database. Call it inside an actix `System`.
    pub async fn start(
        store: Store,
        options: ControllerOptions,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let ControllerOptions {
            config,
            public_url,
            advertise_url,
            runner_command,
            certificate,
            application,
        } = options;
        let host =
            Host::current().map_err(|error| format!("Runners need Linux's /proc: {error}"))?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_ARBITERS);
        let network = &config.network;
        network.admit(&public_url).map_err(|refused| format!("HOLDOVER_PUBLIC_URL: {refused}"))?;
        let clients = Clients::new(network, &public_url, certificate)?;
        let site = Site::new(host.clone(), runner_command);
        let node = Arc::new(Node {
            store,
            address: advertise_url.as_str().trim_end_matches('/').to_owned(),
            drivers: Drivers::new(
                site,
                config.environments.clone(),
                network.clone(),
                clients.unpooled.clone(),
            ),
            surroundings: Arc::new(Surroundings {
                host,
                timing: config.timing,
                public_url,
                network: config.network.clone(),
            }),
            config,
            clients,
            metrics: Metrics::new(),
            runtime: Handle::current(),
            tool_calls: TaskTracker::new(),
            attempts_here: DashMap::new(),
            log_turns: Default::default(),
            revocations: watch::Sender::new(()),
            application,
            deliveries: watch::Sender::new(()),
            boot: RwLock::new(None),
            draining: AtomicBool::new(false),
            mode_change: Mutex::new(()),
            lobby: Lobby::new(),
            arbiters: (0..threads).map(|_| Arbiter::new().handle()).collect(),
            spawned: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            stopped: CancellationToken::new(),
        });
        let find_sweep =
            async || node.store.resume_sweep(retention::PAGE, node.config.retention).await;
        let sweep = wait_for_database(find_sweep).await?;
        let (boot, life) = wait_for_database(async || Boot::start(&node).await).await?;
        *node.boot.write() = Some(boot.clone());
        let supervisor = supervise(node.clone(), boot, life);
        actix::spawn(node.stopped.clone().run_until_cancelled_owned(supervisor));
        if let Some(sweep) = sweep {
            let pass = Self(node.clone()).prune_at_start(sweep);
            actix::spawn(node.stopped.clone().run_until_cancelled_owned(pass));
        }
        Ok(Self(node))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    pub(crate) fn boot(&self) -> Option<Arc<Boot>> {
        self.0.boot.read().clone()
    }

    /// This boot's id, unless the server has lost the database.
    pub fn server(&self) -> Option<ServerId> {
        self.boot().filter(|boot| boot.lease.connected_at().is_some()).map(|boot| boot.id)
    }

    pub fn is_draining(&self) -> bool {
        self.0.is_draining()
    }

    /// A place for a socket that has dialled for `run`, unless this server takes no more now.
    pub async fn greeter(&self, run: Option<RunId>) -> Option<Greeter> {
        let is_expected = async |run| match self.boot() {
            Some(boot) if boot.runs.contains_key(&run) => true,
            Some(boot) => matches!(boot.arrivals.expected.ask(run).await, Ok(Some(()))),
            None => false,
        };
        let permit = self.0.lobby.enter(run, is_expected).await?;
        Some(Greeter { boot: self.boot().filter(|_| !self.is_draining())?, permit })
    }

    /// Whether `credential` is a peer's, for the boot `server`.
    pub fn is_peer(&self, server: ServerId, credential: &str) -> bool {
        self.0.is_peer(server, credential)
    }

    /// Is cancelled when the boot `server` ends. `None` if that is not this server's current boot.
    pub fn lifetime_of(&self, server: ServerId) -> Option<CancellationToken> {
        self.boot().filter(|boot| boot.id == server).map(|boot| boot.ended.child_token())
    }

    /// Changes whenever a token may have been revoked.
    pub fn revocations(&self) -> watch::Receiver<()> {
        self.0.revocations.subscribe()
    }

    /// Turns unready, stops admitting, commits what is pending, releases every run and closes their
    /// sockets. Or, with `false`, takes runs again.
    pub async fn set_draining(&self, draining: bool) -> Result<(), StorageError> {
        let controller = self.clone();
        self.detached(async move {
            let node = controller.node();
            let _alone = node.mode_change.lock().await;
            let draining = draining || node.stopping.load(Ordering::SeqCst);
            node.draining.store(draining, Ordering::SeqCst);
            let Some(boot) = controller.boot() else { return Ok(()) };
            let told = node.store.set_ready(boot.id, !draining).await;
            if draining {
                boot.release_runs().await?;
            } else {
                boot.registry.do_send(Event::Reconcile);
            }
            told
        })
        .await
    }

    /// The graceful exit. Runners are left running, and tool calls under way are seen to their end.
    pub async fn shutdown(&self) {
        let node = self.node();
        node.stopping.store(true, Ordering::SeqCst);
        if let Err(error) = self.set_draining(true).await {
            tracing::warn!(%error, "runs were not released, and will be taken over instead");
        }
        node.tool_calls.close();
        if !node.tool_calls.is_empty() {
            tracing::info!(calls = node.tool_calls.len(), "waiting for tool calls to end");
        }
        node.tool_calls.wait().await;
        // The actors end first, or the lease would take its row's removal for a peer's doing.
        node.stopped.cancel();
        let boot = node.boot.write().take();
        if let Some(boot) = boot {
            boot.ended.cancelled().await;
            // Without this, the lock's release says the same.
            let _ = node.store.leave(boot.id).await;
        }
        node.arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
    }

    /// Runs `work` to its end even if the caller goes away.
    pub(crate) async fn detached<T: Send + 'static, E: From<StorageError> + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        let joined = self.0.runtime.spawn(work).await;
        joined.map_err(|error| StorageError::Unavailable(error.to_string()))?
    }
}

/// Starts a new boot each time that one ends. `life` is the first one's.
async fn supervise(node: Arc<Node>, boot: Arc<Boot>, life: impl Future<Output = &'static str>) {
    let lost = |boot: Arc<Boot>, reason| {
        *node.boot.write() = None;
        node.metrics.leases_lost.inc();
        tracing::warn!(server = %boot.id, "this server has given up its runs: {reason}");
    };
    lost(boot, life.await);
    let mut backoff = Backoff::millis(25, 1000);
    loop {
        backoff.wait().await;
        match Boot::start(&node).await {
            Ok((boot, life)) => {
                tracing::info!(server = %boot.id, "rejoined under a new id");
                *node.boot.write() = Some(boot.clone());
                node.revocations.send_replace(());
                lost(boot, life.await);
            }
            Err(StorageError::Record(error)) => {
                return tracing::error!(
                    "cannot rejoin: {error}. Add it to HOLDOVER_KEY and restart"
                );
            }
            Err(error) if error.is_transient() => {}
            Err(error) => tracing::warn!(%error, "cannot rejoin yet"),
        }
    }
}
