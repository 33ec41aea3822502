//! `export` and `replay`.

use std::fs;

use super::Shell;
use super::job::{Finished, assert_contains};
use crate::harness::*;

/// With no server's address or token.
async fn replay(world: &World, content: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let file = world.directory("exports").join("run.jsonl");
    fs::write(&file, content).unwrap();
    super::Job::start(world.holdover().arg("replay").arg(file).args(flags)).finished().await
}

#[tokio::test]
async fn an_export_is_replayed_however_it_was_saved_and_damage_is_found() {
    let world = World::new().await;
    let (first, shell) = (world.serve().await, Shell(&world));
    let script = "text \"Привет 語 \\u001b[2J\"; tool charge; usage 12 34; touch midway; gate end; \
                  say 2; finish Paid";
    let (run, id) = shell.detach(script, &[]).await;
    world.workspace.take("midway").await;
    let so_far = shell.run(&["export", &id]).await.ok();
    assert_contains(&replay(&world, so_far, &[]).await.ok(), &[&id, "running"]);
    first.kill().await;
    let second = world.serve().await;
    world.workspace.touch("end");
    second.succeeded(&run).await;
    let (export, logs) = (shell.run(&["export", &id]).await.ok(), shell.run(&["logs", &id]).await);
    second.kill().await;

    let clean = replay(&world, &export, &["--json"]).await.json();
    let summary = &clean["summary"];
    assert_eq!(summary["run"]["result"]["summary"], "Paid");
    let counts = ["messages", "tool_calls", "takeovers"].map(|key| summary[key].clone());
    assert_eq!(counts, [2, 1, 1]);
    assert_contains(
        &replay(&world, &export, &[]).await.ok(),
        &["succeeded (done): Paid", "12 tokens"],
    );
    let played = replay(&world, &export, &["--logs"]).await;
    assert_eq!((played.stdout, played.stderr), (logs.stdout, logs.stderr));

    let lines: Vec<_> = export.lines().collect();
    let windows = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    let pretty = |line: &&str| format!("{:#}", line.parse::<Value>().unwrap());
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        lines.iter().map(pretty).collect::<String>().into_bytes(),
    ] {
        assert_eq!(replay(&world, saved, &["--json"]).await.json(), clean);
    }

    let at = |text: &str| lines.iter().position(|line| line.contains(text)).unwrap();
    let (call, last) = (at(r#""event":"tool_call""#), lines.len() - 1);
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat().join("\n");
    for (damaged, line, problem) in [
        (without(call), call, "missing"),
        (export.replace("w1 ", "w1 and more"), at("w1 "), "altered"),
        (export.replacen(r#""input_tokens":12"#, r#""input_tokens":1"#, 1), last, "receipts"),
        (without(last), last - 1, "cut short"),
        (export[..export.len() - 9].into(), last, "cut short"),
        (export.repeat(2), last + 1, "one run"),
        ("Hello\n".into(), 0, "not an event"),
        (format!("[{}]", lines.join(",")), 0, "a JSON array"),
        (String::new(), 0, "no events"),
    ] {
        let place = format!("run.jsonl, line {}:", line + 1);
        replay(&world, damaged, &[]).await.fails_as(5, &[&place, problem]);
    }
}
