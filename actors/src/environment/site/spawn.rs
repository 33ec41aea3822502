//! Starting a Runner so that a crash at any step leaves at most one.
//!
//! The child first waits at a gate. Its pid goes into a marker that can be made only once, and only
//! then is the gate opened. If the launcher dies before that, the gate's pipe closes and the child
//! exits; if it dies after, the marker names the Runner to adopt.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use holdover_protocol::TICKET_VARIABLE;
use tokio::process::Command;

use super::Site;
use super::marker::{Marker, create_dir, open_log};
use crate::environment::{Launch, MayStart, Process};

/// The Runner's command line arrives as arguments, so the shell never reads any of it as code.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null"#;

/// All that a Runner inherits from its launcher.
const INHERITED: [&str; 5] = ["PATH", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// `may_start` is asked at the last moment, when the marker would show the child to a successor.
pub(super) fn spawn(launch: &Launch, site: &Site, may_start: &MayStart) -> io::Result<()> {
    let place = &launch.place;
    create_dir(&place.home(), 0o700)?;
    create_dir(&launch.workspace, 0o777)?;
    if let Some(pem) = &launch.ca_bundle {
        // Not truncated: a launch that came first may be reading the same bytes.
        let mut file = OpenOptions::new();
        file.create(true).truncate(false).write(true).mode(0o600);
        file.open(place.ca_bundle())?.write_all(pem.as_bytes())?;
    }
    let (gate, mut opener) = io::pipe()?;

    let mut command = command(launch, &site.built_in);
    let mut child = command.stdin(gate).stdout(Stdio::null()).stderr(open_log(place)?).spawn()?;
    let pid = child.id().ok_or(ErrorKind::NotFound)?;
    let process = Process::of(pid).map_err(io::Error::other);
    tokio::spawn(async move { child.wait().await });

    let marker = Marker::Started { scope: site.host.scope.clone(), process: process? };
    if marker.create(place)? && may_start() {
        opener.write_all(b"\n")?;
    }
    Ok(())
}

fn command(launch: &Launch, built_in: &[String]) -> Command {
    let Launch { place, identity, .. } = launch;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GATE, "holdover"]);
    match &launch.runner {
        Some(runner) => command.args(runner),
        None => command
            .args(built_in)
            .args(launch.private_network.then_some("--private-network"))
            .arg("--session-dir")
            .arg(&place.session_dir)
            .arg("--silence-timeout-ms")
            .arg(launch.silence.as_millis().to_string()),
    };
    command.arg("--state-dir").arg(place.state()).args(launch.endpoint.flags());
    for (flag, value) in [
        ("--runner-id", identity.runner_instance_id.as_str()),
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
    // A session of its own keeps the launcher's terminal and its signals away from the Runner.
    // SAFETY: between fork and exec this only calls `setsid`, which is async-signal-safe.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?));
    }
    command
}
