//! `doctor`.

use std::collections::BTreeMap;
use std::fs;

use super::job::{Job, assert_contains};
use crate::harness::daemons::PgBouncer;
use crate::harness::world::new_key;
use crate::harness::*;

/// Each check's status and detail, with a server's variables but for `changed`.
async fn doctor(
    world: &World,
    flags: &[&str],
    changed: &[(&str, &str)],
) -> BTreeMap<String, String> {
    let config = world.directory("doctor").join("holdover.toml");
    fs::write(&config, "agents.agent.scripted = true").unwrap();
    let mut command = world.holdover();
    command.args(["doctor", "--json"]).args(flags).env("HOLDOVER_CONFIG", config);
    command.env("DATABASE_URL", world.database.url()).env("HOLDOVER_KEY", &world.key);
    command.env("HOLDOVER_TOKEN", &world.token).env("HOLDOVER_PUBLIC_URL", world.balancer.url());
    let finished = Job::start(command.envs(changed.iter().copied())).finished().await;
    assert!(!finished.stdout.contains(&world.key) && !finished.stdout.contains(&world.token));

    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let healthy = checks.iter().all(|check| check["status"] != "failed");
    assert_eq!(report["healthy"], healthy);
    finished.expect(if healthy { 0 } else { 5 });
    let entry = |check: &Value| {
        let [name, status, detail] =
            ["check", "status", "detail"].map(|key| check[key].as_str().unwrap());
        (name.to_owned(), format!("{status}: {detail}"))
    };
    checks.iter().map(entry).collect()
}

#[tokio::test]
async fn doctor_passes_what_is_sound_and_names_what_is_not() {
    let world = World::new().await;
    let before = doctor(&world, &[], &[]).await;
    assert_contains(&before["database"], &["ok: Postgres", "empty"]);
    assert_contains(&before["public URL"], &["failed"]);
    assert_contains(&before["agents"], &["failed"]);
    assert!(!world.database.exists("SELECT FROM pg_namespace WHERE nspname = 'holdover'").await);

    world.configure("agents.agent.lifecycle = 'warm'\nagents.absent.command = ['/no/such/agent']");
    let _server = world.serve().await;
    let sound = doctor(&world, &["--agent", AGENT], &[]).await;
    assert!(sound.values().all(|verdict| verdict.starts_with("ok")), "{sound:#?}");
    let names =
        ["agent agent", "configuration", "database", "key", "pooler", "public URL", "variables"];
    assert!(sound.keys().eq(names), "{sound:#?}");
    world.runners_exited().await;

    let wrong = [("HOLDOVER_KEY", &*new_key()), ("HOLDOVER_CONFIG", "/no/such/file")];
    let unsound = doctor(&world, &[], &wrong).await;
    assert_contains(&unsound["configuration"], &["failed", "/no/such/file"]);
    assert_contains(&unsound["key"], &["failed", "not the key of this database"]);
    assert_contains(&unsound["agent absent"], &["failed", "start_failed", "/no/such/agent"]);
    assert_contains(&unsound["agent agent"], &["ok"]);

    let port = world.balancer.url().rsplit(':').next().unwrap().to_owned();
    let alone = [("HOLDOVER_PUBLIC_URL", ""), ("PORT", &port)];
    let found = doctor(&world, &["--only", "agents", "--agent", "absent"], &alone).await;
    assert_contains(&found["agent absent"], &["start_failed"]);

    let another = [("HOLDOVER_SCHEMA", "another")];
    let astray = doctor(&world, &["--only", "database,public-url"], &another).await;
    assert_contains(&astray["public URL"], &["failed", "does not use this database"]);

    let Some(pooler) = PgBouncer::start(&world, "transaction").await else { return };
    let pooled = doctor(&world, &["--only", "database"], &[("DATABASE_URL", &pooler.url)]).await;
    assert_contains(&pooled["pooler"], &["failed", "transaction mode"]);
}
