//! A command that a test has started, and what it prints.

use std::fs;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::harness::process::Process;
use crate::harness::{Value, eventually, until};

/// Dropping it kills it.
pub struct Job {
    pub process: Process,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with(command, |command| _ = command.stdin(Stdio::null()))
    }

    /// `adjust` may redirect its input or output.
    pub fn start_with(command: &mut Command, adjust: impl FnOnce(&mut Command)) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        adjust(command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()));
        let child = command.spawn().unwrap();
        Self { process: Process::of_child(&child), child, stdout, stderr }
    }

    /// Waits for this on stdout or stderr, and returns stdout.
    pub async fn printed(&self, text: &str) -> String {
        until(&format!("a command to print {text:?}"), async || {
            let was_alive = self.process.is_alive();
            let all = read(&self.stdout) + &read(&self.stderr);
            assert!(all.contains(text) || was_alive, "it exited without {text:?}:\n{all}");
            all.contains(text)
        })
        .await;
        read(&self.stdout)
    }

    pub async fn finished(mut self) -> Finished {
        let status = eventually("a command to exit", async || self.child.try_wait().unwrap()).await;
        Finished { code: status.code(), stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// The stdout of a success.
    #[track_caller]
    pub fn ok(self) -> String {
        self.expect(0).stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks that it failed with one line, which has all of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) {
        self.fails_as(1, parts);
    }

    /// The same, with a more telling exit status.
    #[track_caller]
    pub fn fails_as(self, code: i32, parts: &[&str]) {
        let Self { stdout, stderr, .. } = self.expect(code);
        assert_eq!((stdout.as_str(), stderr.lines().count()), ("", 1), "{stderr}");
        assert_contains(&stderr, parts);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
