//! Damaged evidence gives a hold of its own, destroys nothing, and can be repaired.

use std::fs;

use super::task::*;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(a_damaged_checkpoint, a_damaged_snapshot, a_deleted_provider_session);

const CORRUPT: &str = "set_byte(body, 30, get_byte(body, 30) # 1)";
/// A sealed record's third byte is its format.
const NEWER: &str = "set_byte(body, 2, 200)";

/// One run's rows of one table, which are copied before they are damaged.
struct Backup<'a> {
    world: &'a World,
    table: &'a str,
    run: &'a Run,
}

impl Backup<'_> {
    /// `statement` ends in a condition, to which the run is added.
    async fn damage(&self, statement: &str) {
        let Self { table, run, .. } = self;
        let session = self.world.database.session().await;
        let copy =
            format!("CREATE TABLE public.backup AS SELECT * FROM {table} WHERE run = '{run}'");
        session.batch_execute(&copy).await.unwrap();
        let rows = session.execute(&format!("{statement} AND run = '{run}'"), &[]).await.unwrap();
        assert_eq!(rows, 1, "{statement}");
    }

    async fn restore(&self) {
        let Self { table, run, .. } = self;
        let restore = format!(
            "DELETE FROM {table} WHERE run = '{run}';
             INSERT INTO {table} SELECT * FROM public.backup; DROP TABLE public.backup"
        );
        self.world.database.session().await.batch_execute(&restore).await.unwrap();
    }
}

/// All that is stored of a run's work.
async fn evidence(world: &World, run: &Run) -> Value {
    let head = world.database.head(run).await;
    let mut all = vec![head["seq"].clone(), head["state"].clone()];
    for table in ["parts", "snapshots", "log"] {
        all.extend(world.database.rows_of(table, run).await);
    }
    all.into()
}

/// The run's own parts are damaged in mid-turn. Its next owner finds that out.
async fn a_damaged_checkpoint(world: World) {
    let (task, mut server) = (Task::new(&world), world.serve().await);
    let steps = "finish task-1; text reported; ";
    let (turn, queued) =
        (task.admit_with(&server, steps, json!({})).await, task.admit(&server).await);
    let cast = turn.begins(&server).await;
    server.follow(&turn.run).reads("reported").await;
    // Part 0 is what it was admitted with, and the next that is left is its accepted result.
    let result = format!(
        "part = (SELECT part FROM parts WHERE run = '{}' AND part > 0 ORDER BY part LIMIT 1)",
        turn.run
    );
    // The same session, and so the same key.
    let copied = format!("(SELECT body FROM parts WHERE run = '{}')", queued.run);
    let backup = Backup { world: &world, table: "parts", run: &turn.run };

    for (code, damage) in [
        ("record_corrupt", format!("UPDATE parts SET body = {CORRUPT} WHERE {result}")),
        ("record_missing", format!("DELETE FROM parts WHERE {result}")),
        ("record_missing", "DELETE FROM parts WHERE part = 0".into()),
        ("record_misplaced", format!("UPDATE parts SET body = {copied} WHERE part = 0")),
        ("format_unsupported", format!("UPDATE parts SET body = {NEWER} WHERE {result}")),
    ] {
        server.end(SIGTERM).await;
        backup.damage(&damage).await;
        let before = evidence(&world, &turn.run).await;
        server = world.serve().await;
        turn.held(&server, code).await;
        turn.resolve(&server, "retry").await;
        turn.held(&server, code).await;

        assert_eq!(evidence(&world, &turn.run).await, before);
        assert!(cast.runner.is_alive() && cast.agent.is_alive());
        assert_eq!(server.show(&queued.run).await["status"], "queued");
        backup.restore().await;
        turn.resolve(&server, "retry").await;
        server.reaches(&turn.run, "running").await;
    }
    assert_eq!(world.cast(&server, &turn.run).await, cast);
    turn.finish(&server).await;
    expect_resumed(&cast, &queued.play(&server).await);
}

/// What an earlier run left is damaged. Its follow-up finds that out.
async fn a_damaged_snapshot(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    let copied = |column| format!("(SELECT {column} FROM snapshots WHERE run = '{}')", first.run);
    let set = |change: &str| format!("UPDATE snapshots SET {change} WHERE true");
    let newer = r#"envelope = envelope::jsonb || '{"schema":"v200","release":"41.2.7"}'"#;
    let damages = [
        ("record_corrupt", set(&format!("body = {CORRUPT}"))),
        ("session_evidence_missing", "DELETE FROM snapshots WHERE true".into()),
        ("record_misplaced", set(&format!("body = {}", copied("body")))),
        ("record_misplaced", set(&format!("(envelope, body) = {}", copied("envelope, body")))),
        ("format_unsupported", set(newer)),
    ];
    let mut turns = vec![first];

    for (code, damage) in damages {
        let source = turns.last().unwrap();
        source.closed().await;
        let backup = Backup { world: &world, table: "snapshots", run: &source.run };
        backup.damage(&damage).await;
        let before = evidence(&world, &source.run).await;
        let turn = task.admit(&server).await;
        let hold = turn.held(&server, code).await;
        let names_release = hold["message"].as_str().unwrap().contains("41.2.7");
        assert_eq!(names_release, code == "format_unsupported", "{hold}");

        assert_eq!(evidence(&world, &source.run).await, before);
        assert!(world.runners().is_empty());
        backup.restore().await;
        turn.resolve(&server, "retry").await;
        expect_resumed(&cast, &turn.play(&server).await);
        turn.follows(&server, &Vec::from_iter(&turns)).await;
        turns.push(turn);
    }
}

/// A finished run that keeps a warm Runner has a checkpoint too, and its follow-up waits on it.
#[tokio::test]
async fn a_damaged_warm_session() {
    let world = World::new().await;
    Lifecycle::Warm.configure(&world);
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    server.kill().await;
    let backup = Backup { world: &world, table: "parts", run: &first.run };
    backup.damage(&format!("UPDATE parts SET body = {CORRUPT} WHERE part = 0")).await;

    let server = world.serve().await;
    let second = task.admit(&server).await;
    let hold = eventually("a hold", async || {
        Some(server.show(&first.run).await["hold"].clone()).filter(Value::is_object)
    });
    let hold = hold.await;
    assert_eq!(hold["code"], "record_corrupt");
    let waiting = &server.show(&second.run).await["waiting_on"];
    assert_eq!((&waiting["kind"], &waiting["remedy"]), (&"operator".into(), &hold["remedy"]));

    backup.restore().await;
    first.resolve(&server, "retry").await;
    assert_eq!(second.play(&server).await, cast);
    first.finish(&server).await;
}

async fn a_deleted_provider_session(world: World) {
    let (task, server) = (Task::new(&world), world.serve().await);
    let (first, cast) = task.play(&server).await;
    first.closed().await;
    let file = session_file(&world, &cast.provider_session);
    let aside = world.directory("backup").join("session");
    fs::rename(&file, &aside).unwrap();
    let before = evidence(&world, &first.run).await;

    let second = task.admit(&server).await;
    second.held(&server, "provider_session_lost").await;
    server.kill().await;
    let server = world.serve().await;
    second.resolve(&server, "retry").await;
    second.held(&server, "provider_session_lost").await;
    assert_eq!(evidence(&world, &first.run).await, before);
    assert!(!second.has_begun() && !file.exists());

    fs::rename(&aside, &file).unwrap();
    second.resolve(&server, "retry").await;
    expect_resumed(&cast, &world.with_one_runner(second.play(&server)).await);
    second.follows(&server, &[&first]).await;

    // This time it is gone for good.
    second.closed().await;
    fs::remove_file(&file).unwrap();
    let third = task.admit(&server).await;
    third.held(&server, "provider_session_lost").await;
    third.resolve(&server, "fresh").await;
    expect_replaced(&cast, &world.with_one_runner(third.play(&server)).await);
    let context = third.follows(&server, &[]).await;
    assert!(context.contains(&first.prompt) && context.contains(&second.prompt), "{context}");
    let (fourth, _) = task.play(&server).await;
    fourth.follows(&server, &[&third]).await;
    expect_spent(&server, &[&first, &second, &third, &fourth]).await;
}
