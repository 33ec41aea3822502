//! Two builds overlap, upgrade and roll back under a live turn and a warm session.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::task::*;
use crate::harness::process::Process;
use crate::harness::*;

const SETTINGS_A: &str = "lease = '60s'
    tools.charge.timeout = '5m'
    agents.agent = { lifecycle = 'warm', idle_timeout = '10m', budget.max_tool_calls = 10 }";
/// A run that was admitted under these could make only one tool call.
const SETTINGS_B: &str = "lease = '45s'
    tools.charge.timeout = '2m'
    agents.agent = { lifecycle = 'warm', idle_timeout = '20m', budget.max_tool_calls = 1 }";

#[tokio::test]
#[ignore = "needs the second build that tests/run makes"]
async fn built_in() {
    let Some(next) = next_build() else { return };
    upgrade_and_roll_back(World::new().await, &next).await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs, and the second build that it makes"]
async fn paperclip() {
    let (Some(next), Some(world)) = (next_build(), World::with_paperclip().await) else { return };
    upgrade_and_roll_back(world, &next).await;
}

fn next_build() -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../next/debug/holdover");
    peers::or_skip(path.canonicalize().ok(), "a second build, which tests/build-next makes")
}

async fn serve_build(world: &World, program: &Path) -> Server {
    let swap = |command: &mut Command| {
        let mut other = Command::new(program);
        other.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        other.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        *command = other;
    };
    world.serve_with(swap).await
}

async fn upgrade_and_roll_back(world: World, next_build: &Path) {
    let schema =
        async || world.database.rows("SELECT version FROM format").await[0]["version"].as_u64();
    let (warm, live) = (Task::named(&world, "warm"), Task::named(&world, "live"));
    world.configure(SETTINGS_A);
    let a = world.serve().await;
    let old_schema = schema().await.unwrap();
    let (first, warm_cast) = warm.play(&a).await;
    let mut turns = vec![first];
    let mut follow_up = async |server: &Server| {
        let (turn, cast) = warm.play(server).await;
        assert_eq!(cast, warm_cast);
        turn.follows(server, &Vec::from_iter(&turns)).await;
        turns.push(turn);
    };
    let step = |n| format!(r#"say 20 gate {n} after 10; tool charge {{"n":{n}}}; text step-{n}; "#);
    let long = live.admit_with(&a, &String::from_iter((1..=4).map(step)), json!({})).await;
    let live_cast = long.begins(&a).await;
    let viewer = world.api().follow(&long.run);
    let go_on = async |n: u32| {
        world.workspace.touch(&n.to_string());
        viewer.reads(&format!("step-{n}")).await;
    };

    world.configure(SETTINGS_B);
    let b = serve_build(&world, next_build).await;
    assert_eq!(schema().await, Some(old_schema + 1));
    expect_two_releases(&a).await;
    go_on(1).await;
    follow_up(&a).await;
    follow_up(&b).await;

    a.end(SIGTERM).await;
    b.owns(&long.run).await;
    go_on(2).await;
    follow_up(&b).await;
    let late = Task::named(&world, "late");
    let born_on_b = late.admit(&b).await;
    let late_cast = born_on_b.begins(&b).await;

    world.configure(SETTINGS_A);
    let a = world.serve().await;
    expect_two_releases(&b).await;
    go_on(3).await;
    follow_up(&a).await;

    b.end(SIGTERM).await;
    a.owns(&long.run).await;
    go_on(4).await;
    follow_up(&a).await;
    assert_eq!(schema().await, Some(old_schema + 1));

    assert_eq!(world.cast(&a, &long.run).await, live_cast);
    long.finish(&a).await;
    assert_eq!(world.tools.effects_of(&long.run), [1, 2, 3, 4].map(|n| json!({ "n": n })));
    let text = String::from_iter((1..=4).map(|n| format!("{}step-{n}", words(20))));
    assert_eq!(viewer.ended().await.text, format!("{}{text}", long.name));
    born_on_b.finish(&a).await;
    let (after_b, same) = late.play(&a).await;
    assert_eq!(same, late_cast);
    if world.runner == Runner::BuiltIn {
        assert_eq!(program(warm_cast.runner), world.holdover().get_program());
        assert_eq!(program(late_cast.runner), next_build);
    }
    turns.extend([long, born_on_b, after_b]);
    expect_spent(&a, &Vec::from_iter(&turns)).await;
}

async fn expect_two_releases(api: &Api) {
    let servers = api.list("/v1/admin/servers", "servers").await;
    let releases = BTreeSet::from_iter(servers.iter().map(|server| server["version"].as_str()));
    assert_eq!(releases.len(), 2, "{servers:#?}");
}

fn program(process: Process) -> PathBuf {
    process.arguments().remove(0).into()
}
