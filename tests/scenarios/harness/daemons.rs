//! What people put around their servers: a real HAProxy, a real PgBouncer, a pid namespace.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Uid;
use tempfile::TempDir;
use tokio::net::TcpStream;
use url::Url;

use super::{Api, Server, World, peers, until};

/// How many of the world's next addresses HAProxy watches for servers.
const BACKENDS: u16 = 10;

/// A program with one configuration file. Dropping it kills it.
struct Daemon {
    child: Child,
    _dir: TempDir,
}

impl Daemon {
    /// Runs it among `files`, and waits until it listens. `None` is a reported skip.
    async fn start(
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

/// Starts a server in a pid namespace of its own, from which no other server's Runner can be seen
/// or signalled, as on another machine. It is not behind the load balancer.
pub async fn serve_elsewhere(world: &World) -> Option<Server> {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-current-user", "--pid", "--mount-proc", "--kill-child"]);
        unshare
    };
    let works = unshare().arg("true").output().is_ok_and(|output| output.status.success());
    peers::or_skip(works.then_some(()), "unshare, and the right to make a pid namespace")?;
    let server = world.spawn(|serve| {
        let mut outer = unshare();
        outer.arg(serve.get_program()).args(serve.get_args());
        outer.current_dir(serve.get_current_dir().unwrap()).env_clear();
        outer.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
        *serve = outer;
    });
    server.ready().await;
    Some(server)
}
