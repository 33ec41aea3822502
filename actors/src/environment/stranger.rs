//! Finding a Runner that another controller launched.

use holdover_protocol::Identity;

use super::{Host, Process};

impl Host {
    /// Equal to no real host, so whatever is there is never taken for dead.
    pub(crate) fn unknown() -> Self {
        Self { name: "an unknown host".into(), scope: "unknown".into(), container: false }
    }
}

impl Process {
    /// The one process here that has this Runner's ids on its command line and leads a session.
    /// Only such a one can be ended with its agent and nothing else. This blocks.
    pub(crate) fn of_runner(identity: &Identity) -> Option<Self> {
        let flags = [
            ["--runner-id", &identity.runner_instance_id],
            ["--environment-lease-id", &identity.environment_lease_id],
            ["--session-id", &identity.normalized_session_id],
        ];
        let runner = |process: procfs::process::Process| {
            let (stat, arguments) = (process.stat().ok()?, process.cmdline().ok()?);
            let named = flags.iter().all(|flag| arguments.windows(2).any(|pair| pair == flag));
            let found = Self { pid: stat.pid.cast_unsigned(), start: stat.starttime };
            (named && stat.session == stat.pid).then_some(found)
        };
        let mut runners = procfs::process::all_processes().ok()?.flatten().filter_map(runner);
        runners.next().filter(|_| runners.next().is_none())
    }
}
