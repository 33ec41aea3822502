//! The two commands that need nothing set up: `demo` and `dev`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::cli::job::{Job, assert_contains};
use crate::harness::process::Process;
use crate::harness::world::files;
use crate::harness::*;

/// A user's machine, as far as these commands touch it. Dropping it ends all that runs there.
struct Machine {
    root: TempDir,
    program: PathBuf,
    user: Option<User>,
}

impl Machine {
    fn new() -> Self {
        let root = TempDir::with_prefix("holdover-").unwrap();
        let machine = Self { root, program: env!("CARGO_BIN_EXE_holdover").into(), user: None };
        fs::create_dir(machine.home()).unwrap();
        machine
    }

    /// A normal user's: `nobody`'s if we are root, and otherwise our own.
    fn unprivileged() -> Self {
        let mut machine = Self::new();
        if Uid::effective().is_root() {
            let user = User::from_name("nobody").unwrap().unwrap();
            fs::set_permissions(&machine.root, Permissions::from_mode(0o755)).unwrap();
            chown(machine.home(), Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
            // Were we to write the copy ourselves, another test's fork could hold it open.
            let copy = machine.root.path().join("holdover");
            let mut install = Command::new("install");
            assert!(install.arg(&machine.program).arg(&copy).status().unwrap().success());
            (machine.program, machine.user) = (copy, Some(user));
        }
        machine
    }

    /// Its name needs quoting in a shell.
    fn home(&self) -> PathBuf {
        self.root.path().join("it's $HOME")
    }

    fn command(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = std::env::var_os("PATH").unwrap();
        command.args(arguments).current_dir(self.home()).env_clear().env("PATH", path);
        command.env("TMPDIR", self.home()).process_group(0);
        match &self.user {
            Some(user) => command.uid(user.uid.as_raw()).gid(user.gid.as_raw()),
            // A Postgres that had to be downloaded is kept there.
            None => command.envs(std::env::var_os("HOME").map(|home| ("HOME", home))),
        };
        command
    }

    fn holdover(&self, arguments: &[&str]) -> Command {
        self.command(&self.program, arguments)
    }

    /// Runs commands in a new shell, somewhere else.
    fn paste(&self, commands: &str) -> Job {
        Job::start(self.command("/bin/sh", &["-ec", commands]).current_dir("/"))
    }

    fn processes(&self) -> Vec<Process> {
        Process::all_under(self.root.path())
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        let running: Vec<_> = self.processes().into_iter().map(Process::arguments).collect();
        assert!(running.is_empty(), "{running:?}");
        assert_eq!(fs::read_dir(self.home()).unwrap().count(), 0, "{:?}", files(&self.home()));
    }

    async fn runner(&self) -> Process {
        eventually("a Runner", async || self.processes().into_iter().find(|it| it.is_runner()))
            .await
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|process| process.signal(SIGKILL));
    }
}

/// As a terminal does it: to the whole foreground group.
fn ctrl_c(job: &Job) {
    nix::sys::signal::killpg(nix::unistd::Pid::from_raw(job.process.pid), Signal::SIGINT).unwrap();
}

#[tokio::test]
async fn the_demo_passes_and_leaves_nothing_behind() {
    for machine in [Machine::new(), Machine::unprivileged()] {
        let mut demo = machine.holdover(&["demo"]);
        demo.env("HOLDOVER_DATABASE_URL", "not for the demo").env("HOLDOVER_KEY", "nor this");
        let shown = Job::start(&mut demo).finished().await.ok();
        assert_contains(&shown, &["kill -9", "takes over", "The text paused for"]);
        assert_eq!(shown.matches('✓').count(), 7, "{shown}");
        assert!(!shown.contains('\x1b'), "colour in a file: {shown:?}");
        machine.assert_nothing_is_left();
    }
}

#[tokio::test]
async fn an_interrupted_demo_leaves_nothing_behind() {
    let machine = Machine::new();
    for moment in ["Starting", "I am"] {
        let demo = Job::start(&mut machine.holdover(&["demo"]));
        demo.printed(moment).await;
        ctrl_c(&demo);
        demo.finished().await.expect(130);
        machine.assert_nothing_is_left();
    }
}

#[tokio::test]
async fn the_demo_fails_when_its_claim_is_false() {
    let machine = Machine::new();
    let demo = Job::start(&mut machine.holdover(&["demo"]));
    demo.printed("I am").await;
    machine.runner().await.signal(SIGKILL);
    let shown = demo.finished().await.expect(1);
    assert_contains(&shown.stdout, &["NOT TRUE: the run succeeded"]);
    machine.assert_nothing_is_left();
}

/// A running `holdover dev`, and the two lines that it suggests.
struct Dev {
    job: Job,
    address: String,
    export: String,
    example: String,
}

impl Dev {
    async fn start(machine: &Machine, listen: &str) -> Self {
        let mut dev = machine.holdover(&["dev"]);
        for name in ["DATABASE_URL", "HOLDOVER_DATABASE_URL", "HOLDOVER_KEY", "HOLDOVER_TOKEN"] {
            dev.env(name, "meant for another server");
        }
        let job = Job::start(dev.env("HOLDOVER_LISTEN", listen));
        let greeting = job.printed("Ctrl-C").await;
        let mut commands = greeting.lines().filter_map(|line| line.strip_prefix("  "));
        let [export, example] = [(); 2].map(|()| commands.next().unwrap().to_owned());
        let address = greeting.split("http://").nth(1).unwrap().split(',').next().unwrap().into();
        Self { job, address, export, example }
    }

    fn holdover(&self, machine: &Machine, arguments: &str) -> Job {
        machine.paste(&format!("{}\nexec {:?} {arguments}", self.export, machine.program))
    }

    async fn stop(self) {
        ctrl_c(&self.job);
        assert_contains(&self.job.finished().await.expect(0).stderr, &["Runners"]);
    }
}

#[tokio::test]
async fn dev_works_twice_on_one_directory() {
    dev_twice(Machine::new()).await;
}

#[tokio::test]
async fn dev_works_for_a_normal_user() {
    dev_twice(Machine::unprivileged()).await;
}

async fn dev_twice(machine: Machine) {
    let dir = machine.home().join(".holdover");
    // On an address of its own, nothing takes the port between the two starts.
    let byte = || rand::random_range(1..255);
    let first = Dev::start(&machine, &format!("127.{}.{}.{}:0", byte(), byte(), byte())).await;
    let tried = machine.paste(&format!("{}\n{}", first.export, first.example));
    assert_contains(&tried.finished().await.ok(), &["Hello, Holdover"]);
    let secrets = || ["key", "token"].map(|name| fs::read_to_string(dir.join(name)).unwrap());
    let before = secrets();
    assert!(!first.export.contains(before[1].trim()));
    for path in ["", "key", "token", "holdover.toml", "postgres", "runners"].map(|it| dir.join(it))
    {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?} is open to others");
    }
    let environment = format!("head -c 1 /proc/{}/environ", first.job.process.pid);
    if machine.user.is_some() || !Uid::effective().is_root() {
        assert_contains(&machine.paste(&environment).finished().await.stderr, &["denied"]);
    }
    let rival = Job::start(&mut machine.holdover(&["dev", "--listen", "127.0.0.1:0"]));
    rival.finished().await.fails_with(&["already running"]);

    let follower = first.holdover(&machine, "run demo 'say 20 gate rest after 10' --task t");
    follower.printed("w9 ").await;
    let address = first.address.clone();
    first.stop().await;
    assert!(
        machine.processes().into_iter().any(Process::is_runner),
        "the Runner did not outlive dev"
    );
    assert!(!dir.join("postgres/data/postmaster.pid").exists(), "Postgres did not stop cleanly");

    let config = dir.join("holdover.toml");
    let edited = fs::read_to_string(&config).unwrap() + "[agents.mine]\nscripted = true\n";
    fs::write(&config, &edited).unwrap();
    let second = Dev::start(&machine, &address).await;
    follower.printed("took over").await;
    let run = second.holdover(&machine, "runs --json --task t").finished().await.json();
    let stop = format!("stop {}", run["runs"][0]["id"]);
    second.holdover(&machine, &stop).finished().await.ok();
    assert_eq!(follower.finished().await.expect(4).stdout, words(10) + "\n");
    assert_eq!(second.holdover(&machine, "run mine 'say 1'").finished().await.ok(), "w0 \n");
    second.stop().await;
    assert_eq!((secrets(), fs::read_to_string(config).unwrap()), (before, edited));

    fs::remove_file(dir.join("key")).unwrap();
    let keyless = Job::start(&mut machine.holdover(&["dev", "--listen", "127.0.0.1:0"]));
    keyless.finished().await.fails_with(&["key is missing"]);
    assert!(!dir.join("key").exists());
}

#[tokio::test]
async fn dev_refuses_a_directory_that_others_can_write() {
    let machine = Machine::new();
    fs::write(machine.home().join("notes"), "").unwrap();
    fs::set_permissions(machine.home(), Permissions::from_mode(0o777)).unwrap();
    let dev = Job::start(&mut machine.holdover(&["dev", "--dir", ".", "--listen", "127.0.0.1:0"]));
    dev.finished().await.fails_with(&["other users can write", "--dir"]);
    assert_eq!(files(&machine.home()), [machine.home().join("notes")]);
}
