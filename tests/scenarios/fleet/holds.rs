//! Nothing loops or runs for ever: a lost Runner or lost evidence ends in a failure or a hold, and
//! each hold has a way out. The other holds are in `effects` and `sessions::damage`.

use super::*;
use crate::harness::garbler::{GARBLED_OFFSET, Garbler};
use crate::harness::web::Web;
use crate::on_both_runners;

on_both_runners!(a_dead_runner_fails_its_run_whether_or_not_a_server_saw_it_die);

const SHORT_GRACE: &str = "lease = '9s'\nreconnect_grace = '10s'";

fn retry() -> Value {
    json!({ "action": "retry" })
}

async fn sql(world: &World, statements: &str) {
    world.database.session().await.batch_execute(statements).await.unwrap();
}

async fn a_dead_runner_fails_its_run_whether_or_not_a_server_saw_it_die(world: World) {
    let mut server = world.serve().await;
    for server_is_up in [true, false] {
        let run = server.begin(&format!("tool charge; text {server_is_up}; hang"), json!({})).await;
        server.follow(&run).reads(&server_is_up.to_string()).await;
        let cast = world.cast(&server, &run).await;

        if server_is_up {
            cast.runner.signal(SIGKILL);
        } else {
            server.kill().await;
            cast.runner.signal(SIGKILL);
            server = world.serve().await;
        }

        assert_eq!(server.reaches(&run, "failed").await["error"]["code"], "runner_exited");
        cast.agent.exited().await;
        world.expect_one_turn(&server, &run).await;
        assert_eq!(world.tools.effects_of(&run).len(), 1);
    }
}

#[tokio::test]
async fn a_runner_that_gave_up_with_no_server_fails_its_run() {
    let world = World::new().await;
    world.configure(SHORT_GRACE);
    let first = world.serve().await;
    let run = first.begin("gate never", json!({})).await;

    first.kill().await;
    world.runners_exited().await;

    let error = world.serve().await.reaches(&run, "failed").await["error"].clone();
    assert_eq!(error["code"], "runner_exited");
    assert!(error["message"].as_str().unwrap().contains("grace"), "{error}");
}

#[tokio::test]
async fn runners_that_are_alive_but_away_past_their_grace_hold_their_runs() {
    let world = World::new().await;
    world.configure(SHORT_GRACE);
    let server = world.serve().await;
    let mut away = Vec::new();
    for _ in 0..4 {
        let run = server.begin("gate end", json!({})).await;
        away.push((world.cast(&server, &run).await.runner, run));
    }
    away.iter().for_each(|(runner, _)| runner.signal(Signal::SIGSTOP));
    world.balancer.cut();

    let deadline = time(&server.waits_on(&away[0].1, "runner").await["waiting_on"]["deadline"]);
    for (_, run) in &mut away {
        *run = server.held(run, "runner_unreachable").await;
    }
    assert!(time(&away[0].1["hold"]["since"]) >= deadline);
    let [returns, retried, dies, abandoned] = &away[..] else { unreachable!() };

    server.clear(&retried.1, retry()).await;
    let waiting = server.waits_on(&retried.1, "runner").await;
    assert!(time(&waiting["waiting_on"]["deadline"]) > deadline);
    server.clear(&abandoned.1, json!({ "action": "fail" })).await;
    dies.0.signal(SIGKILL);
    world.workspace.touch("end");
    returns.0.signal(Signal::SIGCONT);
    retried.0.signal(Signal::SIGCONT);

    for ((_, run), status, error) in [
        (returns, "succeeded", Value::Null),
        (retried, "succeeded", Value::Null),
        (dies, "failed", json!("runner_exited")),
        (abandoned, "failed", json!("abandoned")),
    ] {
        let seen = server.follow(run).ended().await;
        let end = seen.named("end")[0];
        assert_eq!((&end["status"], &end["error"]["code"]), (&json!(status), &error));
    }
    world.runners_exited().await;
}

#[tokio::test]
async fn a_runner_whose_frame_is_refused_again_and_again_holds_its_run() {
    let world = World::new().await;
    let proxy = Garbler::start(world.balancer.address).await;
    let server = world.serve_with(with_env("HOLDOVER_PUBLIC_URL", &proxy.url)).await;
    let word = "x".repeat(GARBLED_OFFSET * 3 / 2);

    // The frame fails authentication, and then it is not even text.
    for bits in [0x01, 0x80] {
        proxy.flip(bits);
        let held =
            server.held(&server.start(&format!("text {word}")).await, "frames_refused").await;

        proxy.flip(0);
        server.clear(&held, retry()).await;
        server.succeeded(&held).await;
        assert!(server.said(&held).await == [word.as_str()]);
    }
}

#[tokio::test]
async fn a_database_that_lacks_acknowledged_events_holds_the_run_until_it_has_them() {
    const TABLES: [&str; 4] = ["runs", "heads", "parts", "log"];
    let world = World::new().await;
    let back_up = async |name| {
        let copy = |table| format!("CREATE TABLE {name}_{table} AS TABLE {table};");
        sql(&world, &TABLES.map(copy).concat()).await;
    };
    let restore = async |name| {
        let copy = |table| format!("TRUNCATE {table}; INSERT INTO {table} TABLE {name}_{table};");
        sql(&world, &TABLES.map(copy).concat()).await;
    };
    let server = world.serve().await;
    let script = "gate go; usage 5 5; text Middle.; gate end; text End.";
    let run = server.begin(script, json!({})).await;
    back_up("old").await;
    world.workspace.touch("go");
    server.follow(&run).reads("Middle.").await;
    world.database.settled().await;
    server.end(SIGTERM).await;
    back_up("new").await;

    restore("old").await;
    world.workspace.touch("end");
    let server = world.serve().await;

    let held = server.held(&run, "events_missing").await;
    server.clear(&held, retry()).await;
    server.held(&run, "events_missing").await;
    server.end(SIGTERM).await;
    restore("new").await;
    let server = world.serve().await;
    server.succeeded(&run).await;
    assert_eq!(server.said(&run).await, ["Begun.", "Middle.", "End."]);
}

#[tokio::test]
async fn a_run_whose_key_the_server_lacks_is_held_until_it_has_it() {
    let world = World::new().await;
    let first = world.serve().await;
    let run = first.begin("gate end; tool charge", json!({})).await;
    first.end(SIGTERM).await;
    sql(&world, "UPDATE sessions SET key_id = 'retired'").await;
    world.workspace.touch("end");
    let server = world.serve().await;

    server.clear(&server.held(&run, "key_unavailable").await, retry()).await;
    let held = server.held(&run, "key_unavailable").await;
    assert_eq!(world.tools.calls().len(), 0);

    sql(&world, "UPDATE sessions SET key_id = (SELECT id FROM keys)").await;
    server.clear(&held, retry()).await;
    assert_eq!(server.succeeded(&run).await["runner"], run["runner"]);
    assert_eq!(world.tools.effects_of(&run).len(), 1);
}

#[tokio::test]
async fn a_run_that_is_beyond_repair_can_be_failed_or_stopped() {
    let world = World::new().await;
    let first = world.serve().await;
    let failed = first.begin("gate never", json!({})).await;
    let stopped = first.begin("gate never", json!({})).await;
    first.end(SIGTERM).await;
    sql(&world, "UPDATE heads SET state = 'nonsense'").await;
    let server = world.serve().await;

    server.clear(&server.held(&failed, "record_corrupt").await, json!({ "action": "fail" })).await;
    server.stop(&server.held(&stopped, "record_corrupt").await, json!({})).await;

    assert_eq!(server.reaches(&failed, "failed").await["error"]["code"], "abandoned");
    server.reaches(&stopped, "stopped").await;
}

#[tokio::test]
async fn a_run_whose_checkpoints_keep_failing_is_held_while_the_others_go_on() {
    let world = World::new().await;
    let server = world.serve().await;
    let failing = server.begin("gate go; tool charge", json!({})).await;
    let sound = server.begin("gate go; tool charge", json!({})).await;
    let fault =
        format!("ALTER TABLE log ADD CONSTRAINT fault CHECK (run <> '{failing}') NOT VALID");
    sql(&world, &fault).await;

    world.workspace.touch("go");

    let held = server.held(&failing, "controller_failing").await;
    assert_eq!(server.succeeded(&sound).await["generation"], 1);
    assert_eq!(world.tools.effects_of(&held).len(), 0);
    sql(&world, "ALTER TABLE log DROP CONSTRAINT fault").await;
    server.clear(&held, retry()).await;
    server.succeeded(&held).await;
    assert_eq!(world.tools.effects_of(&held).len(), 1);
}

#[tokio::test]
async fn what_an_environment_or_an_agent_says_is_shown_on_the_run_but_stored_sealed() {
    const CAUSE: &str = "classified-stderr";
    let host = Web::serve(|routes| {
        let refuse = async || json!({ "refused": CAUSE }).to_string();
        routes.default_service(actix_web::web::to(refuse));
    });
    let world = World::new().await;
    world.configure(&format!(
        "environments.far = {{ kind = 'host', url = '{}', token = 'a token for the host', state_dir = '/far' }}
         agents.far = {{ scripted = true, environment = 'far' }}",
        host.url
    ));
    let expect_sealed = async |shown: &Value, text: &str| {
        assert!(shown.as_str().unwrap().contains(text), "{shown}");
        let dump = world.database.dump().await;
        assert!(!dump.contains(text) && !dump.contains(&const_hex::encode(text)), "{text}");
    };
    let first = world.serve().await;
    let near = first.succeeded(&first.start("finish").await).await;
    let session = &near["runner"]["provider_session"];
    expect_sealed(session, session.as_str().unwrap()).await;

    let far = first.start_with("finish", json!({ "agent": "far" })).await;
    expect_sealed(&first.waits_on(&far, "environment").await["waiting_on"]["remedy"], CAUSE).await;

    first.end(SIGTERM).await;
    world.configure("start_timeout = '1s'");
    let second = world.serve().await;
    expect_sealed(&second.reaches(&far, "held").await["hold"]["message"], CAUSE).await;
}

mod slow {
    use super::*;
    use crate::harness::relay::Relay;

    #[tokio::test]
    #[ignore = "slow"]
    async fn a_runner_that_dies_behind_an_open_socket_is_noticed_and_a_quiet_one_is_left_alone() {
        let paperclip = async {
            let Some(world) = World::with_paperclip().await else { return };
            die_behind_an_open_socket(world).await;
        };
        tokio::join!(async { die_behind_an_open_socket(World::new().await).await }, paperclip);
    }

    /// As when its machine loses power: nothing tells the server that the connection is over.
    async fn die_behind_an_open_socket(world: World) {
        let dying_way = Relay::new(Vec::new());
        let first = world.serve().await;
        let quiet = first.begin("gate end", json!({})).await;
        world.balancer.remove(first.address);
        let second = world.spawn(with_env("HOLDOVER_PUBLIC_URL", &dying_way.url()));
        second.ready().await;
        dying_way.add(second.address);
        let dead = second.begin("gate never", json!({})).await;
        let cast = world.cast(&second, &dead).await;

        dying_way.stall();
        cast.runner.signal(SIGKILL);

        assert_eq!(second.reaches(&dead, "failed").await["error"]["code"], "runner_exited");
        // This one has been quiet for longer, and could not dial again if it had been dropped.
        world.workspace.touch("end");
        first.succeeded(&quiet).await;
    }
}
