//! Goals, with the real Codex. The model reads an objective as the script of each further turn.

use crate::cli::Shell;
use crate::cli::job::assert_contains;
use crate::harness::viewer::Seen;
use crate::harness::*;

async fn change(api: &Api, run: &Run, change: Value) {
    api.post(&format!("/v1/runs/{run}/goal"), change).await.expect(202);
}

async fn goal_becomes(api: &Api, run: &Run, status: Value) {
    let has_it =
        |seen: &Seen| seen.named("goal").last().is_some_and(|it| it["goal"]["status"] == status);
    api.follow(run).when(&format!("a goal that is {status}"), has_it).await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_goal_set_while_its_owner_is_frozen_is_pursued_to_its_end() {
    let Some(world) = World::with_paperclip().await else { return };
    let owner = world.serve().await;
    let run = owner.start("text One; gate end").await;
    let viewer = world.api().follow(&run);
    viewer.reads("One").await;
    let heir = world.serve().await;
    owner.freeze().await;
    let objective = r#"text Two; tool charge; tool update_goal {"status":"complete"}; finish Met"#;
    change(&heir, &run, json!({ "action": "set", "objective": objective, "token_budget": 9000 }))
        .await;
    owner.kill().await;

    goal_becomes(&heir, &run, json!("active")).await;
    world.workspace.touch("end");
    assert_eq!(heir.succeeded(&run).await["result"]["summary"], "Met");
    assert_eq!(heir.said(&run).await, ["One", "Two"]);
    assert_eq!(viewer.ended().await.named("turn_started").len(), 2);
    assert_eq!(world.tools.effects_of(&run).len(), 1);
    let shown = Shell(&world).run(&["goal", &run.to_string()]).await.ok();
    assert_contains(&shown, &[objective, "(complete", "of 9000 tokens"]);
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_stopped_runs_goal_is_paused_until_it_is_resumed() {
    let Some(world) = World::with_paperclip().await else { return };
    let (server, shell) = (world.serve().await, Shell(&world));
    let start = async |gate: &str| {
        let script = format!("text Ready; gate {gate}");
        let run = server.start_with(&script, json!({ "task": "t" })).await;
        server.follow(&run).reads("Ready").await;
        run
    };
    let goal = async |run: &Run, flags: &[&str]| {
        shell.run(&[&["goal", &run.to_string()], flags].concat()).await.ok()
    };
    for force in [false, true] {
        let run = start("never").await;
        if !force {
            goal(&run, &["--set", "gate never; text Pursued"]).await;
        } else {
            assert_contains(&goal(&run, &[]).await, &["Pursued (paused"]);
            goal(&run, &["--resume"]).await;
        }
        goal_becomes(&server, &run, json!("active")).await;
        server.stop(&run, json!({ "force": force })).await;
        server.reaches(&run, "stopped").await;
        world.runners_exited().await;
    }

    // The forced Stop left it active, and Codex takes it up as soon as it is resumed.
    let last = start("end").await;
    goal_becomes(&server, &last, json!("paused")).await;
    goal(&last, &["--refresh"]).await;
    goal(&last, &["--clear"]).await;
    goal_becomes(&server, &last, Value::Null).await;
    world.workspace.touch("end");
    server.succeeded(&last).await;
    let seen = server.follow(&last).ended().await;
    assert_eq!((seen.text.as_str(), seen.named("turn_started").len()), ("Ready", 1));
    assert_eq!(seen.named("notice"), Vec::<&Value>::new());
}

#[tokio::test]
async fn a_goal_that_cannot_be_had_is_refused_with_the_reason() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("gate end").await;
    server.reaches(&run, "running").await;
    let path = format!("/v1/runs/{run}/goal");
    let set = |objective: &str| json!({ "action": "set", "objective": objective });
    for wrong in [set(" "), set(&"語".repeat(4001)), json!({ "action": "pause", "objective": "x" })]
    {
        server.post(&path, wrong).await.expect_problem(400, "invalid_request");
    }
    change(&server, &run, set(&"語".repeat(4000))).await;
    let seen = server.follow(&run).when("a notice", |seen| !seen.named("notice").is_empty()).await;
    assert_contains(&seen.named("notice")[0].to_string(), &["only Paperclip's Runner has goals"]);
    assert_eq!(server.get(&path).await.expect(200), json!({ "goal": null }));

    world.workspace.touch("end");
    server.succeeded(&run).await;
    server.post(&path, set("More")).await.expect_problem(409, "not_running");
}
