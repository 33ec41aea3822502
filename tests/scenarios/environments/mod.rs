//! Runners on other machines than their server's.

mod external;
mod host;
pub mod journey;
mod local;
mod ssh;

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

/// A directory's name that a shell would take apart, or run.
const AWKWARD: &str = r#"it's "a" $(false) `false`; *\ !"#;

/// A `program` that costs nothing to copy, and runs the world's `holdover`.
pub fn stand_in_program(world: &World) -> PathBuf {
    script(world, "holdover", &format!(r#"exec {} "$@""#, holdover(world)))
}

fn holdover(world: &World) -> String {
    quoted(Path::new(world.holdover().get_program()))
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

fn script(world: &World, name: &str, body: &str) -> PathBuf {
    let (text, path) =
        (world.directory("scripts").join("text"), world.directory("scripts").join(name));
    fs::write(&text, format!("#!/bin/sh\n{body}\n")).unwrap();
    // A file that this process has had open for writing can stay busy in another test's fork.
    assert!(std::process::Command::new("install").args([&text, &path]).status().unwrap().success());
    path
}

/// Makes `remote` the agent's environment, with its Runners in a directory of this name.
fn use_environment(world: &World, settings: &str, directory: &str) -> PathBuf {
    let dir = world.directory("runners").join(directory);
    world.configure(&format!(
        "agents.agent.environment = 'remote'\n[environments.remote]\nstate_dir = {dir:?}\n{settings}"
    ));
    dir
}

/// Shell code that touches `NAME` in the workspace, and then waits for `NAME-over` there.
fn pause(world: &World, name: &str) -> String {
    let file = quoted(&world.workspace.0.join(name));
    format!("touch {file}; until [ -e {file}-over ]; do sleep 0.05; done")
}

/// Sees a run of `touch began; gate end` through, with one Runner and one turn.
async fn finish_once(world: &World, server: &Server, run: &Run) {
    world.workspace.take("began").await;
    assert_eq!(world.runners().len(), 1);
    world.workspace.touch("end");
    server.succeeded(run).await;
    world.expect_one_turn(server, run).await;
    assert!(!world.workspace.has("began"), "the agent began its script twice");
    closed(world, run).await;
}

/// A run is closed only when its Runner is proven gone.
async fn closed(world: &World, run: &Run) {
    world.database.closed(run).await;
    assert_eq!(world.runners(), []);
}

/// Waits for the hold of an environment that cannot be used, and gives its message.
async fn environment_hold(server: &Server, run: &Run) -> String {
    let held = server.reaches(run, "held").await;
    assert_eq!(held["hold"]["code"], "environment_unreachable");
    held["hold"]["message"].as_str().unwrap().into()
}
