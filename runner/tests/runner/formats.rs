//! A state directory that an earlier build wrote is read whole, and its session goes on.
//!
//! `tests/fixtures/regenerate`, in the repository's root, writes the current format's fixture.

use std::fs;
use std::path::{Path, PathBuf};

use holdover_protocol::command::CommandType::*;
use holdover_protocol::command::{Command, CommandResult};
use holdover_protocol::message::ToRunner;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::{Controller, text, types};
use crate::sandbox::Sandbox;

const SCRIPT: &str = "say 3; hang";
const SESSIONS: &str = ".holdover/scripted";

/// What the controller had seen when the Runner was killed.
#[derive(Serialize, Deserialize)]
struct Seen {
    commands: Vec<Command>,
    last_result: CommandResult,
    unacknowledged: Value,
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn write(dir: &Path) {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.accept();
    // The journal names the workspace, which the scripts leave alone and any machine has.
    link.prepare(json!({ "kind": "scripted", "cwd": "/" }));
    link.turn("usage 10 1");
    link.ack();
    let last_result = link.attempt(TurnStart, json!({ "text": SCRIPT }));
    let unacknowledged = json!(link.until("item.completed"));
    drop(runner);

    copy(&sandbox.path("state"), &dir.join("state"));
    copy(&sandbox.path(SESSIONS), &dir.join("sessions"));
    let seen = Seen { commands: link.commands, last_result, unacknowledged };
    fs::write(dir.join("seen.json"), serde_json::to_string_pretty(&seen).unwrap() + "\n").unwrap();
}

fn open_and_continue(dir: &Path) {
    let seen: Seen = serde_json::from_slice(&fs::read(dir.join("seen.json")).unwrap()).unwrap();
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    copy(&dir.join("state"), &sandbox.path("state"));
    copy(&dir.join("sessions"), &sandbox.path(SESSIONS));
    let _runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.accept();

    assert_eq!(json!(link.until("item.completed")), seen.unacknowledged);
    assert_eq!(types(&link.until("run.terminal")), "runner.reconciled turn.failed run.terminal");
    link.send(ToRunner::Command(seen.commands.last().unwrap().clone()));
    assert_eq!(link.result(), seen.last_result);
    link.commands = seen.commands;
    assert_eq!(text(&link.turn("history")), json!(["usage 10 1", SCRIPT]).to_string());
}

#[test]
fn every_stored_format_is_opened_and_continued() {
    let formats = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let formats: Vec<_> = fs::read_dir(formats).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!formats.is_empty());
    formats.iter().for_each(|format| open_and_continue(format));
}

#[test]
fn a_new_fixture_is_opened_and_continued() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = std::env::var_os("HOLDOVER_FIXTURE_DIR").map_or(scratch.path().into(), PathBuf::from);
    write(&dir);
    open_and_continue(&dir);
}

#[test]
fn a_newer_format_is_left_alone_and_its_release_named() {
    let (sandbox, journal) = (Sandbox::new(), "holdover-runner 2 9.1.0\nanything\n");
    fs::create_dir(sandbox.path("state")).unwrap();
    fs::write(sandbox.path("state/journal"), journal).unwrap();
    let mut runner = sandbox.launch(&mut Controller::new(), &[]);
    runner.assert_fails_with("needs Holdover 9.1.0 or later");
    assert_eq!(fs::read_to_string(sandbox.path("state/journal")).unwrap(), journal);
}
