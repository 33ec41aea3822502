//! The operator's own commands: those of `examples/environments/unshare`, behind a witness.

use super::journey::{SECRET, journey, shell_syntax_stays_text};
use super::*;
use crate::agents::real::Real;
use crate::harness::daemons::can_confine;

/// `launch` is shell code, in which `task launch` does what the example does. Gives the file that
/// lists each command's action and Runner.
fn use_external(world: &World, directory: &str, launch: &str) -> PathBuf {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/environments/unshare");
    let calls = world.directory("seen").join("calls");
    let witness = format!(
        r#"task() {{ {example} "$@"; }}
           echo "$* $HOLDOVER_RUNNER $HOLDOVER_KEY" >>{calls}
           if [ "$1" = launch ]; then {launch}; else task "$@"; fi"#,
        example = quoted(&example),
        calls = quoted(&calls),
    );
    let (commands, program) = (script(world, "commands", &witness), world.holdover());
    let actions = ["launch", "probe", "stop", "log", "prune"];
    let actions = actions.map(|action| format!("{action} = [{commands:?}, '{action}']\n")).concat();
    let settings =
        format!("kind = 'external'\nenv.PROGRAM = {:?}\n{actions}", program.get_program());
    use_environment(world, &settings, directory);
    calls
}

/// The launches of their session that the `launch` command was run for.
fn launches(calls: &Path) -> Vec<String> {
    let calls = fs::read_to_string(calls).unwrap();
    let names = calls.lines().filter_map(|line| line.strip_prefix("launch holdover-"));
    // After a session's id, and before the server's key if that had been passed on.
    names.map(|name| name[37..].trim_end().to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs, and a pid namespace"]
async fn a_real_agent_makes_the_journey_in_a_task_that_is_launched_once() {
    let world = World::new().await;
    let Some(()) = can_confine().and_then(|()| Real::Codex.configure(&world)) else { return };
    let calls = use_external(&world, "external", "task launch");
    journey(&world, async || world.serve().await).await;
    assert_eq!(launches(&calls), ["1-1"]);
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn shell_syntax_stays_text_in_a_task() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    use_external(&world, AWKWARD, "task launch");
    shell_syntax_stays_text(&world, async || world.serve().await).await;
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn a_task_whose_server_died_in_mid_launch_is_probed_and_never_launched_again() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    let late =
        format!("request=$(cat); {}; printf %s \"$request\" | task launch", pause(&world, "asked"));
    let calls = use_external(&world, "external", &late);
    // Long enough for the launch to be let through, however slow the machine.
    world.configure("start_timeout = '5m'");
    let first = world.serve().await;
    let run = first.start("touch began; gate end").await;
    world.workspace.take("asked").await;
    first.kill().await;

    let second = world.serve().await;
    until("a probe", async || fs::read_to_string(&calls).unwrap().contains("probe ")).await;
    world.workspace.touch("asked-over");
    world.with_one_runner(finish_once(&world, &second, &run)).await;
    assert_eq!(launches(&calls), ["1-1"]);
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn a_task_that_comes_after_its_replacement_starts_nothing() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    let request = world.directory("seen").join("request");
    let lose_the_first = format!(
        "if [ -e {0} ]; then task launch; else cat >{0}; echo timed out >&2; exit 1; fi",
        quoted(&request)
    );
    let calls = use_external(&world, "external", &lose_the_first);
    let server = world.serve().await;
    finish_once(&world, &server, &server.start("touch began; gate end").await).await;
    assert_eq!(launches(&calls), ["1-1", "1-2"]);

    let mut late = tokio::process::Command::from(world.holdover());
    late.arg("task").env("HOLDOVER_LAUNCH", fs::read_to_string(request).unwrap());
    let late = tokio::time::timeout(PATIENCE, late.output()).await.unwrap().unwrap();
    assert_eq!((late.status.code(), world.runners()), (Some(1), vec![]));
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn what_a_failing_launch_prints_goes_only_to_the_log_and_without_its_secrets() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    let fail = r#"grep -o '"GIVEN":[^}]*' >&2; echo no such image >&2; exit 125"#;
    let calls = use_external(&world, "external", fail);
    // One value is far longer than the text that is logged, and the other is a part of it.
    let long = "long ".repeat(2000);
    world.configure(&format!(
        "[agents.agent.env]\nA_PART = '{SECRET}'\nGIVEN = '{SECRET} \"quoted\" {long}'"
    ));
    let server = world.serve().await;
    let failed = server.reaches(&server.start("say 1").await, "failed").await;
    let message = failed["error"]["message"].as_str().unwrap();
    assert!(message.ends_with("exited with 125. The server's log has its stderr."), "{message}");
    let log = server.log();
    assert!(log.contains(r#""GIVEN":[redacted] no such image"#), "{log}");
    assert_eq!(launches(&calls), ["1-1", "1-2", "1-3", "1-4", "1-5"]);
}

#[tokio::test]
async fn an_ended_session_is_pruned_from_its_environment_once() {
    let world = World::new().await;
    let calls = use_external(&world, "external", "false");
    let server = world.serve().await;
    closed(&world, &server.start("say 1").await).await;
    for (dry_run, directories) in [(true, 1), (false, 1), (false, 0)] {
        let options = json!({ "older_than": "0s", "reset_idle": true, "dry_run": dry_run });
        let pruned = server.post("/v1/admin/prune", options).await.expect(200);
        assert_eq!(pruned["directories"], directories);
    }
    assert_eq!(fs::read_to_string(calls).unwrap().matches("prune ").count(), 1);
}
