//! What streaming and idling cost, as `pg_stat_statements` counts it.

use std::time::Duration;

use crate::harness::database::CHECKPOINT;
use crate::harness::viewer::Viewer;
use crate::harness::*;

const CHUNKS: [usize; 3] = [8, 512, 8192];
const NO_SQL: [&str; 0] = [];

/// A run that is about to stream, with all the work of its start done.
struct Stream {
    run: Run,
    viewer: Viewer,
    chunks: usize,
}

impl Stream {
    /// One chunk is kept back, so that the message's end is not among what is counted.
    async fn open(world: &World, server: &Server, chunks: usize) -> Self {
        let all = chunks + 1;
        let script = format!(
            "text ready; gate go-{chunks}; say {all} gate end-{chunks} after {chunks}; \
             gate call-{chunks}; tool charge"
        );
        let run = server.start(&script).await;
        let viewer = server.follow(&run);
        viewer.reads("ready").await;
        world.database.settled().await;
        world.balancer.take_runner_reads();
        Self { run, viewer, chunks }
    }

    /// Lets the chunks flow, and returns the statements that they caused.
    async fn flow(&self, world: &World) -> Vec<String> {
        world.database.reset_statements().await;
        world.workspace.touch(&format!("go-{}", self.chunks));
        let all = words(self.chunks);
        let has_all = |text: &str| text.ends_with(&all);
        self.viewer.when("every chunk", |seen| has_all(&seen.text) || has_all(&seen.preview)).await;
        // A write that was only put off would come now.
        tokio::time::sleep(Duration::from_secs(1)).await;
        world.database.work().await
    }

    /// Shows that the counter counts: a tool's result is a command, which is stored first.
    async fn close(self, world: &World, server: &Server) -> Run {
        world.workspace.touch(&format!("end-{}", self.chunks));
        world.database.settled().await;
        world.workspace.touch(&format!("call-{}", self.chunks));
        let run = server.succeeded(&self.run).await;
        assert!(world.database.work().await.iter().any(|it| it.contains(CHECKPOINT)));
        world.runners_exited().await;
        run
    }
}

#[tokio::test]
async fn text_from_the_built_in_runner_causes_no_sql() {
    let world = World::new().await;
    let server = world.serve().await;
    for chunks in CHUNKS {
        let stream = Stream::open(&world, &server, chunks).await;
        assert_eq!(stream.flow(&world).await, NO_SQL, "for {chunks} chunks");
        let run = stream.close(&world, &server).await;
        assert_eq!(server.said(&run).await, ["ready".into(), words(chunks + 1)]);
    }
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn text_from_paperclips_runner_is_one_append_for_each_batch() {
    let Some(world) = World::with_paperclip().await else { return };
    let (server, database) = (world.serve().await, &world.database);
    for chunks in CHUNKS {
        let stream = Stream::open(&world, &server, chunks).await;
        let run = &stream.run;
        let parts = database.rows_of("parts", run).await;
        let mut opened = database.head(run).await;
        let log_rows = database.rows_of("log", run).await.len();

        // The first append also notes in the head which message is open.
        let seq = opened["seq"].clone();
        let first_append = until("an append", async || {
            opened = database.head(run).await;
            opened["seq"] != seq
        });
        let (statements, ()) = tokio::join!(stream.flow(&world), first_append);

        // This Runner takes its next batch only after 250 ms of silence.
        let reads = world.balancer.take_runner_reads();
        let is_gap = |pair: &&[_]| pair[1] - pair[0] >= Duration::from_millis(240);
        let batches = 1 + reads.windows(2).filter(is_gap).count();
        let appends = database.rows_of("log", run).await.len() - log_rows;
        assert!((1..=batches).contains(&appends), "{appends} appends for {batches} batches");
        assert_eq!(statements.len(), appends, "{statements:#?}");
        assert_eq!(database.rows_of("parts", run).await, parts);
        assert_eq!(database.head(run).await["state"], opened["state"]);
        let run = stream.close(&world, &server).await;
        assert_eq!(server.said(&run).await, ["ready".into(), words(chunks + 1)]);
    }
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn text_that_is_not_kept_causes_no_sql() {
    let Some(world) = World::with_paperclip().await else { return };
    world.configure("agents.agent.keep_deltas = false");
    let server = world.serve().await;
    for chunks in CHUNKS {
        let stream = Stream::open(&world, &server, chunks).await;
        assert_eq!(stream.flow(&world).await, NO_SQL, "for {chunks} chunks");
        stream.close(&world, &server).await;
    }
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn text_that_is_not_kept_resumes_by_the_runners_cursor() {
    let Some(world) = World::with_paperclip().await else { return };
    world.configure("agents.agent.keep_deltas = false");
    let first = world.serve().await;
    let script = "say 600 gate rest after 400; tool charge; text charged; finish; gate end";
    let trial = Trial::begin(&world, &first, script).await;
    trial.viewer.reads("w300 ").await;

    first.kill().await;

    // The Runner has dropped events that the database never heard of. Welcomed with the stored
    // cursor, it would exit.
    let state = format!("{}/runner-state.json", trial.cast.runner.flag("--state-dir").unwrap());
    let state: Value = serde_json::from_slice(&std::fs::read(state).unwrap()).unwrap();
    let stored = world.database.head(&trial.run).await["source_seq"].as_u64().unwrap();
    assert!(state["ackedSourceSeq"].as_u64().unwrap() > stored + 100, "stored {stored}");
    world.workspace.touch("rest");
    let second = world.serve().await;
    trial.viewer.reads("charged").await;
    let run = trial.finish(&second).await;
    assert_eq!(second.said(&run).await, [words(600), "charged".into()]);
}

#[tokio::test]
async fn idle_servers_send_no_sql() {
    let world = World::new().await;
    world.configure("lease = '9s'");
    idle_for_longer_than(world, Duration::from_secs(9)).await;
}

/// Two servers that have had work, and have none now.
pub async fn idle_for_longer_than(world: World, lease: Duration) {
    let servers = [world.serve().await, world.serve().await];
    for server in &servers {
        server.succeeded(&server.start("say 3; tool charge; finish").await).await;
    }
    let is_busy = "SELECT FROM servers WHERE busy UNION ALL SELECT FROM heads";
    until("no server to be busy", async || !world.database.exists(is_busy).await).await;
    world.database.settled().await;
    let ids = [servers[0].ready().await, servers[1].ready().await];

    world.database.reset_statements().await;
    tokio::time::sleep(lease * 3 / 2).await;

    assert_eq!([servers[0].ready().await, servers[1].ready().await], ids);
    assert_eq!(world.database.statements().await, NO_SQL);
    servers[0].succeeded(&servers[0].start("finish").await).await;
    assert_ne!(world.database.statements().await, NO_SQL);
}
