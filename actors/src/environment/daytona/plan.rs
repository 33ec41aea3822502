//! What a sandbox's record proves, and what is to be done about it.

use super::api::Sandbox;

/// A new sandbox is told to delete itself this many minutes after it stops, and is relieved of that
/// just before its first Runner. So one that no server ever comes back for does not stay.
pub(super) const UNUSED_AUTO_DELETE: i32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    /// No process runs in it.
    Empty,
    /// Its processes may be alive, but cannot be asked.
    Unclear,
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
    Keep,
    Ready,
}

impl Sandbox {
    pub fn state(&self) -> &str {
        self.state.as_deref().unwrap_or("unknown")
    }

    fn is_unused(&self) -> bool {
        self.auto_delete_interval == Some(UNUSED_AUTO_DELETE.into())
    }

    pub fn life(&self) -> Life {
        match self.state() {
            "started" => Life::Running,
            "stopped" | "archiving" | "archived" | "destroyed" => Life::Empty,
            _ if self.is_unused() => Life::Empty,
            _ => Life::Unclear,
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
            "started" if self.is_unused() => Step::Keep,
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
            assert_eq!(sandbox(state, 15., -1).life(), Life::Unclear, "{state}");
            assert_eq!(sandbox(state, 15., UNUSED_AUTO_DELETE).life(), Life::Empty, "{state}");
        }
        assert_eq!(sandbox("stopped", 15., -1).life(), Life::Empty);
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
