//! The development Postgres: its directory, its users and its end.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::{Command, Stdio};

use holdover_storage::dev::{DevError, DevOptions, DevPostgres, Shutdown};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::*;

async fn start(dir: &Path) -> DevPostgres {
    DevPostgres::start(dir, offline()).await.unwrap_or_else(|error| panic!("{error}"))
}

/// Adds a row, and returns how many there are.
async fn visit(url: &str) -> u64 {
    let client = connect(url).await;
    let add = "CREATE TABLE IF NOT EXISTS visits (); INSERT INTO visits DEFAULT VALUES";
    client.batch_execute(add).await.unwrap();
    client.execute("SELECT FROM visits", &[]).await.unwrap()
}

async fn starts_twice_and_keeps_its_data(dir: &Path) {
    for visits in 1..=2 {
        let postgres = start(dir).await;
        assert_eq!(visit(&postgres.url()).await, visits);
        let answer = psql(&postgres, dir, &postgres.url(), "SELECT count(*) FROM visits").output();
        assert_eq!(answer.unwrap().stdout, format!("{visits}\n").as_bytes());
        let pid = postgres.pid().unwrap();
        postgres.stop().await.unwrap();
        assert!(!is_running(pid));
    }
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed())
}

#[tokio::test]
async fn works_under_a_private_parent_and_leaves_it_private() {
    let parent = temp_dir(0o700);
    starts_twice_and_keeps_its_data(&parent.path().join("it's a/pg")).await;
    assert_eq!(parent.path().metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(fs::read_dir(parent.path().join("it's a")).unwrap().count(), 1);
}

#[tokio::test]
async fn works_in_paths_that_cannot_name_a_socket() {
    let parent = temp_dir(0o700);
    for name in ["long name ".repeat(20), "a,b".into()] {
        starts_twice_and_keeps_its_data(&parent.path().join(name)).await;
    }
}

#[tokio::test]
async fn works_for_a_normal_user_and_then_for_root() {
    if let Some(dir) = child_dir() {
        return starts_twice_and_keeps_its_data(&dir.join("pg")).await;
    }
    let Some(user) = other_user("nobody") else { return report_skip("needs root") };
    let home = temp_dir(0o700);
    chown(home.path(), Some(user.uid.as_raw()), None).unwrap();
    let mut child = this_test_again(home.path());
    run_as(&mut child, &user);
    assert_passes(child.env("HOME", home.path()));
    assert_eq!(visit(&start(&home.path().join("pg")).await.url()).await, 3);
}

#[tokio::test]
async fn is_durable_and_takes_settings() {
    let dir = temp_dir(0o700);
    let with = |name: &str, value: &str| {
        DevPostgres::start(
            dir.path(),
            DevOptions { settings: vec![(name.into(), value.into())], ..offline() },
        )
    };
    assert!(matches!(with("FSYNC", "off").await, Err(DevError::Setting(_))));
    let bad = with("work_mem", "plenty").await.unwrap_err().to_string();
    assert!(bad.contains("invalid value for parameter \"work_mem\""), "{bad}");

    let postgres = with("my.note", "it's \\ fine\nfsync = off").await.unwrap();
    let client = connect(&postgres.url()).await;
    for (name, value) in [
        ("my.note", "it's \\ fine\nfsync = off"),
        ("fsync", "on"),
        ("synchronous_commit", "on"),
        ("server_encoding", "UTF8"),
        ("listen_addresses", ""),
    ] {
        assert_eq!(text(&client, &format!("SHOW {name}")).await, value);
    }
    let locale = "SELECT datcollate::text FROM pg_database WHERE datname = current_database()";
    assert_eq!(text(&client, locale).await, "C");
}

#[tokio::test]
async fn a_second_start_is_refused_until_the_first_is_dropped() {
    let dir = temp_dir(0o700);
    let first = start(dir.path()).await;
    let second = DevPostgres::start(dir.path(), offline()).await.unwrap_err();
    assert!(second.to_string().contains("already running"), "{second}");
    assert_eq!(visit(&first.url()).await, 1);

    let postmaster = first.pid().unwrap();
    drop(first);
    assert!(!is_running(postmaster));
    assert_eq!(visit(&start(dir.path()).await.url()).await, 2);
}

#[tokio::test]
async fn comes_back_at_the_same_address_however_it_went_down() {
    let mut server = Server::start(true).await;
    let (postgres, log) = (&mut server.postgres, server.dir.path().join("pg/postgres.log"));
    let recoveries = || fs::read_to_string(&log).unwrap().matches("automatic recovery").count();
    let url = postgres.url();
    visit(&url).await;

    postgres.restart(Shutdown::Fast).await.unwrap();
    assert_eq!((visit(&url).await, recoveries()), (2, 0));
    postgres.restart(Shutdown::Crash).await.unwrap();
    assert_eq!((visit(&url).await, recoveries()), (3, 1));
    kill(pid(postgres.pid().unwrap()), Signal::SIGKILL).unwrap();
    postgres.restart(Shutdown::Fast).await.unwrap();
    assert_eq!((visit(&url).await, recoveries()), (4, 2));
    kill(pid(postgres.pid().unwrap()), Signal::SIGSTOP).unwrap();
    postgres.restart(Shutdown::Fast).await.unwrap();
    assert_eq!((visit(&url).await, recoveries()), (5, 2));
}

#[test]
fn outlives_the_threads_that_started_it() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let server =
        std::thread::spawn(move || runtime().block_on(Server::start(false))).join().unwrap();
    assert_eq!(runtime().block_on(visit(&server.postgres.url())), 1);
}

/// The current test as a separate owner of `dir`, in a process group of its own like a shell's job.
fn spawn_owner(dir: &Path) -> tokio::process::Child {
    let mut command = tokio::process::Command::from(this_test_again(dir));
    command.process_group(0).kill_on_drop(true).stdout(Stdio::null()).spawn().unwrap()
}

/// Starts Postgres, adds a row, and leaves the postmaster's pid for [`owned_postmaster`].
async fn own(dir: &Path) -> DevPostgres {
    let postgres = start(&dir.join("pg")).await;
    visit(&postgres.url()).await;
    fs::write(dir.join("pid.new"), postgres.pid().unwrap().to_string()).unwrap();
    fs::rename(dir.join("pid.new"), dir.join("pid")).unwrap();
    postgres
}

async fn owned_postmaster(dir: &Path) -> u32 {
    eventually("the owner is ready", async || dir.join("pid").exists()).await;
    fs::read_to_string(dir.join("pid")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn ends_with_an_owner_that_is_killed() {
    if let Some(dir) = child_dir() {
        let _postgres = own(&dir).await;
        return std::future::pending().await;
    }
    let dir = temp_dir(0o700);
    let mut owner = spawn_owner(dir.path());
    let postmaster = owned_postmaster(dir.path()).await;
    let second = DevPostgres::start(&dir.path().join("pg"), offline()).await;
    assert!(matches!(second, Err(DevError::InUse(_))));

    owner.kill().await.unwrap();
    eventually("Postgres has gone", async || !is_running(postmaster)).await;
    assert_eq!(visit(&start(&dir.path().join("pg")).await.url()).await, 2);
}

#[tokio::test]
async fn ctrl_c_reaches_only_its_owner() {
    if let Some(dir) = child_dir() {
        let interrupt = tokio::signal::unix::SignalKind::interrupt();
        let mut ctrl_c = tokio::signal::unix::signal(interrupt).unwrap();
        let postgres = own(&dir).await;
        ctrl_c.recv().await;
        assert_eq!(visit(&postgres.url()).await, 2);
        return postgres.stop().await.unwrap();
    }
    let dir = temp_dir(0o700);
    let mut owner = spawn_owner(dir.path());
    let postmaster = owned_postmaster(dir.path()).await;
    killpg(pid(owner.id().unwrap()), Signal::SIGINT).unwrap();
    assert!(owner.wait().await.unwrap().success());
    assert!(!is_running(postmaster));
}

#[tokio::test]
async fn starts_after_an_interrupted_initdb() {
    if let Some(dir) = child_dir() {
        let _postgres = start(&dir).await;
        return std::future::pending().await;
    }
    let dir = temp_dir(0o700);
    let mut owner = spawn_owner(dir.path());
    let begun =
        || ["data.new/PG_VERSION", "data"].iter().any(|name| dir.path().join(name).exists());
    eventually("initdb has begun", async || begun()).await;
    owner.kill().await.unwrap();
    assert_eq!(visit(&start(dir.path()).await.url()).await, 1);

    // After a power cut, initdb has had no chance to clean up.
    fs::rename(dir.path().join("data"), dir.path().join("data.new")).unwrap();
    fs::remove_dir_all(dir.path().join("data.new/global")).unwrap();
    assert_eq!(visit(&start(dir.path()).await.url()).await, 1);
}

#[tokio::test]
async fn leaves_alone_data_that_it_cannot_use() {
    let dir = temp_dir(0o700);
    fs::create_dir(dir.path().join("data")).unwrap();
    fs::write(dir.path().join("data/PG_VERSION"), "9.6\n").unwrap();
    let foreign = DevPostgres::start(dir.path(), offline()).await;
    assert!(matches!(foreign, Err(DevError::Foreign(_))), "{foreign:?}");

    fs::write(dir.path().join("password"), "x").unwrap();
    let old = DevPostgres::start(dir.path(), offline()).await.unwrap_err().to_string();
    assert!(old.starts_with("Postgres 9 is not installed"), "{old}");
    assert_eq!(fs::read_dir(dir.path().join("data")).unwrap().count(), 1);
}

#[tokio::test]
async fn lets_no_other_user_in() {
    // A directory that anyone may enter, so that only our own precautions count.
    let dir = temp_dir(0o755);
    let postgres =
        DevPostgres::start(dir.path(), DevOptions { tcp: true, ..offline() }).await.unwrap();
    let (url, password) = (postgres.url(), password_of(&postgres));

    let methods = "SELECT string_agg(DISTINCT auth_method, ',') FROM pg_hba_file_rules";
    assert_eq!(text(&connect(&url).await, methods).await, "scram-sha-256");
    for entry in fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{entry:?}");
    }
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", postgres.pid().unwrap()));
    let log = fs::read_to_string(dir.path().join("postgres.log"));
    for visible in [command_line.unwrap(), log.unwrap(), format!("{postgres:?}")] {
        assert!(!visible.contains(&password));
    }

    let Some(user) = other_user("daemon") else { return report_skip("another user needs root") };
    let complaint = |mut command: Command| {
        run_as(&mut command, &user);
        let output = command.output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let login = |url: &str| complaint(psql(&postgres, dir.path(), url, "SELECT 1"));
    assert!(login(&url.replace(&password, "")).contains("no password supplied"));
    let socket = format!("{url}?host={}", postgres.data_dir().display());
    assert!(login(&socket).contains("Permission denied"));
    let mut read = Command::new("cat");
    read.env("LC_ALL", "C").arg(dir.path().join("password"));
    assert!(complaint(read).contains("Permission denied"));
}
