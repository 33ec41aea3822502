//! Tiny runs of `steady`, `burst` and `compare` on a real Postgres. They assert on counts and on
//! the report's shape, never on time.

use std::time::Duration;

use clap::Parser;
use holdover_load::{Load, Report};
use holdover_storage::connect::Target;
use holdover_storage::dev::{DevOptions, DevPostgres};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

const TINY: [&str; 4] = ["--controllers=4", "--history=7", "--duration=400ms", "--interval=200ms"];

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    load: Load,
}

fn load(arguments: &[&str]) -> Load {
    let defaults = TINY.iter().filter(|tiny| !arguments.iter().any(|a| a.starts_with(&tiny[..6])));
    Command::parse_from(["load"].iter().chain(arguments).chain(defaults)).load
}

async fn run(arguments: &[&str]) -> Report {
    load(arguments).run(&CancellationToken::new()).await.unwrap().unwrap()
}

fn values<const N: usize>(report: &Report, arm: usize, keys: [&str; N]) -> [f64; N] {
    keys.map(|key| report.arms[arm].value(key).unwrap_or_else(|| panic!("no {key}")))
}

const COUNTS: [&str; 5] = ["reads", "writes", "controls", "errors", "controls_not_stored"];

#[test]
fn steady_reports_its_work_as_a_table_and_a_page() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("report.html");
    let arguments = ["steady", "--html", page.to_str().unwrap()];
    let report = actix::System::new().block_on(run(&arguments));

    assert_eq!(values(&report, 0, COUNTS), [200.0, 40.0, 8.0, 0.0, 0.0]);
    let [stored, wal] = values(&report, 0, ["bytes_stored_per_control", "wal_per_control"]);
    assert!(4096.0 < stored && stored < wal, "{stored} B stored, {wal} B of WAL");
    let costs =
        values(&report, 0, ["postgres_cpu", "postgres_memory", "server_cpu", "connections"]);
    assert!(costs.iter().all(|cost| *cost > 0.0), "{costs:?}");
    assert!(report.gates.iter().all(|gate| gate.passed.is_some()));
    assert!(report.table().contains("checkpoint queue, p50 / p99"));
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("<polyline") && !page.contains("src=") && !page.contains("href="));
}

#[test]
fn compare_gives_every_arm_the_same_work() {
    let report = actix::System::new().block_on(run(&["compare"]));

    let names: Vec<_> = report.arms.iter().map(|arm| arm.name.as_str()).collect();
    let order = ["unprepared 1", "holdover 1", "prepared", "holdover 2", "unprepared 2"];
    assert_eq!(names, order.repeat(2));
    for (arm, name) in names.iter().enumerate() {
        let (reads, writes) = if arm < order.len() { (200.0, 40.0) } else { (40.0, 8.0) };
        assert_eq!(values(&report, arm, COUNTS), [reads, writes, 8.0, 0.0, 0.0], "{name}");
        let [statements] = values(&report, arm, ["statements_per_control"]);
        // The server's lease may be renewed meanwhile, which is one statement more.
        let expected = if name.starts_with("holdover") { 0.0..=1.5 } else { 8.0..=8.5 };
        assert!(expected.contains(&statements), "{name}: {statements}");
    }
    assert!(report.comparable);
    let ratios = &json!(report)["ratios"];
    for key in ["burst_drain", "burst_cpu_per_control", "steady_cpu_per_control", "wal_per_control"]
    {
        assert!(ratios[key].as_f64().unwrap() > 0.0);
        assert!(ratios[format!("{key}_prepared")].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn burst_leaves_a_given_database_as_it_was_and_fails_on_a_regression() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let postgres = DevPostgres::start(directory.path(), DevOptions::default()).await.unwrap();
        let url = postgres.url();
        let (client, connection) = Target::parse(&url).unwrap().connect("test").await.unwrap();
        tokio::spawn(connection);
        let catalog = async || -> i64 {
            let sql =
                "SELECT (SELECT count(*) FROM pg_namespace) + (SELECT count(*) FROM pg_class)";
            client.query_one(sql, &[]).await.unwrap().get(0)
        };
        let untouched = catalog().await;

        let report = run(&["burst", "--database-url", &url]).await;
        assert_eq!(values(&report, 0, COUNTS), [40.0, 8.0, 8.0, 0.0, 0.0]);
        assert_eq!(report.arms[0].value("postgres_cpu"), None);
        assert_eq!(catalog().await, untouched);

        let mut saved: Value = json!(report);
        saved["arms"][0]["metrics"]["wal_per_control"]["value"] = json!(100);
        let path = directory.path().join("earlier.json");
        std::fs::write(&path, saved.to_string()).unwrap();
        let later =
            run(&["burst", "--database-url", &url, "--against", path.to_str().unwrap()]).await;
        let gate = later.gates.iter().find(|gate| gate.name.contains("WAL per control against"));
        assert_eq!(gate.unwrap().passed, Some(false));
        assert!(later.comparable && !later.passed);

        let (stop, long) = (CancellationToken::new(), ["--duration=1h", "--database-url", &url]);
        let long = load(&[&["burst"], &long[..]].concat());
        let interrupt = async {
            let writing = "SELECT FROM pg_stat_activity WHERE query LIKE 'WITH locked%'
                           AND backend_start > $1";
            let began = std::time::SystemTime::now();
            while client.query(writing, &[&began]).await.unwrap().is_empty() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            stop.cancel();
            std::future::pending().await
        };
        let outcome =
            tokio::select! { outcome = long.run(&stop) => outcome, never = interrupt => never };
        assert!(outcome.unwrap().is_none());
        assert_eq!(catalog().await, untouched);
    });
}
