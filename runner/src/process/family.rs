//! Who descends from whom, by `/proc`.

use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

/// Orders processes by when they began. The pid decides within one tick of the clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Birth {
    tick: u64,
    pid: i32,
}

impl Birth {
    pub fn of(pid: Pid) -> Option<Self> {
        Some(Self::from(&Process::new(pid.as_raw()).ok()?.stat().ok()?))
    }
}

impl From<&Stat> for Birth {
    fn from(stat: &Stat) -> Self {
        Self { tick: stat.starttime, pid: stat.pid }
    }
}

fn all() -> impl Iterator<Item = Stat> {
    all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok())
}

/// Of this process, including those that have exited and are not yet waited for.
pub fn children_born_after(birth: Birth) -> Vec<Pid> {
    let children = all().filter(|stat| stat.ppid == Pid::this().as_raw());
    children.filter(|stat| Birth::from(stat) > birth).map(|stat| Pid::from_raw(stat.pid)).collect()
}

/// Parents come before their children, and older children first.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let mut others: Vec<Stat> = all().collect();
    others.sort_by_key(|stat| Birth::from(stat));
    let mut found = vec![ancestor];
    let mut searched = 0;
    while let Some(parent) = found.get(searched).copied() {
        let children = others.extract_if(.., |stat| stat.ppid == parent.as_raw());
        found.extend(children.map(|child| Pid::from_raw(child.pid)));
        searched += 1;
    }
    found.split_off(1)
}

pub fn descends_from(pid: i32, ancestor: Pid) -> bool {
    let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid);
    std::iter::successors(parent(&pid), parent).any(|pid| pid == ancestor.as_raw())
}
