//! The `ssh` kind: a shell on another machine, through the user's own OpenSSH client and its
//! configuration.

use std::time::Duration;

use async_trait::async_trait;
use holdover_config::environment::Ssh;
use tokio::sync::Semaphore;

use super::shell::{Input, Shell};
use super::subprocess::{self, Output};
use crate::environment::Fault;

/// By default sshd begins to drop logins when ten are under way.
const MAX_CONNECTIONS: usize = 8;
/// The status of ssh's own errors.
const SSH_FAILED: i32 = 255;

/// ssh keeps the first value that it gets, so these outrank the user's.
const FIXED: [&str; 7] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RequestTTY=no",
    "RemoteCommand=none",
];
/// These come after the environment's `options`, so those can change them.
const DEFAULTS: [&str; 2] = ["ConnectTimeout=15", "ServerAliveInterval=10"];

pub(super) struct SshShell {
    settings: Ssh,
    connections: Semaphore,
}

impl SshShell {
    pub fn new(settings: Ssh) -> Self {
        Self { settings, connections: Semaphore::new(MAX_CONNECTIONS) }
    }
}

#[async_trait]
impl Shell for SshShell {
    async fn run(&self, line: &str, stdin: Input<'_>, limit: Duration) -> Result<Output, Fault> {
        let stdin = match stdin {
            Input::Request(json) => json.as_bytes(),
            Input::Program(bytes) => bytes,
        };
        let mut ssh = subprocess::command("ssh");
        ssh.args(FIXED.map(|option| format!("-o{option}"))).args(&self.settings.options);
        ssh.args(DEFAULTS.map(|option| format!("-o{option}")));
        ssh.args(["--", &self.settings.destination, line]);
        let _turn = self.connections.acquire().await;
        let output = subprocess::run(ssh, stdin, limit).await?;
        match output.code {
            Some(SSH_FAILED) => Err(output.failure("ssh")),
            _ => Ok(output),
        }
    }
}
