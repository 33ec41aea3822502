//! Who gets to see the server's secrets and the agent's content.

use std::fs;

use url::Url;

use crate::harness::world::files;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    a_runner_and_its_agent_get_no_secret_of_the_server,
    no_content_is_readable_in_a_dump_or_a_log,
);

async fn a_runner_and_its_agent_get_no_secret_of_the_server(world: World) {
    world.configure("agents.agent.env.OPENAI_API_KEY = { from_env = 'MODEL_KEY' }");
    let url = world.database.url();
    let server = world
        .serve_with(|serve| {
            serve.env("DATABASE_URL", &url).env("CLOUD_SECRET", "not-for-agents");
            serve.env("MODEL_KEY", "meant-for-the-agent");
        })
        .await;
    let run = server.start("touch began; gate end").await;
    world.workspace.take("began").await;
    let cast = world.cast(&server, &run).await;

    let url = Url::parse(&url).unwrap();
    let secrets = [url.password().unwrap(), &world.key, &world.token, "not-for-agents"];
    for process in [cast.runner, cast.agent] {
        let (arguments, environment) = (process.arguments().join(" "), process.environment());
        let visible = format!("{arguments} {environment:?}");
        assert!(visible.contains("meant-for-the-agent"), "{visible}");
        assert!(!arguments.contains("meant-for-the-agent"), "{arguments}");
        for secret in secrets.iter().chain(&["postgres://", "HOLDOVER_", "DATABASE_URL"]) {
            assert!(!visible.contains(secret), "{secret} is in {visible}");
        }
        for descriptor in fs::read_dir(format!("/proc/{}/fd", process.pid)).unwrap().flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            let is_inherited = fs::read_dir(format!("/proc/{}/fd", server.process.pid))
                .unwrap()
                .flatten()
                .any(|theirs| fs::read_link(theirs.path()).is_ok_and(|theirs| theirs == target));
            let is_socket = target.to_string_lossy().starts_with("socket:");
            assert!(!(is_socket && is_inherited), "it shares the server's {target:?}");
        }
    }
    for file in files(&world.directory("runners")) {
        let content = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
        assert!(!secrets.iter().any(|secret| content.contains(secret)), "a secret is in {file:?}");
    }
}

async fn no_content_is_readable_in_a_dump_or_a_log(world: World) {
    world.configure(
        "agents.agent.env.OPENAI_API_KEY = 'classified-credential'
         agents.agent.instructions = 'classified-instructions'",
    );
    let server = world.serve_with(|serve| _ = serve.env("RUST_LOG", "info,holdover=trace")).await;
    let script = r#"text classified-message; tool charge {"card":"classified-input"}; echo;
        finish classified-summary; touch finished; gate end"#;
    let fields = json!({ "task": "plain-name", "metadata": { "note": "classified-metadata" } });
    let run = server.start_with(script, fields).await;
    world.workspace.take("finished").await;
    let unfinished = world.database.dump().await;
    world.workspace.touch("end");
    let run = server.succeeded(&run).await;
    assert_eq!(run["result"]["summary"], "classified-summary");
    server.reaches(&server.start("fail classified-failure").await, "failed").await;
    let finished = world.database.dump().await;

    assert!(unfinished.contains("plain-name") && finished.contains("plain-name"));
    for text in [unfinished, finished, server.log()] {
        for secret in ["classified", &world.key, &world.token] {
            // A dump shows `bytea` in hex.
            let forms = [secret.to_owned(), const_hex::encode(secret)];
            let leak = text.lines().find(|line| forms.iter().any(|form| line.contains(form)));
            assert_eq!(leak, None, "{secret} is readable");
        }
    }
}
