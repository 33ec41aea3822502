//! A database that an earlier build wrote is read whole, and its work goes on.
//!
//! `tests/fixtures/regenerate` writes the current format's fixture with the code here.

use std::collections::BTreeMap;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::close_run;
use crate::harness::*;

/// Sealed records and fingerprints hold absolute paths, so every fixture's world is reached here.
const ROOT: &str = "/tmp/holdover-fixture";

/// What goes with `database.sql`.
#[derive(Serialize, Deserialize)]
struct Fixture {
    /// Made for this fixture, and used for nothing else.
    key: String,
    /// The agents' homes, by path under the Runners' disk.
    files: BTreeMap<PathBuf, String>,
    /// What the API said of the finished runs, by path.
    replies: BTreeMap<String, Value>,
    /// Paused before its launch, with a part that holds its task's history.
    queued: Value,
    /// In mid-turn, with a result and a question among its parts. Its Runner is gone.
    interrupted: Value,
}

/// Has [`ROOT`] to itself, among all test processes.
struct Root(#[expect(dead_code, reason = "held for its drop")] UnixListener);

impl Root {
    async fn take(world: &World) -> Self {
        let name = SocketAddr::from_abstract_name(ROOT).unwrap();
        let lock = eventually("the fixtures' root", async || UnixListener::bind_addr(&name).ok());
        let root = Self(lock.await);
        // A test that was killed leaves its link behind.
        let _ = fs::remove_file(ROOT);
        std::os::unix::fs::symlink(world.directory(""), ROOT).unwrap();
        world.configure(&format!(
            "environments.local.state_dir = '{ROOT}/runners'
             agents.agent.workspace = '{ROOT}/workspace'
             agents.other.scripted = true"
        ));
        root
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let _ = fs::remove_file(ROOT);
    }
}

async fn write(dir: &Path) {
    let world = World::new().await;
    let _root = Root::take(&world).await;
    let server = world.serve().await;
    let script = r#"text Grüße; tool charge {"cents":5}; usage 30 4 0.25; finish Paid"#;
    let paid = close_run(&world, &server, "chat", script).await;
    let failed = server.start_with("say 2; fail No luck", json!({ "metadata": { "n": 1 } })).await;
    server.reaches(&failed, "failed").await;
    let earlier = close_run(&world, &server, "moved", "text Remember me").await;
    server.pause_agent("other").await;
    let queued = server.start_with("context", json!({ "task": "moved", "agent": "other" })).await;
    let interrupted = server.start("say 3; finish Early; ask").await;
    server.reaches(&interrupted, "waiting").await;
    world.database.settled().await;
    assert_eq!(world.database.rows_of("parts", &queued).await.len(), 2);

    let mut replies = BTreeMap::new();
    for run in [paid, failed, earlier] {
        for part in ["", "/transcript", "/calls", "/usage"] {
            let path = format!("/v1/runs/{run}{part}");
            let mut reply = server.get(&path).await.expect(200);
            reply.as_object_mut().unwrap().remove("runner");
            replies.insert(path, reply);
        }
    }
    server.end(SIGTERM).await;
    let disk = world.directory("runners");
    let in_a_home = |path: &PathBuf| path.iter().any(|part| part == "home");
    let files = world::files(&disk).into_iter().filter(in_a_home).map(|path| {
        (path.strip_prefix(&disk).unwrap().to_owned(), fs::read_to_string(&path).unwrap())
    });
    let [queued, interrupted] = [queued, interrupted].map(|run| json!({ "id": run["id"] }));
    let (key, files) = (world.key.clone(), files.collect());
    let fixture = Fixture { key, files, replies, queued, interrupted };
    fs::create_dir_all(dir).unwrap();
    let json = serde_json::to_string_pretty(&fixture).unwrap();
    fs::write(dir.join("database.json"), json + "\n").unwrap();
    fs::write(dir.join("database.sql"), portable_dump(&world).await).unwrap();
}

/// Plain statements that any version of Postgres takes, without this machine's name.
async fn portable_dump(world: &World) -> String {
    let flags = ["--schema=holdover", "--no-owner", "--column-inserts"];
    let dump = world.database.dump_with(&flags).await;
    let is_needed = |line: &&str| {
        let is_setting = line.starts_with("SET ") && !line.contains("check_function_bodies");
        !(line.is_empty() || line.starts_with("--") || is_setting)
    };
    let host = |name: &str| format!(r#""host": "{name}""#);
    let name = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let lines = dump.lines().filter(is_needed);
    lines.map(|line| line.replace(&host(&name), &host("localhost")) + "\n").collect()
}

/// Later releases may add fields.
#[track_caller]
fn assert_has(found: &Value, stored: &Value, place: &str) {
    match (found, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(key, it)| assert_has(&found[key], it, &format!("{place} {key}")));
        }
        (Value::Array(found), Value::Array(stored)) if found.len() == stored.len() => {
            found.iter().zip(stored).for_each(|(found, stored)| assert_has(found, stored, place));
        }
        _ => assert_eq!(found, stored, "{place}"),
    }
}

async fn open_and_continue(dir: &Path) {
    let read = |name| fs::read_to_string(dir.join(name)).unwrap();
    let fixture: Fixture = serde_json::from_str(&read("database.json")).unwrap();
    let mut world = World::new().await;
    let _root = Root::take(&world).await;
    world.key = fixture.key;
    world.database.session().await.batch_execute(&read("database.sql")).await.unwrap();
    for (path, text) in fixture.files {
        let path = world.directory("runners").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let server = world.serve().await;

    for (path, stored) in &fixture.replies {
        assert_has(&server.get(path).await.expect(200), stored, path);
    }
    let report = server.get("/v1/admin/readiness").await.expect(200);
    assert_eq!([&report["unsupported"], &report["retained"]["reasons"]], [&json!({}); 2]);

    let follow_up = close_run(&world, &server, "chat", "history; usage 1 1").await;
    assert!(server.said(&follow_up).await[0].contains("finish Paid"));
    assert_eq!(follow_up["usage"]["input_tokens"], 1);

    let queued = Run(fixture.queued);
    server.resume_agent("other").await;
    server.succeeded(&queued).await;
    assert!(server.said(&queued).await[0].contains("agent: Remember me"));

    // Where the fixture was made, its Runner is known to be dead. Anywhere else it is waited for.
    let interrupted = Run(fixture.interrupted);
    server.run_when(&interrupted, "to be claimed", |run| run["generation"] == 2).await;
    server.post(&format!("/v1/runs/{interrupted}/stop"), json!({ "force": true })).await;
    let log = server.follow(&interrupted).ended().await;
    assert_eq!((log.named("owner").len(), log.named("decision").len()), (2, 1));
    assert_eq!(server.show(&interrupted).await["result"]["summary"], "Early");
    assert_eq!(server.said(&interrupted).await, [words(3)]);
}

#[tokio::test]
async fn every_stored_format_is_opened_and_continued() {
    let formats = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/database");
    let formats: Vec<_> = fs::read_dir(formats).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!formats.is_empty());
    for format in formats {
        open_and_continue(&format).await;
    }
}

#[tokio::test]
async fn a_new_fixture_is_opened_and_continued() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = std::env::var_os("HOLDOVER_FIXTURE_DIR").map_or(scratch.path().into(), PathBuf::from);
    write(&dir).await;
    open_and_continue(&dir).await;
}

/// These two are read by a run that has written no checkpoint to name a release in.
#[tokio::test]
async fn a_newer_admission_or_history_names_the_release_that_wrote_it() {
    let world = World::new().await;
    world.configure("agents.other.scripted = true");
    let server = world.serve().await;
    let database = world.database.session().await;
    let raise = async |table: &str, run: &Run| {
        let sql = format!("UPDATE {table} SET body = set_byte(body, 2, 2) WHERE run = '{run}'");
        database.batch_execute(&sql).await.unwrap();
    };
    server.start_with("gate end", json!({ "task": "queue" })).await;
    let admitted = server.start_with("say 1", json!({ "task": "queue" })).await;
    raise("parts", &admitted).await;
    world.workspace.touch("end");
    raise("log", &close_run(&world, &server, "moved", "say 1").await).await;
    let moved = server.start_with("say 1", json!({ "task": "moved", "agent": "other" })).await;

    for run in [admitted, moved] {
        let hold = server.reaches(&run, "held").await["hold"].clone();
        let needs = concat!("needs Holdover ", env!("CARGO_PKG_VERSION"), " or later");
        assert_eq!(hold["code"], "format_unsupported");
        assert!(hold["message"].as_str().unwrap().contains(needs), "{hold}");
    }
}
