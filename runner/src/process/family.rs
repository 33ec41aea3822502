//! Who descends from whom, by `/proc`.

use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

/// Parents come before their children, and older children first.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let all = all_processes().into_iter().flatten().flatten();
    let mut others: Vec<Stat> = all.filter_map(|process| process.stat().ok()).collect();
    others.sort_by_key(|stat| (stat.starttime, stat.pid));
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
