//! Starting a Runner so that a crash at any step leaves at most one.
//!
//! The child first waits at a gate. Its pid goes into a marker that can be made only once, and only
//! then is the gate opened. If the server dies before that, the gate's pipe closes and the child
//! exits; if it dies after, the marker names the Runner to adopt.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use holdover_config::RunnerChoice;
use holdover_protocol::TICKET_VARIABLE;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{Launch, Place, Process};

/// The Runner's command line arrives as arguments, so the shell never reads any of it as code.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null"#;

/// All that a Runner inherits from the server.
const INHERITED: [&str; 5] = ["PATH", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// Says what became of a launch. It is a symlink's target, which appears whole or not at all.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Marker {
    Started {
        scope: String,
        process: Process,
    },
    /// The launch was called off before it began.
    Void,
}

impl Marker {
    pub fn read(place: &Place) -> io::Result<Option<Self>> {
        match fs::read_link(place.dir().join("marker")) {
            Ok(text) => Ok(Some(serde_json::from_str(&text.to_string_lossy())?)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// False if there already is one.
    pub fn create(&self, place: &Place) -> io::Result<bool> {
        match std::os::unix::fs::symlink(serde_json::to_string(self)?, place.dir().join("marker")) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }
}

pub(super) fn stderr_path(place: &Place) -> PathBuf {
    place.dir().join("stderr.log")
}

/// `may_start` is asked at the last moment, when the marker would show the child to a successor.
pub(super) fn start(
    launch: &Launch,
    built_in: &[String],
    may_start: impl Fn() -> bool,
) -> io::Result<()> {
    let place = &launch.place;
    create_dir(&place.dir().join("state"), 0o700)?;
    create_dir(&place.home(), 0o700)?;
    create_dir(&launch.workspace, 0o777)?;
    let stderr =
        OpenOptions::new().create(true).append(true).mode(0o600).open(stderr_path(place))?;
    let (gate, mut opener) = io::pipe()?;

    let mut command = command(launch, built_in);
    let mut child = command.stdin(gate).stdout(Stdio::null()).stderr(stderr).spawn()?;
    let pid = child.id().ok_or(ErrorKind::NotFound)?;
    let process = Process::of(pid).map_err(io::Error::other);
    tokio::spawn(async move { child.wait().await });

    let marker = Marker::Started { scope: place.host.scope.clone(), process: process? };
    if marker.create(place)? && may_start() {
        opener.write_all(b"\n")?;
    }
    Ok(())
}

fn create_dir(dir: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(dir).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", dir.display()))
    })
}

fn command(launch: &Launch, built_in: &[String]) -> Command {
    let Launch { place, identity, .. } = launch;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GATE, "holdover"]);
    match &launch.runner {
        RunnerChoice::Paperclip { runner, .. } => command.args(runner),
        RunnerChoice::Scripted | RunnerChoice::Acp(_) => command
            .args(built_in)
            .arg("--silence-timeout-ms")
            .arg(launch.silence.as_millis().to_string()),
    };
    command.arg("--state-dir").arg(place.dir().join("state"));
    for (flag, value) in [
        ("--connect-url", launch.connect_url.as_str()),
        ("--runner-id", &identity.runner_instance_id),
        ("--environment-lease-id", &identity.environment_lease_id),
        ("--run-id", &identity.run_id),
        ("--session-id", &identity.normalized_session_id),
        ("--turn-id", &identity.turn_id),
        ("--item-id", &identity.item_id),
        ("--runner-version", &launch.version),
        ("--runner-digest", &launch.digest),
        ("--max-runtime-ms", "0"),
        ("--reconnect-grace-ms", &launch.grace.as_millis().to_string()),
    ] {
        command.args([flag, value]);
    }
    command
        .current_dir(place.home())
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .env("HOME", place.home())
        .envs(launch.env.iter().map(|(name, value)| (name, value.expose())))
        .env(TICKET_VARIABLE, launch.ticket.expose());
    // A session of its own keeps the server's terminal and its signals away from the Runner.
    // SAFETY: between fork and exec this only calls `setsid`, which is async-signal-safe.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?));
    }
    command
}
