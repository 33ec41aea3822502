//! Statements that overlap. A commit that is held back stands for one that its server gave up on.

use std::time::Duration;

use futures::future::join_all;
use holdover_storage::{
    AttemptState, AttemptToken, CallId, Fence, Intent, LockSession, NewRun, Permission, RunId,
    ServerId, StorageError, Store, StoreOptions,
};
use tokio_postgres::Client;

use crate::support::*;

const LONG: Duration = Duration::from_secs(3600);

/// A store, with one busy server.
struct Lab {
    store: Store,
    me: ServerId,
    session: LockSession,
    observer: Client,
    _server: Server,
}

async fn join(store: &Store) -> (ServerId, LockSession) {
    let id = ServerId::generate();
    let session = store.lock(id, drop).await.unwrap();
    session.enrol("", &store.keyring.ids(), true).await.unwrap();
    session.renew("", LONG).await.unwrap();
    (id, session)
}

impl Lab {
    async fn new() -> Self {
        let server = Server::start(false).await;
        let url = server.postgres.url();
        let store = Store::open(&url, &[[7; 32].into()], StoreOptions::default()).await.unwrap();
        let (me, session) = join(&store).await;
        let observer = connect(&url).await;
        let gate = "SET search_path = holdover;
            CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'";
        observer.batch_execute(gate).await.unwrap();
        Self { store, me, session, observer, _server: server }
    }

    async fn admit(&self) -> Result<RunId, StorageError> {
        let id = RunId::generate();
        let run = NewRun {
            id,
            company: "acme",
            task: &id.to_string(),
            agent: "agent",
            idempotency_key: None,
            fingerprint: "",
            webhooks: &[],
            request: &(),
            spec: &(),
            log: &(),
        };
        self.store.admit(self.me, &run).await.map(|_| id)
    }

    async fn owned_run(&self) -> Fence {
        let run = self.admit().await.unwrap();
        self.store.peek(run).await.unwrap().unwrap().fence(self.me)
    }

    async fn unowned_run(&self) -> RunId {
        let run = self.admit().await.unwrap();
        self.store.release_all(self.me).await.unwrap();
        run
    }

    async fn count(&self, query: &str) -> u64 {
        self.observer.execute(query, &[]).await.unwrap()
    }

    async fn waiting(&self) -> u64 {
        self.count("SELECT FROM pg_locks WHERE NOT granted").await
    }

    /// Holds back the commit of `write`, which writes to `table`, until `meanwhile` has ended.
    async fn during_commit<T>(
        &self,
        table: &str,
        write: impl Future,
        meanwhile: impl Future<Output = T>,
    ) -> T {
        let close_gate = format!(
            "SELECT pg_advisory_lock(1);
             CREATE CONSTRAINT TRIGGER gate AFTER INSERT OR UPDATE ON {table} INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION gate()"
        );
        self.observer.batch_execute(&close_gate).await.unwrap();
        let overlap = async {
            eventually("the commit waits", async || self.waiting().await == 1).await;
            let outcome = meanwhile.await;
            self.count("SELECT pg_advisory_unlock(1)").await;
            outcome
        };
        let (_, outcome) = tokio::join!(write, overlap);
        // This waits for the commit, even if `write` has run out of time.
        self.observer.batch_execute(&format!("DROP TRIGGER gate ON {table}")).await.unwrap();
        outcome
    }

    /// The server tries to rest while `take` is committing, and again afterwards.
    async fn stays_busy_through(&self, take: impl Future) {
        let early = self.during_commit("heads", take, self.session.rest()).await;
        assert_eq!(self.session.rest().await.unwrap(), Some(1));
        assert_eq!(self.count("SELECT FROM servers WHERE busy").await, 1, "an idle owner");
        assert!(early.unwrap_err().is_transient());

        self.store.release_all(self.me).await.unwrap();
        assert_eq!(self.session.rest().await.unwrap(), Some(0));
        assert_eq!(self.count("SELECT FROM servers WHERE busy").await, 0);
    }
}

#[tokio::test]
async fn no_server_turns_idle_with_a_run_that_is_on_its_way_to_it() {
    let lab = Lab::new().await;
    let run = lab.unowned_run().await;
    lab.stays_busy_through(lab.store.claim(lab.me, &[run])).await;
    lab.session.renew("", LONG).await.unwrap();
    lab.stays_busy_through(lab.admit()).await;
}

#[tokio::test]
async fn a_claim_that_meets_its_servers_turn_to_idle_takes_nothing() {
    let lab = Lab::new().await;
    let (run, store, me) = (lab.unowned_run().await, lab.store.clone(), lab.me);
    let mut claim = None;
    let begin_claim = async {
        let claim = claim.insert(tokio::spawn(async move { store.claim(me, &[run]).await }));
        eventually("the claim waits or ends", async || {
            claim.is_finished() || lab.waiting().await == 2
        })
        .await;
    };

    lab.during_commit("servers", lab.session.rest(), begin_claim).await;

    // An error is as good as an empty answer: it may have run out of time.
    let _ = claim.unwrap().await.unwrap();
    assert_eq!(lab.count("SELECT FROM servers WHERE busy").await, 0);
    assert_eq!(lab.count("SELECT FROM heads WHERE owner IS NOT NULL").await, 0, "an idle owner");
}

#[tokio::test]
async fn no_new_owner_overtakes_a_receipt_that_will_not_wake_it() {
    let lab = Lab::new().await;
    let (store, fence) = (&lab.store, lab.owned_run().await);
    let (call, token) = (CallId::generate(), AttemptToken::generate());
    let intent = Intent { fence, call, number: 1, token, tool: "charge".into(), timeout: LONG };
    assert_eq!(store.begin_attempt(&intent).await.unwrap(), Permission::Granted);
    let (peer, _session) = join(store).await;
    let take_over = async || {
        store.leave(lab.me).await.unwrap();
        store.claim(peer, &[fence.run]).await.unwrap()
    };

    let receipt = store.end_attempt(&intent, AttemptState::Done, Some(b"sealed"));
    assert_eq!(lab.during_commit("attempts", receipt, take_over()).await, []);

    assert_eq!(take_over().await, [fence.run]);
    assert_eq!(store.attempts(fence.run, call).await.unwrap()[0].state, AttemptState::Done);
}

#[tokio::test]
async fn a_burst_of_closes_takes_three_connections() {
    let lab = Lab::new().await;
    let mut fences = Vec::new();
    for _ in 0..12 {
        fences.push(lab.owned_run().await);
    }

    for closed in join_all(fences.iter().map(|fence| lab.store.close(*fence))).await {
        assert_eq!(closed.unwrap(), None);
    }

    assert_eq!(lab.count("SELECT FROM heads").await, 0);
    // A pool opens a connection whenever all of its own are in use, and keeps it for a while.
    let pooled = format!(
        "SELECT FROM pg_stat_activity WHERE application_name = 'holdover:{}'
           AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')",
        lab.me
    );
    assert_eq!(lab.count(&pooled).await, 3);
}
