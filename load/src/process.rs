//! The CPU time and memory of a process, as the kernel counts them.

use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::{self, all_processes};

/// Each reading is `None` once the process is gone.
#[derive(Debug, Clone, Copy)]
pub struct Process {
    pid: i32,
    with_children: bool,
}

impl Process {
    pub fn alone(pid: u32) -> Self {
        Self { pid: pid.cast_signed(), with_children: false }
    }

    /// Counts its direct children too, and the CPU time of those that have ended.
    pub fn with_children(pid: u32) -> Self {
        Self { pid: pid.cast_signed(), with_children: true }
    }

    /// User and system time, since it started.
    pub fn cpu(self) -> Option<Duration> {
        let precise = |pid| -> Option<Duration> {
            Some(clock_getcpuclockid(Pid::from_raw(pid)).ok()?.now().ok()?.into())
        };
        let mut total = precise(self.pid)?;
        if self.with_children {
            total += self.children().into_iter().filter_map(precise).sum::<Duration>();
            let stat = process::Process::new(self.pid).ok()?.stat().ok()?;
            let ticks = (stat.cutime + stat.cstime) as f64;
            total += Duration::from_secs_f64(ticks / procfs::ticks_per_second() as f64);
        }
        Some(total)
    }

    /// Resident bytes. With children, a page that they share counts once.
    pub fn memory(self) -> Option<u64> {
        if !self.with_children {
            // A server hides its maps from its own user.
            return Some(process::Process::new(self.pid).ok()?.status().ok()?.vmrss? * 1024);
        }
        let bytes = |pid| -> Option<u64> {
            let rollup = process::Process::new(pid).ok()?.smaps_rollup().ok()?.memory_map_rollup;
            rollup.0.first()?.extension.map.get("Pss").copied()
        };
        Some(bytes(self.pid)? + self.children().into_iter().filter_map(bytes).sum::<u64>())
    }

    fn children(self) -> Vec<i32> {
        let all = self.with_children.then(all_processes).and_then(Result::ok);
        let stats = all.into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
        stats.filter(|stat| stat.ppid == self.pid).map(|stat| stat.pid).collect()
    }
}
