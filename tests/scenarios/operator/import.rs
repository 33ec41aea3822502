//! A turn begins under Paperclip's own JavaScript controller, and ends under Holdover.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use holdover_protocol::catalog::{Catalog, Operation};
use reqwest::Method;
use uuid::Uuid;

use super::close_run;
use crate::cli::Shell;
use crate::cli::job::{Job, assert_contains};
use crate::harness::api::Reply;
use crate::harness::process::Process;
use crate::harness::*;

/// What is left of the controller once it has been killed.
struct Remains {
    file: PathBuf,
    runner: Process,
    /// The tools that it called.
    calls: String,
}

/// Begins a turn as Paperclip's server does, but for what `adjust` changes in the settings. Kills
/// the controller once its file has `awaited`.
async fn killed_controller(
    world: &World,
    script: &str,
    awaited: &[&str],
    adjust: impl FnOnce(&mut Value),
) -> Remains {
    let installed = |name| peers::installed(name).unwrap();
    let (directory, address, run) = (world.directory("paperclip"), world.address(), Uuid::new_v4());
    let tools = ["charge", "upsert", "lookup", "list_issues", "paperclip_finish"];
    let tools = tools.map(|name| Operation::new(name, "Theirs.", json!({ "type": "object" })));
    let codex = installed("codex");
    let mut settings = json!({
        "package": installed("paperclip-package")[0],
        "directory": directory,
        "listen": { "host": address.ip(), "port": address.port() },
        "connectUrl": format!("ws://{}/api/runner/v1/connect/{run}", world.balancer.address),
        "identity": {
            "runnerInstanceId": Uuid::new_v4(), "environmentLeaseId": "envlease-1", "runId": run,
            "normalizedSessionId": "session-1", "turnId": "turn-1", "itemId": "item-7",
        },
        "runner": installed("paperclip-runner"),
        "detached": true,
        "environment": {
            "HOME": directory, "CODEX_HOME": world.directory("codex"), "TMPDIR": world.directory("tmp"),
        },
        "prepare": {
            "provider": {
                "kind": "codex", "provider": "codex", "driver": "codex_app_server",
                "providerVersion": "codex-app-server-v1", "command": codex[0], "args": codex[1..],
                "cwd": world.workspace.0,
            },
            "completionContract": { "revision": "41", "criterionIds": ["theirs"] },
            "authorizedTools": Catalog::new(tools.into()),
        },
        "prompt": script,
    });
    adjust(&mut settings);
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/paperclip/controller.mjs"));
    world.balancer.add(address);
    let controller = Job::start(node.arg(settings.to_string()));

    let file = directory.join("controller/control-plane-state.json");
    let has = |text: &&str| fs::read_to_string(&file).is_ok_and(|file| file.contains(text));
    let is_over = async || awaited.iter().all(has) || !controller.process.is_alive();
    until("the turn to get that far", is_over).await;
    let calls = || fs::read_to_string(directory.join("calls")).unwrap_or_default();
    if script.contains("hang") {
        until("the call to take effect", async || !calls().is_empty()).await;
    }
    controller.process.signal(SIGKILL);
    let killed = controller.finished().await;
    assert_eq!(killed.code, None, "{}", killed.stderr);
    world.balancer.remove(address);
    let [runner] = world.runners()[..] else { panic!("not one Runner") };
    Remains { file, runner, calls: calls() }
}

impl Remains {
    fn state(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.file).unwrap()).unwrap()
    }
}

async fn import(api: &Api, query: &str, state: &Value) -> Reply {
    let path = format!("/v1/admin/imports?agent={AGENT}{query}");
    Reply::of(api.request(Method::POST, &path).json(state)).await
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_live_turn_is_finished_by_the_same_runner() {
    let Some(world) = World::with_paperclip().await else { return };
    let script = "usage 10 1; tool lookup; say 40 gate rest after 20; usage 20 2; \
                  tool charge {\"cents\":5}; gate end; finish Moved";
    let remains = killed_controller(&world, script, &["w19 "], |_| {}).await;
    let bytes = fs::read(&remains.file).unwrap();
    let (first, shell) = (world.serve().await, Shell(&world));
    world.workspace.touch("rest");

    let command = ["import", remains.file.to_str().unwrap(), "--agent", AGENT, "--task", "moved"];
    let imported = shell.run(&command).await.expect(0);
    assert_eq!(imported.stderr, "Imported.\nTools that the agent lacks here: list_issues.\n");
    let run = Run(json!({ "id": imported.stdout.trim() }));
    let cast = world.cast(&first, &run).await;
    assert_eq!(cast.runner, remains.runner);
    first.run_when(&run, "to call its tool", |run| run["tool_calls"] == 2).await;
    first.end(SIGTERM).await;
    let second = world.serve().await;
    second.owns(&run).await;
    let repeat = shell.run(&command).await.expect(0);
    assert_eq!(repeat.stdout, imported.stdout);
    assert_contains(&repeat.stderr, &["Nothing was changed"]);
    assert_eq!(
        (world.cast(&second, &run).await, world.runners()),
        (cast.clone(), vec![cast.runner])
    );
    world.workspace.touch("end");

    let run = second.succeeded(&run).await;
    assert_eq!([&run["result"]["disposition"], &run["result"]["summary"]], ["done", "Moved"]);
    assert_eq!([&run["usage"]["input_tokens"], &run["usage"]["output_tokens"]], [30, 3]);
    let transcript = second.get(&format!("/v1/runs/{run}/transcript")).await.expect(200);
    let texts = transcript["messages"].as_array().unwrap().iter().map(|it| it["text"].clone());
    let (theirs, ours) = (r#"{"by":"paperclip"}"#, r#"{"did":{"cents":5}}"#);
    assert_eq!(Vec::from_iter(texts), [script, theirs, &words(40), ours, r#"{"accepted":true}"#]);
    assert!(transcript["gaps"].is_null());
    assert_eq!((remains.calls.as_str(), world.tools.calls().len()), ("lookup\n", 1));
    world.expect_one_turn(&second, &run).await;
    cast.runner.exited().await;
    cast.agent.exited().await;
    assert_eq!(fs::read(&remains.file).unwrap(), bytes);
    assert_eq!(second.list("/v1/runs", "runs").await.len(), 1);

    close_run(&world, &second, "moved", "say 1").await;
    assert_contains(&world.model.turns().pop().unwrap().prompt, &["agent: w0 w1 "]);
}

/// The tool is idempotent, but under a key that Holdover never had.
#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn an_open_call_is_not_repeated_and_an_unverified_runner_is_not_dead() {
    let Some(world) = World::with_paperclip().await else { return };
    world.configure("agents.toolless.scripted = true");
    let on_its_own = |settings: &mut Value| {
        let url = format!("ws://{}/durableRecovery/connect", world.balancer.address);
        (settings["connectUrl"], settings["detached"]) = (url.into(), false.into());
        settings["identity"]["runId"] = "run-1".into();
        settings["prepare"].as_object_mut().unwrap().remove("completionContract");
    };
    let script = r#"tool upsert {"hang":true}; echo"#;
    let remains = killed_controller(&world, script, &["semantic_tool.input"], on_its_own).await;
    let server = world.serve().await;
    let refused = server.post("/v1/admin/imports?agent=toolless", remains.state()).await;
    assert_contains(&refused.expect_problem(422, "not_importable"), &["\"upsert\" is open"]);

    let imported = import(&server, "", &remains.state()).await.expect(201);
    assert_eq!(imported["findings"]["uncertain_calls"], 1);
    assert_eq!(imported["findings"]["runner_verified"], false);
    let run = server.reaches(&Run(imported["run"].clone()), "held").await;
    assert_eq!(run["hold"]["code"], "tool_outcome_unknown");
    assert!(run["runner"]["pid"].is_null() && remains.runner.is_alive());

    let verdict = json!({ "action": "happened", "result": { "row": 7 } });
    server.post(&format!("/v1/runs/{run}/resolve"), verdict).await.expect(202);
    until("the hold to clear", async || server.show(&run).await["status"] != "held").await;
    let run = server.succeeded(&run).await;
    assert_eq!(server.said(&run).await, [r#"{"row":7}"#]);
    assert_eq!(run["result"]["disposition"], "unreported");
    assert_eq!((remains.calls.as_str(), world.tools.calls().len()), ("upsert\n", 0));
    remains.runner.exited().await;
    world.database.closed(&run).await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn what_the_file_lacks_is_marked_absent_and_a_bad_file_changes_nothing() {
    let Some(world) = World::with_paperclip().await else { return };
    let script = "finish Early; say 30 gate rest after 20";
    let remains = killed_controller(&world, script, &["w19 "], |_| {}).await;
    let server = world.serve().await;
    let mut state = remains.state();
    let lease = format!("/leases/{}", state["leases"].as_object().unwrap().keys().next().unwrap());

    for (pointer, value, problem) in [
        ("/schema", json!("paperclip.runner.durable.control-plane-state.v2"), "Its schema is not"),
        ("/commands", json!("secret"), "see line 1"),
        ("/commands/1/controllerSeq", json!(5), "not numbered in a row"),
        ("/commands/2/type", json!("session.snapshot"), "no turn that began"),
        ("/committedEvents/3/envelope/runId", json!("other"), "of another run"),
        ("/ackedSourceSeq", json!(2), "beyond its cursor"),
        (&format!("{lease}/identity/turnId"), json!("other"), "for another run"),
        (&format!("{lease}/revokedAt"), json!("2027-01-01T00:00:00Z"), "revoked"),
        (&format!("{lease}/expiresAtUnixMs"), json!(1000), "expired at 1970"),
    ] {
        let mut state = state.clone();
        *state.pointer_mut(pointer).unwrap() = value;
        let detail = import(&server, "", &state).await.expect_problem(422, "not_importable");
        assert!(detail.contains(problem) && !detail.contains("secret"), "{detail}");
    }
    server.pause_agent(AGENT).await;
    server.start_with("say 1", json!({ "task": "taken" })).await;
    let taken = import(&server, "&task=taken", &state).await.expect_problem(422, "not_importable");
    assert_contains(&taken, &["That task exists"]);
    assert_eq!(server.list("/v1/runs", "runs").await.len(), 1);

    // As if the kill had come before this result. The Runner exits if a resend differs at all.
    let answer = state["commands"].as_array_mut().unwrap().last_mut().unwrap();
    (answer["status"], answer["result"]) = ("pending".into(), Value::Null);
    // The controller does this itself after 4,096 events, which would take it minutes.
    let events = state["committedEvents"].as_array_mut().unwrap();
    let lost = events.iter().position(|event| event.to_string().contains("w10 ")).unwrap();
    events.drain(..lost);
    let (one, other) = tokio::join!(import(&server, "", &state), import(&server, "", &state));
    let (new, repeat) = if one.status == 201 { (one, other) } else { (other, one) };
    let (new, repeat) = (new.expect(201), repeat.expect(200));
    assert_eq!(new["run"]["id"], repeat["run"]["id"]);
    assert_eq!(new["findings"]["missing_events"], lost);
    world.workspace.touch("rest");

    let run = server.succeeded(&Run(new["run"].clone())).await;
    assert_eq!(run["result"]["summary"], "Early");
    assert_eq!(server.said(&run).await, [&words(30)[words(10).len()..]]);
    let log = server.follow(&run).ended().await;
    assert_eq!([&log.named("gap")[0]["first"], &log.named("gap")[0]["last"]], [1, lost]);
    let printed = Shell(&world).run(&["transcript", &run.to_string()]).await.ok();
    assert_contains(&printed, &["[text is absent here]\n\nagent:\n  w10 "]);
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_turn_that_had_ended_is_recorded_and_its_runner_retired() {
    let Some(world) = World::with_paperclip().await else { return };
    let script = "say 3; usage 9 2; finish Long ago";
    let remains = killed_controller(&world, script, &["run.terminal"], |_| {}).await;
    let server = world.serve().await;

    let run =
        Run(import(&server, "&company=acme", &remains.state()).await.expect(201)["run"].take());
    assert_eq!([&run["status"], &run["result"]["summary"]], ["succeeded", "Long ago"]);
    assert_eq!(server.said(&run).await, [words(3)]);
    remains.runner.exited().await;
    world.database.closed(&run).await;
    assert_eq!(server.get("/v1/admin/companies/acme").await.expect(200)["spent"]["tokens"], 11);
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_stop_that_was_stored_and_never_sent_holds() {
    let Some(world) = World::with_paperclip().await else { return };
    let script = "usage 9 2; tool lookup; say 5 gate never after 2";
    let remains = killed_controller(&world, script, &["w1 ", "usage.reported"], |_| {}).await;
    let server = world.serve().await;
    let mut state = remains.state();
    let commands = state["commands"].as_array_mut().unwrap();
    // Then the session's total does not begin at zero, and the turn's share has to be worked out.
    commands[1]["result"]["result"]["status"] = "resumed".into();
    commands.push(json!({
        "schema": "paperclip.prp.command.v1", "commandId": "stop", "type": "turn.interrupt",
        "controllerSeq": commands.len() + 1, "issuedAt": "2027-01-01T00:00:00.000Z", "payload": {},
        "status": "pending", "result": null,
    }));

    let run = Run(import(&server, "", &state).await.expect(201)["run"].take());
    let run = server.reaches(&run, "stopped").await;
    assert_eq!(
        [&run["stop"]["by"], &run["usage"]["input_tokens"]],
        [&json!("paperclip"), &json!(9)]
    );
    remains.runner.exited().await;
}
