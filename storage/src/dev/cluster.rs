//! The cluster on disk: its locks, its creation and its postmaster.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::binaries::first_number;
use super::process::{Process, poll};
use super::{Account, DevError, DevOptions};

const USER: &str = "holdover";
const START_LIMIT: Duration = Duration::from_secs(120);
const LEFTOVER_LIMIT: Duration = Duration::from_secs(30);
const PORT_ATTEMPTS: usize = 5;
/// Below the ports that systems give to outgoing connections, so none takes ours in a restart.
const PORTS: std::ops::Range<u16> = 15_000..32_000;
/// Part of the socket's name when there is no TCP port.
const SOCKET_PORT: u16 = 5432;
/// The longest directory that leaves room for `/.s.PGSQL.5432` in a socket address, on any system.
const SOCKET_DIR_BYTES: usize = 88;
const LOG_TAIL_BYTES: u64 = 4096;
const FIXED_SETTINGS: &[&str] =
    &["fsync", "synchronous_commit", "listen_addresses", "port", "unix_socket_directories"];

/// The directory that we were given, which nobody else uses while this exists.
pub(super) struct Directory {
    path: PathBuf,
    lock: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Directory, DevError> {
        let failed = DevError::io(path);
        private_dir(path).map_err(&failed)?;
        let path = path.canonicalize().map_err(&failed)?;
        let lock = append_to(&path.join("lock")).map_err(&failed)?;
        match try_lock(&lock).map_err(&failed)? {
            Some(()) => Ok(Directory { path, lock }),
            None => Err(DevError::InUse(path)),
        }
    }

    pub fn data(&self) -> PathBuf {
        self.path.join("data")
    }

    fn password(&self) -> PathBuf {
        self.path.join("password")
    }

    /// The version that made the cluster, if there is one.
    pub fn major_version(&self) -> Result<Option<u32>, DevError> {
        let data = self.data();
        if !data.exists() {
            return Ok(None);
        }
        let file = data.join("PG_VERSION");
        if !self.password().exists() || matches!(file.try_exists(), Ok(false)) {
            return Err(DevError::Foreign(data));
        }
        let version = fs::read_to_string(&file).map_err(DevError::io(&file))?;
        first_number(&version).map(Some).ok_or(DevError::Foreign(data))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child, not yet exec'd, has a copy.
        let _ = self.lock.unlock();
    }
}

pub(super) struct Cluster {
    pub directory: Directory,
    pub bin_dir: PathBuf,
    pub port: Option<u16>,
    account: Account,
    password: String,
}

impl Cluster {
    pub fn start(
        directory: Directory,
        account: Account,
        bin_dir: PathBuf,
        options: &DevOptions,
    ) -> Result<(Cluster, Process), DevError> {
        let configuration = configuration(&options.settings)?;
        let (data, password_file) = (directory.data(), directory.password());
        let mut cluster =
            Cluster { directory, bin_dir, port: None, account, password: String::new() };
        if !data.exists() {
            cluster.create()?;
        }
        cluster.password =
            fs::read_to_string(&password_file).map_err(DevError::io(&password_file))?;
        cluster.write(&data.join("postgresql.conf"), &configuration)?;

        // libpq splits a host at commas, even encoded ones.
        let has_socket =
            data.to_str().is_some_and(|dir| dir.len() <= SOCKET_DIR_BYTES && !dir.contains(','));
        for _ in 0..PORT_ATTEMPTS {
            if options.tcp || !has_socket {
                cluster.port = Some(free_port().ok_or(DevError::NoPort)?);
            }
            match cluster.launch() {
                // Someone took the port between our look and Postgres's bind.
                Err(DevError::Failed { output, .. }) if output.contains("any TCP/IP sockets") => {}
                outcome => return outcome.map(|postmaster| (cluster, postmaster)),
            }
        }
        Err(DevError::NoPort)
    }

    pub fn url(&self) -> String {
        let data = self.directory.data();
        let host = match self.port {
            Some(_) => Ipv4Addr::LOCALHOST.to_string(),
            None => utf8_percent_encode(&data.to_string_lossy(), NON_ALPHANUMERIC).to_string(),
        };
        let port = self.port.unwrap_or(SOCKET_PORT);
        format!("postgres://{USER}:{}@{host}:{port}/postgres", self.password)
    }

    /// Builds the cluster under another name, so that `data` is either whole or absent.
    fn create(&self) -> Result<(), DevError> {
        let staging = self.directory.path.join("data.new");
        let failed = DevError::io(&staging);
        if staging.exists() {
            let _unused = claim(&staging)?;
            fs::remove_dir_all(&staging).map_err(&failed)?;
        }
        private_dir(&staging).map_err(&failed)?;
        let dir = claim(&staging)?;
        self.account.give(&dir).map_err(&failed)?;
        let password = self.directory.password();
        self.write(&password, &const_hex::encode(rand::random::<[u8; 24]>()))?;

        let mut initdb = self.command("initdb", &staging, &dir);
        initdb.args(["--username", USER, "--auth=scram-sha-256", "--pwfile=/dev/stdin"]);
        initdb.args(["--encoding=UTF8", "--locale=C", "--no-instructions"]);
        // Any zone will do: without one, initdb compares every zone it knows with the system's.
        initdb.env("TZ", "UTC").stdin(File::open(&password).map_err(DevError::io(&password))?);
        self.run("initdb", initdb, &dir, |exit| exit.is_some_and(|exit| exit.success()))?;
        fs::rename(&staging, self.directory.data()).map_err(&failed)?;
        File::open(&self.directory.path).and_then(|parent| parent.sync_all()).map_err(&failed)
    }

    pub fn launch(&self) -> Result<Process, DevError> {
        let data = self.directory.data();
        let dir = claim(&data)?;
        // No earlier process is left, but Postgres would refuse to start if its pid was reused.
        let port = self.port.unwrap_or(SOCKET_PORT);
        let pid_file = data.join("postmaster.pid");
        let _ = fs::remove_file(&pid_file);
        let _ = fs::remove_file(data.join(format!(".s.PGSQL.{port}.lock")));

        let mut postgres = self.command("postgres", &data, &dir);
        let listen = self.port.map(|_| Ipv4Addr::LOCALHOST.to_string()).unwrap_or_default();
        // The socket goes in the data directory, by a relative path that is never too long.
        postgres.args(["-h", &listen, "-p", &port.to_string(), "-k", "."]);
        self.run("postgres", postgres, &dir, |exit| {
            // The eighth line is the postmaster's state, which is how pg_ctl waits too.
            let text = fs::read_to_string(&pid_file).unwrap_or_default();
            exit.is_none() && text.lines().nth(7).is_some_and(|state| state.trim() == "ready")
        })
    }

    fn command(&self, program: &str, path: &Path, dir: &File) -> Command {
        let mut command = self.account.command(&self.bin_dir.join(program));
        if self.account == Account::Ours || !cfg!(target_os = "linux") {
            command.arg("-D").arg(path);
        } else {
            // Through the inherited descriptor, the child needs no right to the parents of `path`.
            command.arg("-D").arg(format!("/proc/self/fd/{}", dir.as_raw_fd()));
        }
        command
    }

    /// Starts a program and waits until it is `ready`. An error quotes the end of its output.
    fn run(
        &self,
        program: &'static str,
        mut command: Command,
        dir: &File,
        ready: impl Fn(Option<ExitStatus>) -> bool,
    ) -> Result<Process, DevError> {
        let path = self.directory.path.join("postgres.log");
        let failed = DevError::io(&path);
        let mut log = append_to(&path).map_err(&failed)?;
        let start = log.metadata().map_err(&failed)?.len();
        command.stdout(log.try_clone().map_err(&failed)?).stderr(log.try_clone().map_err(&failed)?);
        let mut process =
            Process::spawn(command, dir).map_err(DevError::io(&self.bin_dir.join(program)))?;
        let outcome = poll(START_LIMIT, || {
            let exit = process.exit_status()?;
            Ok(if ready(exit) { Some(true) } else { exit.map(|_| false) })
        });
        let mut output = || tail(&mut log, start).map_err(&failed);
        match outcome.map_err(&failed)? {
            Some(true) => Ok(process),
            Some(false) => Err(DevError::Failed { program, output: output()? }),
            None => Err(DevError::TimedOut { program, limit: START_LIMIT, output: output()? }),
        }
    }

    /// Replaces a file with one that only Postgres's user can read, following no link.
    fn write(&self, path: &Path, text: &str) -> Result<(), DevError> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.directory.path)?;
            file.write_all(text.as_bytes())?;
            self.account.give(file.as_file())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(DevError::io(path))
    }
}

fn configuration(settings: &[(String, String)]) -> Result<String, DevError> {
    let mut text = String::from(
        "# Holdover writes this file at each start.\n\
         unix_socket_permissions = 0700\n\
         timezone = 'UTC'\n",
    );
    for (name, value) in settings {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        if name.is_empty()
            || !is_name
            || FIXED_SETTINGS.contains(&name.to_ascii_lowercase().as_str())
        {
            return Err(DevError::Setting(name.clone()));
        }
        let value = value.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n");
        text += &format!("{name} = '{value}'\n");
    }
    Ok(text)
}

/// Opens and locks a data directory. Every process that we start in it inherits the lock, so
/// getting it proves that the last of them has exited.
fn claim(path: &Path) -> Result<File, DevError> {
    let dir = File::open(path).map_err(DevError::io(path))?;
    let locked = poll(LEFTOVER_LIMIT, || try_lock(&dir)).map_err(DevError::io(path))?;
    locked.map(|()| dir).ok_or_else(|| DevError::Leftover(path.to_owned()))
}

fn try_lock(file: &File) -> io::Result<Option<()>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn free_port() -> Option<u16> {
    let mut ports = (0..100).map(|_| rand::random_range(PORTS));
    ports.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
}

fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn append_to(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.create(true).read(true).append(true).mode(0o600);
    options.custom_flags(nix::fcntl::OFlag::O_NOFOLLOW.bits()).open(path)
}

fn tail(log: &mut File, start: u64) -> io::Result<String> {
    let end = log.metadata()?.len();
    log.seek(SeekFrom::Start(start.max(end.saturating_sub(LOG_TAIL_BYTES))))?;
    let mut bytes = Vec::new();
    log.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
