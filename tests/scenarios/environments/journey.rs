//! What every environment has to do. The caller has made it the environment of the world's agent.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::iter::successors;
use std::path::{Path, PathBuf};

use super::{AWKWARD, closed};
use crate::harness::process::Process;
use crate::harness::world::files;
use crate::harness::*;

/// A tool call, a SIGKILL in mid-turn, and a follow-up on a third server, all on one Runner. Then
/// its session is retired.
pub async fn journey(world: &World, serve: impl AsyncFn() -> Server) {
    world.configure("agents.agent.lifecycle = 'warm'");
    world.with_one_runner(Box::pin(travel(world, serve))).await;
}

async fn travel(world: &World, serve: impl AsyncFn() -> Server) {
    let (workspace, task) = (&world.workspace, json!({ "task": "journey" }));
    let first = serve().await;
    let script =
        r#"tool charge {"cents":5}; touch charged; gate killed; say 3; touch said; gate end"#;
    let run = first.start_with(script, task.clone()).await;
    first.run_when(&run, "to be under way", |_| workspace.has("charged")).await;
    workspace.take("charged").await;
    let [runner] = world.runners()[..] else { panic!("{:?}", world.runners()) };
    let state_dir = PathBuf::from(runner.flag("--state-dir").unwrap());
    assert!(state_dir.exists());

    first.kill().await;
    workspace.touch("killed");
    workspace.take("said").await;
    let second = serve().await;
    second.owns(&run).await;
    workspace.touch("end");
    let run = second.succeeded(&run).await;
    assert_eq!(second.said(&run).await, [words(3)]);

    second.kill().await;
    let third = serve().await;
    let follow_up = third.start_with("say 2", task.clone()).await;
    let follow_up = third.succeeded(&follow_up).await;
    assert_eq!(third.said(&follow_up).await, [words(2)]);
    assert_eq!(follow_up["session"], run["session"]);
    for fact in ["launch", "agent_pid", "provider_session"] {
        assert!(!run["runner"][fact].is_null());
        assert_eq!(follow_up["runner"][fact], run["runner"][fact], "{fact}");
    }
    assert_eq!(world.runners(), [runner]);
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 5 })]);
    assert!(!workspace.has("charged"), "the agent began its script twice");
    world.expect_one_turn(&third, &run).await;

    let is_its =
        |process: &Process| successors(Some(*process), |it| it.parent()).any(|it| it == runner);
    let family: Vec<_> = world.processes().into_iter().filter(is_its).collect();
    let stderr = File::options().append(true).open(format!("/proc/{}/fd/2", runner.pid));
    writeln!(stderr.unwrap(), "a line on its stderr").unwrap();
    let log = third.get(&format!("/v1/runs/{follow_up}/runner-log")).await.expect(200);
    assert!(log["text"].as_str().unwrap().contains("a line on its stderr"), "{log}");
    third.post("/v1/tasks/reset", task).await.expect(204);
    closed(world, &follow_up).await;
    assert!(!family.iter().any(|process| process.is_alive()), "{family:?}");
    assert!(!state_dir.parent().unwrap().exists());
    assert!(workspace.has("end"));
}

/// The value of a variable that [`shell_syntax_stays_text`] gives its agent begins with this.
pub const SECRET: &str = "not-for-a-command-line";

/// Prompts, paths, names and values full of shell syntax arrive as they are. For the scripted agent.
pub async fn shell_syntax_stays_text(world: &World, serve: impl AsyncFn() -> Server) {
    let canary = world.directory("canary").join("escaped");
    let code = format!("$(touch {0}) `touch {0}`'; touch {0}; \"; touch {0}", canary.display());
    let (root, value) = (world.directory("work").join(AWKWARD), format!("{SECRET}\n{code}"));
    let template = root.join("{company}/{task}");
    world.configure(&format!(
        "[agents.agent]\nlifecycle = 'warm'\nworkspace = {template:?}\nenv.GIVEN = {value:?}"
    ));
    let server = serve().await;

    let names = json!({ "company": "..", "task": format!("../../$(touch {})", canary.display()) });
    let run = server.start_with(&format!("touch here; text {}", json!(code)), names).await;
    server.succeeded(&run).await;
    assert_eq!(server.said(&run).await, [code]);
    let [here] = &files(&world.directory("work"))[..] else { panic!("the agent made one file") };
    assert_eq!(here.ancestors().nth(3), Some(Path::new(&root)), "{here:?}");
    assert!(!canary.exists());

    let [runner] = world.runners()[..] else { panic!("{:?}", world.runners()) };
    assert_eq!(runner.environment()[OsStr::new("GIVEN")], OsStr::new(&value));
    for process in world.processes() {
        assert!(!process.arguments().concat().contains(SECRET), "{:?}", process.arguments());
    }
}
