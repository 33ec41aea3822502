//! A `holdover serve` process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use reqwest::Method;

use super::api::Reply;
use super::process::Process;
use super::{Api, Run, eventually, until};

/// Dereferences to its own API. Dropping it kills it.
pub struct Server {
    pub address: SocketAddr,
    pub process: Process,
    child: Mutex<Child>,
    api: Api,
    log: PathBuf,
}

impl Server {
    pub(super) fn spawn(mut command: Command, address: SocketAddr, api: Api, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap();
        let process = Process::of_child(&child);
        Self { address, process, child: Mutex::new(child), api, log: log.into() }
    }

    /// Waits until it is ready, and returns its id.
    pub async fn ready(&self) -> String {
        eventually("a server to be ready", async || {
            assert!(self.process.is_alive(), "the server exited: {}", self.log());
            let reply = Reply::try_of(self.request(Method::GET, "/readyz")).await.ok()?;
            (reply.status == 200).then(|| reply.body["server"].as_str().unwrap().to_owned())
        })
        .await
    }

    /// Waits until it owns the run.
    pub async fn owns(&self, run: &Run) -> Run {
        let id = self.ready().await;
        self.run_when(run, &format!("to be owned by {id}"), |run| run["owner"] == id).await
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually("a server to exit", async || self.child.lock().try_wait().unwrap()).await
    }

    /// Sends the signal and waits for the exit, which must be clean unless it was SIGKILL.
    pub async fn end(&self, signal: Signal) {
        self.signal(signal);
        let status = self.exited().await;
        assert!(status.success() || signal == Signal::SIGKILL, "after {signal}: {status}");
    }

    pub async fn kill(&self) {
        self.end(Signal::SIGKILL).await;
    }

    pub async fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        until("a server to freeze", async || self.process.is_frozen()).await;
    }

    pub fn thaw(&self) {
        assert!(self.process.is_alive(), "the server died while it was frozen");
        self.signal(Signal::SIGCONT);
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}
