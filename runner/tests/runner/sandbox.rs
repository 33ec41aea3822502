//! A Runner's machine: its directories and its process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use holdover_protocol::TICKET_VARIABLE;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::controller::{Controller, Link};

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The file that stands for the system's root certificates.
pub const ROOTS: &str = "roots.pem";

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Home and workspace in one.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn provider(&self) -> Value {
        json!({ "kind": "scripted", "cwd": self.0.path() })
    }

    pub fn open_gate(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    pub fn await_file(&self, name: &str) {
        eventually(name, || self.path(name).exists().then_some(()));
    }

    /// Starts a Runner with a new ticket.
    pub fn launch(&self, controller: &mut Controller, flags: &[&str]) -> Process {
        let log = NamedTempFile::new().unwrap();
        let run = controller.identity.clone();
        let child = Command::new(env!("CARGO_BIN_EXE_holdover-runner"))
            .env_clear()
            .env("HOME", self.0.path())
            .env("SSL_CERT_FILE", self.path(ROOTS))
            .env(TICKET_VARIABLE, controller.issue_ticket().expose())
            .args(["--connect-url", &controller.url(&run), "--state-dir"])
            .arg(self.path("state"))
            .args(["--runner-id", &run.runner_instance_id])
            .args(["--environment-lease-id", &run.environment_lease_id])
            .args(["--run-id", &run.run_id, "--session-id", &run.normalized_session_id])
            .args(["--turn-id", &run.turn_id, "--item-id", &run.item_id])
            .args(["--runner-version", "test", "--runner-digest", "sha256:test"])
            .args(flags)
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        Process { child, log }
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.id() as i32), Signal::SIGTERM).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the Runner to exit", || self.child.try_wait().unwrap()).code()
    }

    pub fn assert_fails_with(&mut self, reason: &str) {
        assert_eq!(self.exit_code(), Some(1));
        assert!(self.log().contains(reason), "{}", self.log());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The Runner's log:\n{}", self.log());
        }
    }
}

/// A connected Runner with a prepared provider. Bind the sandbox first, so that it goes last.
pub fn start(flags: &[&str]) -> (Sandbox, Process, Controller, Link) {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let process = sandbox.launch(&mut controller, flags);
    let mut link = controller.accept();
    link.prepare(sandbox.provider());
    (sandbox, process, controller, link)
}
