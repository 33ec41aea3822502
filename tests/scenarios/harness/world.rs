//! All that one scenario has to itself.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use holdover_config::MasterKey;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::database::Database;
use super::model::Model;
use super::process::Process;
use super::relay::Relay;
use super::tools::Tools;
use super::workspace::Workspace;
use super::{Api, PATIENCE, Run, Server, peers, until};

/// The agent that every world has, with the tools `charge` (once), `upsert` (idempotent) and
/// `lookup` (read).
pub const AGENT: &str = "agent";

/// Servers count up from here, below the ports that the kernel hands out.
const FIRST_PORT: u16 = 12_000;
const LOG_TAIL_LINES: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    /// With the scripted agent.
    BuiltIn,
    /// With the real Codex, whose model is [`World::model`].
    Paperclip,
}

pub struct World {
    pub runner: Runner,
    pub database: Database,
    /// Every server's `HOLDOVER_PUBLIC_URL`.
    pub balancer: Relay,
    pub tools: Tools,
    pub model: Model,
    pub workspace: Workspace,
    pub key: String,
    pub token: String,
    config: Mutex<Table>,
    /// Claims a loopback address, on which no other test takes a port.
    claim: TcpListener,
    ports_used: AtomicU16,
    /// Has a link to the program, so that a rebuild cannot change it in mid-scenario.
    bin: TempDir,
    // Last, as the others have files in it.
    dir: TempDir,
}

/// The processes and the conversation that a takeover must keep.
#[derive(Debug, Clone, PartialEq)]
pub struct Cast {
    pub runner: Process,
    pub agent: Process,
    pub provider_session: Value,
}

impl World {
    /// A world whose agent is scripted, under the built-in Runner.
    pub async fn new() -> Self {
        let world = Self::create(Runner::BuiltIn).await;
        world.configure("agents.agent.scripted = true");
        world
    }

    /// A world whose agent is Codex, under Paperclip's Runner. `None` is a reported skip.
    pub async fn with_paperclip() -> Option<Self> {
        let (runner, codex) = (peers::installed("paperclip-runner")?, peers::installed("codex")?);
        let world = Self::create(Runner::Paperclip).await;
        let home = world.directory("codex");
        fs::write(home.join("config.toml"), world.model.codex_config()).unwrap();
        let home = home.to_str().unwrap();
        world.merge(toml::toml! {
            [agents.agent]
            paperclip_runner = runner
            command = codex
            env = { CODEX_HOME = home }
        });
        Some(world)
    }

    /// A world whose agent is yet to be configured.
    pub async fn create(runner: Runner) -> Self {
        let dir = TempDir::with_prefix("holdover-").unwrap();
        let workspace = Workspace(dir.path().join("workspace"));
        let bin = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_holdover"), bin.path().join("holdover")).unwrap();
        let world = Self {
            runner,
            database: Database::start(&dir.path().join("postgres")).await,
            balancer: Relay::new(Vec::new()),
            tools: Tools::start(),
            model: Model::start(workspace.clone()),
            workspace,
            key: new_key(),
            token: const_hex::encode(rand::random::<[u8; 24]>()),
            config: Mutex::default(),
            claim: claim_address(),
            ports_used: AtomicU16::new(0),
            bin,
            dir,
        };
        let (state, workspace) = (world.directory("runners"), world.directory("workspace"));
        let url = world.tools.url();
        world.configure(&format!(
            "environments.local = {{ state_dir = {state:?}, container = false }}
             agents.agent = {{ workspace = {workspace:?}, tools = ['charge', 'upsert', 'lookup'] }}
             tools.charge = {{ url = '{url}', effect = 'once', timeout = '5m' }}
             tools.upsert = {{ url = '{url}', effect = 'idempotent', timeout = '5m' }}
             tools.lookup = {{ url = '{url}', effect = 'read', timeout = '5m' }}"
        ));
        world
    }

    /// Merges this TOML into the configuration of the servers that start from now on.
    pub fn configure(&self, toml: &str) {
        self.merge(toml.parse().unwrap());
    }

    fn merge(&self, overlay: Table) {
        merge(&mut self.config.lock(), overlay);
    }

    /// A directory in the world's own, created if need be.
    pub fn directory(&self, name: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// An address that nothing has listened on.
    pub fn address(&self) -> SocketAddr {
        let port = FIRST_PORT + 1 + self.ports_used.fetch_add(1, Ordering::Relaxed);
        SocketAddr::new(self.claim.local_addr().unwrap().ip(), port)
    }

    /// The API behind the load balancer.
    pub fn api(&self) -> Api {
        Api::new(&self.balancer.url(), &self.token)
    }

    /// The `holdover` program, with a bare environment. The world cleans up whatever it starts.
    pub fn holdover(&self) -> Command {
        let mut command = Command::new(self.bin.path().join("holdover"));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("TMPDIR", self.directory("tmp"));
        command.envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
        command
    }

    /// Starts a server behind the load balancer, and waits until it is ready.
    pub async fn serve(&self) -> Server {
        self.serve_with(|_| {}).await
    }

    /// The same, after `adjust` has had its command.
    pub async fn serve_with(&self, adjust: impl FnOnce(&mut Command)) -> Server {
        let server = self.spawn(adjust);
        server.ready().await;
        self.balancer.add(server.address);
        server
    }

    /// The same, with another way to the database.
    pub async fn serve_through(&self, database_url: &str) -> Server {
        self.serve_with(|command| _ = command.env("HOLDOVER_DATABASE_URL", database_url)).await
    }

    /// Starts a server with an empty disk. It is not behind the load balancer, nor ready yet.
    pub fn spawn(&self, adjust: impl FnOnce(&mut Command)) -> Server {
        let address = self.address();
        let name = format!("server-{:02}", address.port() - FIRST_PORT);
        let config = self.directory("configs").join(&name).with_extension("toml");
        fs::write(&config, self.config.lock().to_string()).unwrap();
        let disk = self.directory(&format!("disks/{name}"));

        let mut command = self.holdover();
        command.arg("serve").arg("--config").arg(config).current_dir(&disk).env("HOME", &disk);
        command.env("HOLDOVER_DATABASE_URL", self.database.url());
        command.env("HOLDOVER_KEY", &self.key).env("HOLDOVER_TOKEN", &self.token);
        command.env("HOLDOVER_LISTEN", address.to_string());
        command.env("HOLDOVER_PUBLIC_URL", self.balancer.url());
        adjust(&mut command);
        let api = Api::new(&format!("http://{address}"), &self.token);
        Server::spawn(command, address, api, &self.directory("logs").join(name))
    }

    /// The live servers, Runners and agents.
    pub fn processes(&self) -> Vec<Process> {
        Process::all_with_tmpdir(&self.dir.path().join("tmp"))
    }

    pub fn runners(&self) -> Vec<Process> {
        // Until it execs, a Runner's child has the same command line.
        let is_first = |process: Process| !process.parent().is_some_and(Process::is_runner);
        self.processes().into_iter().filter(|it| is_first(*it) && it.is_runner()).collect()
    }

    /// Plays a scenario, and fails it if there are ever two Runners at once.
    pub async fn with_one_runner<T>(&self, scenario: impl Future<Output = T>) -> T {
        let watch = async {
            loop {
                // A scan takes time: two are at once only if both outlive it.
                let mut runners = self.runners();
                runners.retain(|runner| runner.is_alive());
                assert!(runners.len() <= 1, "two Runners at once: {runners:?}");
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        tokio::select! {
            outcome = scenario => outcome,
            never = watch => never,
        }
    }

    pub async fn runners_exited(&self) {
        until("every Runner to exit", async || self.runners().is_empty()).await;
    }

    /// Waits for the run's session to open, and checks against `/proc` who is said to serve it.
    pub async fn cast(&self, api: &Api, run: &Run) -> Cast {
        let is_open = |run: &Run| run["runner"]["provider_session"].is_string();
        let run = api.run_when(run, "to have an agent", is_open).await;
        let find = |field: &str| {
            let pid = serde_json::from_value(run["runner"][field].clone()).unwrap();
            Process::find(pid).unwrap_or_else(|| panic!("the run's {field} {pid} is not alive"))
        };
        let (runner, agent) = (find("pid"), find("agent_pid"));
        assert!(self.runners().contains(&runner), "{runner:?} is no Runner");
        match self.runner {
            // Any agent but the scripted one has a keeper between itself and the Runner.
            Runner::BuiltIn => assert!(
                [Some(agent), agent.parent().and_then(Process::parent)].contains(&Some(runner))
            ),
            Runner::Paperclip => assert_eq!(agent.parent(), Some(runner)),
        }
        Cast { runner, agent, provider_session: run["runner"]["provider_session"].clone() }
    }

    /// Checks that a run had one turn: by its log, and by the model if there is one. No other run
    /// may have had the same prompt.
    pub async fn expect_one_turn(&self, api: &Api, run: &Run) {
        assert_eq!(api.follow(run).ended().await.named("turn_started").len(), 1);
        if self.runner == Runner::Paperclip {
            let prompt = api.transcript(run).await[0]["text"].as_str().unwrap().to_owned();
            let turns = self.model.turns();
            let turns = turns.iter().filter(|turn| turn.prompt.ends_with(&prompt));
            assert_eq!(turns.count(), 1, "turns that the model saw of {prompt:?}");
        }
    }

    fn print_logs(&self) {
        let is_log = |path: &PathBuf| path.extension().is_some_and(|it| it == "log");
        let mut logs = files(&self.dir.path().join("logs"));
        logs.extend(files(&self.dir.path().join("runners")).into_iter().filter(is_log));
        logs.push(self.dir.path().join("postgres/postgres.log"));
        for path in logs {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
            eprintln!("--- {}\n{tail}", path.display());
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // A process can start another just before it is killed.
        let deadline = Instant::now() + PATIENCE;
        while let alive @ [_, ..] = &self.processes()[..]
            && Instant::now() < deadline
        {
            alive.iter().for_each(|process| process.signal(Signal::SIGKILL));
            std::thread::sleep(Duration::from_millis(10));
        }
        if std::thread::panicking() {
            return self.print_logs();
        }
        let written = files(&self.dir.path().join("disks"));
        assert!(written.is_empty(), "a server wrote to its own disk: {written:?}");
        for log in files(&self.dir.path().join("logs")) {
            let log = fs::read_to_string(log).unwrap();
            assert!(!log.contains("panicked at"), "a server panicked:\n{log}");
        }
    }
}

pub fn new_key() -> String {
    MasterKey::from(rand::random::<[u8; 32]>()).to_base64()
}

/// Every file under a directory, in order.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => found.extend(files(&entry.path())),
            _ => found.push(entry.path()),
        }
    }
    found.sort();
    found
}

fn claim_address() -> TcpListener {
    let byte = || rand::random_range(1..255);
    let mut addresses = (0..100).map(|_| (Ipv4Addr::new(127, byte(), byte(), byte()), FIRST_PORT));
    addresses.find_map(|address| TcpListener::bind(address).ok()).unwrap()
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(overlay)) => merge(base, overlay),
            (_, value) => _ = base.insert(key, value),
        }
    }
}
