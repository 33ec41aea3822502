//! A world's own Postgres, and what an outside observer can see in it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use holdover_storage::dev::{DevOptions, DevPostgres};
use serde_json::Value;
use tokio_postgres::{Client, NoTls};
use url::Url;

use super::relay::Relay;
use super::{BACKSTAGE, Run, until};

/// How a lease renewal begins.
pub const RENEWAL: &str = "UPDATE servers SET busy = true";
/// What every checkpoint statement contains.
pub const CHECKPOINT: &str = "UPDATE heads";

/// The message that ends a statement in Postgres's protocol, and so commits it.
pub const SYNC: &[u8] = b"S\0\0\0\x04";
const EXECUTE_AND_SYNC: &[u8] = b"E\0\0\0\x09\0\0\0\0\0S\0\0\0\x04";

pub struct Database {
    pub postgres: DevPostgres,
    observer: tokio::sync::Mutex<Option<Client>>,
}

/// Another way to the database, which a test can stall or cut.
pub struct Link {
    pub url: String,
    pub relay: Relay,
}

impl Database {
    pub(super) async fn start(dir: &Path) -> Self {
        let settings = [
            ("shared_preload_libraries", "pg_stat_statements"),
            ("shared_buffers", "32MB"),
            ("track_activity_query_size", "16kB"),
        ];
        let settings = settings.map(|(name, value)| (name.into(), value.into())).into();
        let options = DevOptions { settings, tcp: true, ..DevOptions::default() };
        let postgres = DevPostgres::start(dir, options).await.unwrap();
        let database = Self { postgres, observer: Default::default() };
        let extension = "CREATE EXTENSION pg_stat_statements SCHEMA public";
        database.session().await.batch_execute(extension).await.unwrap();
        database
    }

    pub fn url(&self) -> String {
        self.postgres.url()
    }

    pub fn link(&self) -> Link {
        let postgres = SocketAddr::from((Ipv4Addr::LOCALHOST, self.postgres.port().unwrap()));
        let relay = Relay::new(vec![postgres]);
        let mut url = Url::parse(&self.url()).unwrap();
        url.set_port(Some(relay.address.port())).unwrap();
        Link { url: url.into(), relay }
    }

    /// A new session, whose statements are not counted. Dropping it frees its locks.
    pub async fn session(&self) -> Client {
        let mut config: tokio_postgres::Config = self.url().parse().unwrap();
        config.options("-c search_path=holdover,public -c pg_stat_statements.track=none");
        let (client, connection) = config.connect(NoTls).await.unwrap();
        BACKSTAGE.spawn(connection);
        client
    }

    /// Takes locks, and keeps them until the result is dropped.
    pub async fn hold(&self, locking_statement: &str) -> Client {
        let session = self.session().await;
        session.batch_execute(&format!("BEGIN; {locking_statement}")).await.unwrap();
        session
    }

    /// Each row of a query, as a JSON object.
    pub async fn rows(&self, query: &str) -> Vec<Value> {
        let mut observer = self.observer.lock().await;
        if observer.as_ref().is_none_or(Client::is_closed) {
            *observer = Some(self.session().await);
        }
        let wrapped = format!("SELECT to_jsonb(found) FROM ({query}) found");
        let rows = observer.as_ref().unwrap().query_typed(&wrapped, &[]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn exists(&self, query: &str) -> bool {
        !self.rows(query).await.is_empty()
    }

    /// The run's row of `heads`, or null once that is gone.
    pub async fn head(&self, run: &Run) -> Value {
        self.rows_of("heads", run).await.pop().unwrap_or_default()
    }

    /// Waits until the run is closed, and so needs no server any more.
    pub async fn closed(&self, run: &Run) {
        until(&format!("run {run} to be closed"), async || self.head(run).await.is_null()).await;
    }

    pub async fn rows_of(&self, table: &str, run: &Run) -> Vec<Value> {
        self.rows(&format!("SELECT * FROM {table} t WHERE run = '{run}' ORDER BY t::text")).await
    }

    /// Waits until a statement that contains `text` meets a `condition` on `pg_stat_activity`.
    pub async fn statement_seen(&self, text: &str, condition: &str) {
        let query = format!(
            "SELECT FROM pg_stat_activity
             WHERE pid <> pg_backend_pid() AND strpos(query, '{text}') > 0 AND {condition}"
        );
        until(&format!("`{text}` with {condition}"), async || self.exists(&query).await).await;
    }

    /// Waits until a statement that contains `text` is waiting for a lock.
    pub async fn statement_blocked(&self, text: &str) {
        self.statement_seen(text, "wait_event_type = 'Lock'").await;
    }

    pub async fn no_statement_running(&self) {
        let running = "SELECT FROM pg_stat_activity
            WHERE state = 'active' AND pid <> pg_backend_pid() AND backend_type = 'client backend'";
        until("the statement to end", async || !self.exists(running).await).await;
    }

    pub async fn reset_statements(&self) {
        self.rows("SELECT pg_stat_statements_reset()::text").await;
    }

    /// The servers' statements since the last reset, once for each call, as Postgres counts them.
    pub async fn statements(&self) -> Vec<String> {
        let rows = self.rows("SELECT query FROM pg_stat_statements, generate_series(1, calls)");
        rows.await.iter().map(|row| row["query"].as_str().unwrap().to_owned()).collect()
    }

    /// The same, but for lease renewals.
    pub async fn work(&self) -> Vec<String> {
        self.statements().await.into_iter().filter(|statement| !is_renewal(statement)).collect()
    }

    /// Waits for the servers to finish what they are doing: no condition says that no more is to
    /// come, so this takes two seconds without work.
    pub async fn settled(&self) {
        until("the servers to go quiet", async || {
            self.reset_statements().await;
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.work().await.is_empty()
        })
        .await;
    }

    /// All of the database, as `pg_dump` writes it.
    pub async fn dump(&self) -> String {
        self.dump_with(&[]).await
    }

    pub async fn dump_with(&self, flags: &[&str]) -> String {
        let mut pg_dump = tokio::process::Command::new(self.postgres.bin_dir().join("pg_dump"));
        let output = pg_dump.args(flags).arg(self.url()).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let dump = String::from_utf8(output.stdout).unwrap();
        // These lines have a random key.
        let is_fixed =
            |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unres");
        dump.split_inclusive('\n').filter(is_fixed).collect()
    }
}

/// Whether these bytes from a client run a statement to its end, and do not only prepare one.
pub fn runs_a_statement(bytes: &[u8]) -> bool {
    bytes.ends_with(EXECUTE_AND_SYNC)
}

fn is_renewal(statement: &str) -> bool {
    // `pg_stat_statements` shows a placeholder for `true`, so going idle begins the same way.
    statement.starts_with(RENEWAL.trim_end_matches("true")) && statement.contains("renewed_at")
}
