//! An owner freezes. It is replaced when its lease ends, and changes nothing when it thaws.

use uuid::Uuid;

use crate::harness::database::{CHECKPOINT, Link, RENEWAL, SYNC, runs_a_statement};
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    between_statements,
    in_mid_checkpoint,
    in_mid_renewal,
    with_a_renewal_that_commits_unheard,
);

/// After `go`, the agent gives the frozen owner a call that it must never make.
const SCRIPT: &str = r#"say 20 gate go after 10; usage 10 2; tool charge {"cents":500};
    text charged; say 20 gate end after 10; usage 20 3; finish"#;

struct Scene<'a> {
    world: &'a World,
    owner: Server,
    owner_id: String,
    link: Link,
    trial: Trial<'a>,
}

async fn between_statements(world: World) {
    let scene = Scene::set(&world).await;
    scene.owner.freeze().await;
    scene.replace_and_thaw().await;
}

async fn in_mid_checkpoint(world: World) {
    let scene = Scene::set(&world).await;
    scene.withhold_commit(&scene.trial.run.to_string());
    world.workspace.touch("go");
    scene.freeze_with_locks(CHECKPOINT).await;
    scene.replace_and_thaw().await;
}

async fn in_mid_renewal(world: World) {
    let scene = Scene::set(&world).await;
    scene.withhold_commit(&scene.owner_id);
    scene.freeze_with_locks(RENEWAL).await;
    scene.replace_and_thaw().await;
}

async fn with_a_renewal_that_commits_unheard(world: World) {
    let scene = Scene::set(&world).await;
    let lock = world.database.hold("SELECT FROM servers FOR UPDATE").await;
    world.database.statement_blocked(RENEWAL).await;
    let before = scene.lease_end().await;
    scene.owner.freeze().await;
    drop(lock);
    until("the renewal to commit", async || scene.lease_end().await != before).await;
    scene.replace_and_thaw().await;
}

/// To its peers this looks the same, but it is awake and hears the agent's call.
#[tokio::test]
async fn cut_off_from_the_database() {
    let world = World::new().await;
    let scene = Scene::set(&world).await;
    scene.link.relay.stall();
    scene.replace_and_thaw().await;
}

impl<'a> Scene<'a> {
    /// One server, whose run is waiting in mid-message.
    async fn set(world: &'a World) -> Self {
        world.configure("lease = '9s'");
        let link = world.database.link();
        let owner = world.serve_through(&link.url).await;
        let trial = Trial::begin(world, &owner, SCRIPT).await;
        trial.viewer.reads("w9 ").await;
        Self { world, owner_id: owner.ready().await, owner, link, trial }
    }

    /// Lets the next statement about this id run, and keeps back the message that would commit it.
    fn withhold_commit(&self, id: &str) {
        let id = Uuid::parse_str(id).unwrap().into_bytes();
        self.link.relay.stall_at(move |bytes| {
            let is_it = runs_a_statement(bytes) && bytes.windows(id.len()).any(|it| it == id);
            is_it.then(|| bytes.len() - SYNC.len())
        });
    }

    /// Freezes the owner once this statement has written, and so holds its row locks.
    async fn freeze_with_locks(&self, statement: &str) {
        until("a statement to catch", async || self.link.relay.is_stalled()).await;
        self.owner.freeze().await;
        let uncommitted = "backend_xid IS NOT NULL AND wait_event = 'ClientRead'";
        self.world.database.statement_seen(statement, uncommitted).await;
    }

    async fn lease_end(&self) -> String {
        let query = format!("SELECT expires_at FROM servers WHERE id = '{}'", self.owner_id);
        self.world.database.rows(&query).await[0]["expires_at"].as_str().unwrap().to_owned()
    }

    async fn replace_and_thaw(self) {
        let (world, run) = (self.world, &self.trial.run);
        let lease_end = self.lease_end().await;
        world.balancer.remove(self.owner.address);
        world.workspace.touch("go");
        let successor = world.serve().await;

        let taken = format!(
            "SELECT clock_timestamp() >= '{lease_end}' AS lease_ended FROM heads
             WHERE run = '{run}' AND owner IS DISTINCT FROM '{}'",
            self.owner_id
        );
        let taken = eventually("a takeover", async || world.database.rows(&taken).await.pop());
        assert_eq!(taken.await["lease_ended"], true, "a live lease was not respected");
        successor.owns(run).await;
        if world.runner == Runner::Paperclip {
            // It never notices silence: a proxy's idle timeout brings it back.
            successor.run_when(run, "to miss it", |it| it["waiting_on"]["kind"] == "runner").await;
            world.balancer.cut();
        }
        successor.follow(run).reads(&format!("charged{}", words(10))).await;

        world.database.settled().await;
        let (before, calls) = (self.stored().await, world.tools.calls().len());
        self.link.relay.resume();
        self.owner.thaw();
        until("it to return under a new id", async || self.owner.ready().await != self.owner_id)
            .await;
        world.database.settled().await;
        assert_eq!(self.stored().await, before);
        assert_eq!(world.tools.calls().len(), calls);

        self.trial.finish(&successor).await;
    }

    /// Every row of the run.
    async fn stored(&self) -> Vec<Value> {
        let (database, run) = (&self.world.database, &self.trial.run);
        let mut rows = database.rows(&format!("SELECT * FROM runs WHERE id = '{run}'")).await;
        for table in ["heads", "parts", "log", "snapshots", "attempts", "usage_receipts"] {
            rows.extend(database.rows_of(table, run).await);
        }
        rows
    }
}
