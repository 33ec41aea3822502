//! A Postgres for each test, and ways to reach it.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use holdover_storage::connect::{ConnectError, Target};
use holdover_storage::dev::{Binaries, DevOptions, DevPostgres};
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio_postgres::Client;

const CHILD_VARIABLE: &str = "HOLDOVER_TEST_CHILD";

/// A Postgres in a temporary directory. Fields drop in order: the server, then its files.
pub struct Server {
    pub postgres: DevPostgres,
    pub dir: TempDir,
}

impl Server {
    pub async fn start(tcp: bool) -> Server {
        let dir = temp_dir(0o700);
        let options = DevOptions { tcp, ..offline() };
        Server { postgres: DevPostgres::start(&dir.path().join("pg"), options).await.unwrap(), dir }
    }

    pub fn password(&self) -> String {
        password_of(&self.postgres)
    }

    /// The same login at another address.
    pub fn url_at(&self, host: &str, port: u16) -> String {
        format!("postgres://holdover:{}@{host}:{port}/postgres", self.password())
    }
}

pub fn password_of(postgres: &DevPostgres) -> String {
    postgres.url().split([':', '@']).nth(2).unwrap().to_owned()
}

/// Options that never download.
pub fn offline() -> DevOptions {
    let binaries = Binaries { download_from: None, ..Binaries::default() };
    DevOptions { binaries, ..DevOptions::default() }
}

pub fn temp_dir(mode: u32) -> TempDir {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    set_mode(dir.path(), mode);
    dir
}

pub fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

pub async fn try_connect(url: &str) -> Result<Client, ConnectError> {
    let (client, connection) = Target::parse(url).unwrap().connect("test").await?;
    tokio::spawn(connection);
    Ok(client)
}

pub async fn connect(url: &str) -> Client {
    try_connect(url).await.unwrap_or_else(|error| panic!("{error}"))
}

/// The message of a failure that retrying cannot cure.
pub async fn refusal(url: &str) -> String {
    let error = try_connect(url).await.expect_err("the connection should fail");
    assert!(error.is_permanent(), "should be permanent: {error}");
    error.to_string()
}

pub async fn text(client: &Client, query: &str) -> String {
    client.query_one(query, &[]).await.unwrap().get(0)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// False for a zombie too: an orphan may have nobody to collect it.
pub fn is_running(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

/// Written past the test harness, which hides what a passing test prints.
pub fn report_skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED: {test}: {reason}\n").as_bytes()).unwrap();
}

/// The user called `name`, if we are root and so can become it.
pub fn other_user(name: &str) -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name(name).unwrap().unwrap())
}

pub fn run_as(command: &mut Command, user: &User) {
    command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir("/");
}

/// A command that runs the current test again in a process of its own, for tests that need
/// another user, another environment or a fatal signal. There, [`child_dir`] returns `dir`.
pub fn this_test_again(dir: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(CHILD_VARIABLE, dir);
    command
}

pub fn child_dir() -> Option<std::path::PathBuf> {
    std::env::var_os(CHILD_VARIABLE).map(Into::into)
}

pub fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    let (stdout, stderr) = (output.stdout.escape_ascii(), String::from_utf8_lossy(&output.stderr));
    assert!(stdout.to_string().contains("ok. 1 passed"), "{stdout}\n{stderr}");
}

/// Installed psql, with nothing from our environment but a home directory.
pub fn psql(postgres: &DevPostgres, home: &Path, url: &str, query: &str) -> Command {
    let mut command = Command::new(postgres.bin_dir().join("psql"));
    command.env_clear().env("HOME", home).args(["-XAtw", "-c", query, url]);
    command
}
