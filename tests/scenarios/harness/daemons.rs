//! What people put around their servers: a real HAProxy, a real PgBouncer, sshd, a pid namespace.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::unistd::Uid;
use tempfile::TempDir;
use tokio::net::TcpStream;
use url::Url;

use super::{Api, Server, World, peers, until};

/// How many of the world's next addresses HAProxy watches for servers.
const BACKENDS: u16 = 10;

/// A program with one configuration file. Dropping it kills it.
pub struct Daemon {
    child: Child,
    _dir: TempDir,
}

impl Daemon {
    /// Runs it among `files`, and waits until it listens. `None` is a reported skip.
    pub async fn start(
        name: &str,
        arguments: &[&str],
        files: &[(&str, String)],
        address: SocketAddr,
    ) -> Option<Self> {
        let found = which::which(name).or_else(|_| which::which(format!("/usr/sbin/{name}")));
        let program = peers::or_skip(found.ok(), name)?;
        let dir = TempDir::with_prefix(name).unwrap();
        fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
        for (file, text) in files {
            fs::write(dir.path().join(file), text).unwrap();
        }
        let (log, mut command) = (dir.path().join("log"), Command::new(program));
        command.args(arguments).current_dir(dir.path()).stdout(Stdio::null());
        let child = command.stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut daemon = Self { child, _dir: dir };
        until(&format!("{name} to listen"), async || {
            let exit = daemon.child.try_wait().unwrap();
            assert!(exit.is_none(), "{name} exited: {}", fs::read_to_string(&log).unwrap());
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        Some(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Round robin with no affinity, over whichever servers pass `/readyz`.
pub struct Haproxy {
    pub api: Api,
    _daemon: Daemon,
}

impl Haproxy {
    pub async fn start(world: &World) -> Option<Self> {
        let address = world.address();
        let mut config = format!(
            "global\n maxconn 450\n\
             listen holdover\n bind {address}\n mode http\n balance roundrobin\n\
             timeout connect 5s\n timeout client 5m\n timeout server 5m\n timeout check 30s\n\
             option redispatch 1\n option httpchk GET /readyz\n stats uri /haproxy\n"
        );
        for port in (1..=BACKENDS).map(|slot| address.port() + slot) {
            let backend = SocketAddr::new(address.ip(), port);
            writeln!(config, " server {port} {backend} check inter 500ms rise 1 fall 1").unwrap();
        }
        let arguments = ["-db", "-f", "config"];
        let daemon = Daemon::start("haproxy", &arguments, &[("config", config)], address).await?;
        Some(Self { api: Api::new(&format!("http://{address}"), &world.token), _daemon: daemon })
    }

    /// Starts a server whose Runners dial this proxy, and waits until it gets traffic.
    pub async fn serve(&self, world: &World) -> Server {
        let server = world.spawn(|serve| _ = serve.env("HOLDOVER_PUBLIC_URL", &self.api.url));
        server.ready().await;
        let row = format!("holdover,{},", server.address.port());
        until("HAProxy to see a server", async || {
            let statistics = self.api.get("/haproxy;csv").await.expect(200);
            let mut rows = statistics.as_str().unwrap().lines();
            rows.any(|it| it.starts_with(&row) && it.contains(",UP,") && it.contains(",L7OK,"))
        })
        .await;
        server
    }
}

pub struct PgBouncer {
    pub url: String,
    _daemon: Daemon,
}

impl PgBouncer {
    pub async fn start(world: &World, pool_mode: &str) -> Option<Self> {
        let (address, mut url) = (world.address(), Url::parse(&world.database.url()).unwrap());
        let users = format!("{:?} {:?}\n", url.username(), url.password().unwrap());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = {pool_mode}\ndefault_pool_size = 45\n",
            url.port().unwrap(),
            address.ip(),
            address.port(),
        );
        // It refuses to run as root.
        let arguments: &[_] =
            if Uid::effective().is_root() { &["--user=nobody", "config"] } else { &["config"] };
        let files = [("config", config), ("users", users)];
        let daemon = Daemon::start("pgbouncer", arguments, &files, address).await?;
        url.set_ip_host(address.ip()).unwrap();
        url.set_port(Some(address.port())).unwrap();
        Some(Self { url: url.into(), _daemon: daemon })
    }
}

/// A real sshd, which lets in the current user with one key.
pub struct Sshd {
    /// A client's configuration, in which this is the host `runners`.
    pub client_config: PathBuf,
    /// The client's file of host keys. It has this one's.
    pub known_hosts: PathBuf,
    _daemon: Daemon,
}

impl Sshd {
    pub async fn start(world: &World) -> Option<Self> {
        let keygen = peers::or_skip(which::which("ssh-keygen").ok(), "ssh-keygen")?;
        let (dir, address) = (world.directory("ssh"), world.address());
        for key in ["host", "user"] {
            let mut keygen = Command::new(&keygen);
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(dir.join(key));
            assert!(keygen.status().unwrap().success());
        }
        if Uid::effective().is_root() {
            // Its service would make this.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let (at, tmp) = (dir.display(), world.directory("tmp"));
        let server = format!(
            "ListenAddress {address}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\n\
             PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitUserRC no\n\
             KexAlgorithms curve25519-sha256\nSetEnv TMPDIR={} HOME={at}\n",
            tmp.display()
        );
        let (ip, port) = (address.ip(), address.port());
        let client = format!(
            "Host runners\n HostName {ip}\n Port {port}\n IdentityFile {at}/user\n \
             IdentitiesOnly yes\n UserKnownHostsFile {at}/known_hosts\n GlobalKnownHostsFile none\n \
             Ciphers aes128-gcm@openssh.com\n StrictHostKeyChecking no\n"
        );
        let known = format!("[{ip}]:{port} {}", fs::read_to_string(dir.join("host.pub")).unwrap());
        let files = [("server", server), ("client", client), ("known_hosts", known)];
        let [config, client_config, known_hosts] = files.map(|(name, text)| {
            fs::write(dir.join(name), text).unwrap();
            dir.join(name)
        });
        let arguments = ["-D", "-e", "-f", config.to_str().unwrap()];
        let daemon = Daemon::start("sshd", &arguments, &[], address).await?;
        Some(Self { client_config, known_hosts, _daemon: daemon })
    }
}

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-current-user", "--pid", "--mount-proc", "--kill-child"]);
    unshare
}

/// `None` is a reported skip.
pub fn can_confine() -> Option<()> {
    let works = unshare().arg("true").output().is_ok_and(|output| output.status.success());
    peers::or_skip(works.then_some(()), "unshare, and the right to make a pid namespace")
}

/// Gives a command a pid namespace of its own, as a container has. Killing it ends all in there.
pub fn confine(command: &mut Command) {
    let mut outer = unshare();
    outer.arg(command.get_program()).args(command.get_args()).env_clear();
    if let Some(dir) = command.get_current_dir() {
        outer.current_dir(dir);
    }
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    *command = outer;
}

/// Starts a server in a pid namespace of its own, from which no other server's Runner can be seen
/// or signalled, as on another machine. It is not behind the load balancer.
pub async fn serve_elsewhere(world: &World) -> Option<Server> {
    can_confine()?;
    let server = world.spawn(confine);
    server.ready().await;
    Some(server)
}
