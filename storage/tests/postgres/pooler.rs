//! The check for a pooler in transaction mode, against a real PgBouncer.

use std::os::unix::fs::chown;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use holdover_storage::connect::{ConnectError, Target};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const POOL_SIZE: usize = 4;

struct PgBouncer {
    process: Child,
    _dir: TempDir,
    url: String,
}

impl PgBouncer {
    async fn start(server: &Server, settings: &str) -> Option<PgBouncer> {
        let found = which::which("pgbouncer").or_else(|_| which::which("/usr/sbin/pgbouncer"));
        let Ok(program) = found else {
            let reason = "pgbouncer is not installed (apt-get install pgbouncer)";
            assert!(std::env::var_os("HOLDOVER_REQUIRE_PEERS").is_none(), "{reason}");
            report_skip(reason);
            return None;
        };
        let dir = temp_dir(0o700);
        let (path, port) = (dir.path().to_str().unwrap(), server.postgres.port().unwrap());
        let users = format!("\"holdover\" \"{}\"\n", server.password());
        let ini = format!(
            "[databases]\npostgres = host=127.0.0.1 port={port}\n\
             [pgbouncer]\nunix_socket_dir = {path}\nlisten_port = 6432\n\
             auth_type = scram-sha-256\nauth_file = {path}/users\n\
             default_pool_size = {POOL_SIZE}\n{settings}\n"
        );
        for (name, text) in [("users", users), ("ini", ini)] {
            std::fs::write(dir.path().join(name), text).unwrap();
            set_mode(&dir.path().join(name), 0o644);
        }
        let mut command = Command::new(program);
        command.arg(dir.path().join("ini")).stderr(Stdio::null());
        if let Some(user) = other_user("nobody") {
            chown(path, Some(user.uid.as_raw()), None).unwrap();
            run_as(&mut command, &user);
        }
        let url = server.url_at(&path.replace('/', "%2F"), 6432);
        let pooler = PgBouncer { process: command.spawn().unwrap(), _dir: dir, url };
        eventually("PgBouncer is up", async || try_connect(&pooler.url).await.is_ok()).await;
        Some(pooler)
    }

    /// Counts the channels on every pooled backend, by keeping them all busy at once.
    async fn channels(&self) -> u64 {
        let (mut held, mut channels) = (Vec::new(), 0);
        for _ in 0..POOL_SIZE {
            let client = connect(&self.url).await;
            client.batch_execute("BEGIN").await.unwrap();
            channels += client.execute("SELECT pg_listening_channels()", &[]).await.unwrap();
            held.push(client);
        }
        for client in held {
            client.batch_execute("COMMIT").await.unwrap();
        }
        channels
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn check(url: &str) -> Result<(), ConnectError> {
    let target = Target::parse(url).unwrap();
    // Spawned, which also proves that the future is `Send`.
    tokio::spawn(async move { target.check_session_mode("check").await }).await.unwrap()
}

#[tokio::test]
async fn a_direct_connection_passes_and_keeps_no_session() {
    let server = Server::start(false).await;
    check(&server.postgres.url()).await.unwrap();
    let client = connect(&server.postgres.url()).await;
    let sessions = "SELECT FROM pg_stat_activity WHERE application_name = 'check'";
    eventually("both have closed", async || client.execute(sessions, &[]).await.unwrap() == 0)
        .await;
}

#[tokio::test]
async fn a_late_notification_is_not_taken_for_a_pooler() {
    let server = Server::start(true).await;
    let port = server.postgres.port().unwrap();
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = server.url_at("127.0.0.1", relay.local_addr().unwrap().port());
    let (delay, delayed) = tokio::sync::watch::channel(false);
    tokio::spawn(async move {
        while let Ok((client, _)) = relay.accept().await {
            let postgres = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_postgres, mut to_postgres) = postgres.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_postgres).await });
            let delay = delay.clone();
            tokio::spawn(async move {
                let mut chunk = [0; 4096];
                while let Ok(length @ 1..) = from_postgres.read(&mut chunk).await {
                    if chunk[..length].windows(14).any(|bytes| bytes == b"holdover_probe") {
                        delay.send_replace(true);
                        tokio::time::sleep(Duration::from_secs(2)).await;
                    }
                    let _ = to_client.write_all(&chunk[..length]).await;
                }
            });
        }
    });
    check(&url).await.unwrap();
    assert!(*delayed.borrow());
}

#[tokio::test]
async fn pgbouncer_passes_in_session_mode() {
    let server = Server::start(true).await;
    // Without its reset query, PgBouncer would pass a forgotten LISTEN on to the next client.
    let settings = "pool_mode = session\nserver_reset_query =";
    let Some(pooler) = PgBouncer::start(&server, settings).await else { return };
    for _ in 0..3 {
        check(&pooler.url).await.unwrap();
    }
    assert_eq!(pooler.channels().await, 0);
}

#[tokio::test]
async fn pgbouncer_is_refused_in_transaction_mode() {
    let server = Server::start(true).await;
    // The notifier gets the listener's own backend in the first case, and another in the second.
    for round_robin in [0, 1] {
        let settings = format!("pool_mode = transaction\nserver_round_robin = {round_robin}");
        let Some(pooler) = PgBouncer::start(&server, &settings).await else { return };
        for _cold_then_warm in 0..2 {
            let error = check(&pooler.url).await.unwrap_err();
            assert!(matches!(error, ConnectError::TransactionPooler), "{error}");
            assert!(error.is_permanent());
            assert_eq!(pooler.channels().await, 0);
        }
    }
}
