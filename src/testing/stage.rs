//! What a rig's servers share, and the start and end of each.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpServer};
use holdover_config::MasterKey;
use holdover_storage::dev::{DevOptions, DevPostgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;

use super::AGENT;
use crate::{BoxError, Builder, Holdover, Runner};

pub(super) struct Stage {
    runner: Runner,
    key: String,
    token: String,
    /// Kept open between servers, so that the port stays the rig's.
    listener: TcpListener,
    postgres: DevPostgres,
    // Last, as Postgres has files in it.
    dir: TempDir,
}

pub(super) struct TestServer {
    pub holdover: Holdover,
    http: ServerHandle,
}

impl Stage {
    pub async fn new() -> Result<Self, BoxError> {
        let thread = std::thread::current();
        // The test harness names each thread after its test.
        let test = thread.name().filter(|name| *name != "main");
        let test = test.ok_or("a Rig has to be started on the thread of a #[test]")?;
        let only_this_test = ["--exact", test, "--include-ignored", "--nocapture", "--"];
        let runner = Runner::this_program_after(&only_this_test)?;

        // A download of Postgres needs a provider. One that the application has installed stays.
        #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let dir = TempDir::with_prefix("holdover-rig-")?;
        let secret = || MasterKey::from(rand::random::<[u8; 32]>()).to_base64();
        Ok(Self {
            runner,
            key: secret(),
            token: secret(),
            listener: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
            postgres: DevPostgres::start(&dir.path().join("postgres"), DevOptions::default())
                .await?,
            dir,
        })
    }

    pub fn builder(&self) -> Builder {
        Holdover::builder(self.runner.clone())
    }

    pub async fn serve(&self, builder: Builder) -> Result<TestServer, BoxError> {
        let tools = json!(Vec::from_iter(builder.tools.iter().map(|tool| &tool.name)));
        // The grace ends the Runners of a test that is itself killed.
        let config = format!(
            "reconnect_grace = '90s'\nenvironments.local.state_dir = {}\n\
             agents.{AGENT} = {{ scripted = true, tools = {tools} }}",
            json!(self.dir.path().join("runners").to_string_lossy()),
        );
        let variables = [
            ("HOLDOVER_DATABASE_URL", self.postgres.url()),
            ("HOLDOVER_KEY", self.key.clone()),
            ("HOLDOVER_TOKEN", self.token.clone()),
        ];
        let get = move |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.clone());
        let builder = builder.config(config).variables(get);
        let holdover = builder.start_exposed(self.listener.local_addr()?).await?;

        let mounted = holdover.clone();
        let server = HttpServer::new(move || App::new().service(mounted.routes()));
        let server = server.workers(1).disable_signals().listen(self.listener.try_clone()?)?.run();
        let http = server.handle();
        // Not on the test's runtime, which may be gone before it has stopped.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || runtime.block_on(server));
        Ok(TestServer { holdover, http })
    }
}

/// Kills the rig's Runners, which are those with a state directory inside its own.
impl Drop for Stage {
    fn drop(&mut self) {
        for process in procfs::process::all_processes().into_iter().flatten().flatten() {
            let arguments = process.cmdline().unwrap_or_default();
            let is_ours = |pair: &[String]| {
                pair[0] == "--state-dir" && Path::new(&pair[1]).starts_with(self.dir.path())
            };
            if arguments.windows(2).any(is_ours) {
                let _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL);
            }
        }
    }
}

impl TestServer {
    /// The controller goes first, so that it never learns of its sockets' closing.
    pub async fn end(&self) {
        self.holdover.engine.halt.cancel();
        self.holdover.engine.halted.cancelled().await;
        self.http.stop(false).await;
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.holdover.engine.halt.cancel();
        // Once it is halted it launches no further Runner.
        futures::executor::block_on(self.holdover.engine.halted.cancelled());
        drop(self.http.stop(false));
    }
}
