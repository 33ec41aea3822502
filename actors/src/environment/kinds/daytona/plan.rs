//! What a sandbox's record proves, and what is to be done about it.

use super::api::Sandbox;

/// Until just before its first Runner, a sandbox is set to delete itself this many minutes after it
/// stops. So one that no server ever comes back for does not stay.
pub(super) const UNUSED_AUTO_DELETE: i32 = 1;

/// What a sandbox's state says of the processes in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Processes {
    Reachable,
    Gone,
    /// They may be alive.
    Unreachable,
}

/// The next step towards a sandbox that a Runner can be launched in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Start,
    Wait,
    /// It failed before it held anything, and would block its name for good.
    Discard,
    /// It failed, and may hold a workspace.
    GiveUp,
    SetAutoStop,
    /// Its first Runner is next, so it must no longer delete itself.
    CancelAutoDelete,
    Ready,
}

impl Sandbox {
    pub fn state(&self) -> &str {
        self.state.as_deref().unwrap_or("unknown")
    }

    fn is_unused(&self) -> bool {
        self.auto_delete_interval == Some(UNUSED_AUTO_DELETE.into())
    }

    pub fn processes(&self) -> Processes {
        match self.state() {
            "started" => Processes::Reachable,
            "stopped" | "archiving" | "archived" | "destroyed" => Processes::Gone,
            _ if self.is_unused() => Processes::Gone,
            _ => Processes::Unreachable,
        }
    }

    pub fn next_step(&self, auto_stop_minutes: u64) -> Step {
        match self.state() {
            "stopped" | "archived" | "paused" => Step::Start,
            "error" | "build_failed" if self.is_unused() => Step::Discard,
            "error" | "build_failed" => Step::GiveUp,
            "started" if self.auto_stop_interval != Some(auto_stop_minutes as f64) => {
                Step::SetAutoStop
            }
            "started" if self.is_unused() => Step::CancelAutoDelete,
            "started" => Step::Ready,
            _ => Step::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sandbox(state: &str, auto_stop: f64, auto_delete: i32) -> Sandbox {
        Sandbox {
            id: String::new(),
            state: Some(state.into()),
            error_reason: None,
            auto_stop_interval: Some(auto_stop),
            auto_delete_interval: Some(auto_delete.into()),
            toolbox_proxy_url: String::new(),
        }
    }

    #[test]
    fn only_a_sandbox_that_is_at_rest_or_unused_proves_an_exit() {
        for state in ["paused", "stopping", "error", "snapshotting", "a state of next year"] {
            assert_eq!(sandbox(state, 15., -1).processes(), Processes::Unreachable, "{state}");
            assert_eq!(
                sandbox(state, 15., UNUSED_AUTO_DELETE).processes(),
                Processes::Gone,
                "{state}"
            );
        }
        assert_eq!(sandbox("stopped", 15., -1).processes(), Processes::Gone);
    }

    #[test]
    fn a_failed_sandbox_is_deleted_only_if_it_was_never_used() {
        assert_eq!(sandbox("error", 15., UNUSED_AUTO_DELETE).next_step(15), Step::Discard);
        assert_eq!(sandbox("error", 15., -1).next_step(15), Step::GiveUp);
    }

    #[test]
    fn no_runner_starts_under_another_auto_stop() {
        assert_eq!(sandbox("started", 5., -1).next_step(15), Step::SetAutoStop);
        assert_eq!(sandbox("started", 15., -1).next_step(15), Step::Ready);
    }
}
