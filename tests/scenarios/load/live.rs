//! The end-to-end scenarios of `holdover load`, at tiny sizes.

use std::process::Command;

use tempfile::TempDir;

use crate::cli::job::Job;
use crate::harness::process::Process;
use crate::harness::*;

/// A machine may be too slow for these, or a debug build too large.
const COSTS: [&str; 8] = [
    "takeover",
    "memory",
    "pause p99",
    "per server core",
    "runner text",
    "runner tool",
    "grew",
    "slowdown",
];

/// The temporary directory of one command. Each of its Runners names it.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::with_prefix("holdover-").unwrap())
    }

    fn start(&self, arguments: &str, more: &[&str]) -> Job {
        let mut command = Command::new(env!("CARGO_BIN_EXE_holdover"));
        command.arg("load").args(arguments.split(' ')).args(more).arg("--json");
        Job::start(command.env("TMPDIR", self.0.path()))
    }

    fn processes(&self) -> Vec<Process> {
        Process::all_under(self.0.path())
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        let running: Vec<_> = self.processes().into_iter().map(Process::arguments).collect();
        assert!(running.is_empty(), "{running:?}");
        assert_eq!(std::fs::read_dir(&self.0).unwrap().count(), 0);
    }
}

/// A failed test kills its command, which then cannot end its Runners.
impl Drop for Scratch {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|process| process.signal(SIGKILL));
    }
}

struct Load {
    report: Value,
}

impl Load {
    /// Checks that the exit status follows the gates, and that nothing is left behind.
    async fn run(arguments: &str, more: &[&str]) -> Self {
        let scratch = Scratch::new();
        let finished = scratch.start(arguments, more).finished().await;
        let report: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
        finished.expect(if report["passed"] == true { 0 } else { 1 });
        scratch.assert_nothing_is_left();
        Self { report }
    }

    fn failed_checks(&self) -> Vec<&str> {
        let gates = self.report["gates"].as_array().unwrap().iter();
        let failed = gates.filter(|gate| gate["passed"] != true);
        let names = failed.map(|gate| gate["name"].as_str().unwrap());
        names.filter(|name| !COSTS.iter().any(|cost| name.contains(cost))).collect()
    }

    #[track_caller]
    fn assert_correct(&self) {
        assert_eq!(self.failed_checks(), [""; 0], "{}", self.report["notes"]);
    }

    #[track_caller]
    fn metric(&self, arm: usize, key: &str) -> f64 {
        self.report["arms"][arm]["metrics"][key]["value"].as_f64().expect(key)
    }
}

const STREAM: &str = "stream --deltas 800 --runs 2 --seconds 1 --runner-deltas 20 --tool-calls 2";

#[tokio::test]
async fn failover_completes_a_command_on_every_run() {
    let load = Load::run("failover --runs 2,5 --deltas 7", &[]).await;
    load.assert_correct();
    for (arm, runs) in [(0, 2.0), (1, 5.0)] {
        assert_eq!(load.metric(arm, "commands_completed"), runs);
        assert_eq!(load.metric(arm, "deltas_replayed"), runs * 7.0);
        assert_eq!(load.metric(arm, "events_lost"), 0.0);
        assert_eq!(load.report["arms"][arm]["markers"][0]["label"], "SIGKILL");
    }
    assert!(load.report["arms"][1]["metrics"]["memory_per_further_run"]["value"].is_number());
}

#[tokio::test]
async fn deploy_hands_every_run_over_with_no_failed_request() {
    let load = Load::run("deploy --runs 4 --rounds 1", &[]).await;
    load.assert_correct();
    assert!(load.metric(0, "handovers") >= 4.0 && load.metric(0, "requests") > 0.0);
    assert_eq!(load.metric(0, "requests_failed"), 0.0);
    assert_eq!(load.report["arms"][0]["markers"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn stream_delivers_every_delta() {
    let load = Load::run(STREAM, &[]).await;
    load.assert_correct();
    assert_eq!((load.metric(0, "deltas"), load.metric(2, "round_trips")), (800.0, 2.0));
    assert_eq!(load.report["ratios"], json!({}));
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn stream_sets_paperclips_runner_beside_ours() {
    let Some(runner) = peers::installed("paperclip-runner") else { return };
    let runner = shlex::try_join(runner.iter().map(String::as_str)).unwrap();
    let load = Load::run(STREAM, &["--paperclip-runner", &runner]).await;
    load.assert_correct();
    assert_eq!(load.metric(3, "round_trips"), 2.0);
    assert!(load.report["ratios"]["runner_tool_round_trip"].is_number());
}

#[tokio::test]
async fn the_checker_catches_a_database_that_drops_what_was_acknowledged() {
    let world = World::new().await;
    let database = world.database.session().await;
    let forget_cursors = "
        CREATE FUNCTION public.forget() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN NEW.source_seq = 0; RETURN NEW; END $$;
        CREATE FUNCTION public.spoil() RETURNS event_trigger LANGUAGE plpgsql AS $$
            DECLARE heads text = (SELECT min(object_identity) FROM pg_event_trigger_ddl_commands()
                                  WHERE object_identity LIKE '%.heads');
            BEGIN IF heads IS NOT NULL THEN
                EXECUTE 'CREATE TRIGGER forget BEFORE UPDATE ON ' || heads
                    || ' FOR EACH ROW EXECUTE FUNCTION public.forget()';
            END IF; END $$;
        CREATE EVENT TRIGGER spoil ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
            EXECUTE FUNCTION public.spoil()";
    database.batch_execute(forget_cursors).await.unwrap();

    let load = Load::run(STREAM, &["--database-url", &world.database.url()]).await;
    let early = ["flood", "paced"].map(|arm| format!("stream, {arm}: events acknowledged early"));
    assert_eq!(load.failed_checks(), early);
    assert!(load.metric(0, "events_acknowledged_early") > 800.0);
    let schemas = "SELECT FROM pg_namespace WHERE nspname LIKE 'holdover%'";
    assert_eq!(database.query(schemas, &[]).await.unwrap().len(), 0);
}

#[tokio::test]
async fn history_times_routes_and_commands_at_both_sizes() {
    let load = Load::run("history --short 4 --long 40 --transcript-mb 1 --repeats 1", &[]).await;
    for arm in [0, 1] {
        for key in ["start-up", "POST /v1/runs/{run}/resolve", "holdover approve {decision}"] {
            load.metric(arm, key);
        }
        load.metric(arm + 2, "GET /v1/runs/{run}/transcript (all the text)");
    }
    assert_eq!(load.report["gates"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn neighbours_times_whole_turns_beside_each_kind() {
    let load = Load::run("neighbours --crowd 1 --seconds 1", &[]).await;
    load.assert_correct();
    assert_eq!(load.report["arms"].as_array().unwrap().len(), 6);
    assert!((0..6).all(|arm| load.metric(arm, "slowdown") > 0.0));
}

#[tokio::test]
async fn chaos_breaks_no_promise() {
    let load = Load::run("chaos --quick --seed 1", &[]).await;
    load.assert_correct();
    assert_eq!((load.metric(0, "all"), load.metric(1, "finished")), (20.0, 6.0));
    assert!(load.metric(1, "claims") > 0.0 && load.metric(1, "tool_requests") > 0.0);
    assert_eq!(
        (load.metric(0, "blackout"), load.metric(1, "runners_killed_in_a_turn")),
        (1.0, 1.0)
    );
    assert_eq!(load.metric(1, "kinds_of_commit_seen"), 10.0, "the relay knows a statement no more");
}

#[tokio::test]
async fn chaos_that_is_interrupted_leaves_its_logs_and_nothing_else() {
    let (scratch, logs) = (Scratch::new(), TempDir::new().unwrap());
    let job = scratch.start("chaos --runs 1 --servers 1 --logs", &[logs.path().to_str().unwrap()]);
    until("a Runner to start", async || scratch.processes().into_iter().any(Process::is_runner))
        .await;

    job.process.signal(Signal::SIGINT);

    job.finished().await.expect(130);
    scratch.assert_nothing_is_left();
    assert!(["history.log", "server-1.log"].iter().all(|name| logs.path().join(name).exists()));
}

#[tokio::test]
async fn chaos_refuses_a_postgres_that_is_not_its_own() {
    let world = World::new().await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdover"));
    command.args(["load", "chaos", "--database-url", &world.database.url()]);
    let finished = Job::start(&mut command).finished().await;
    assert!(finished.stderr.contains("uses only a private one"), "{}", finished.stderr);
    finished.expect(1);
}
