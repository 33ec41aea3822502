//! A company's secrets reach its own agents, and nothing else.

use std::ffi::OsStr;
use std::fs::{self, File};

use crate::cli::Shell;
use crate::cli::job::{Job, assert_contains};
use crate::harness::api::Reply;
use crate::harness::world::{Cast, new_key};
use crate::harness::*;

async fn set(world: &World, company: &str, value: &str) {
    let input = world.directory("input").join("secret");
    fs::write(&input, value).unwrap();
    let mut command = Shell(world).command(&["secret", "set", company, "model/key"]);
    let job = Job::start_with(&mut command, |it| _ = it.stdin(File::open(input).unwrap()));
    job.finished().await.ok();
}

/// Plays a turn of the company's task, and gives it with who served it and the value that they had.
async fn turn(world: &World, api: &Api, company: &str) -> (Run, Cast, String) {
    let run = api.start_with("say 1; finish", json!({ "company": company, "task": "t" })).await;
    api.succeeded(&run).await;
    let cast = world.cast(api, &run).await;
    let value = cast.runner.environment()[OsStr::new("MODEL_KEY")].to_str().unwrap().to_owned();
    (run, cast, value)
}

async fn world() -> World {
    let world = World::new().await;
    world.configure(
        "agents.agent = { lifecycle = 'warm', env.MODEL_KEY.from_secret = 'model/key' }",
    );
    world
}

#[tokio::test]
async fn a_changed_secret_restarts_a_warm_process_on_the_same_conversation() {
    let world = world().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    set(&world, "acme", "\u{feff}first $(value)\r\n").await;
    set(&world, "other", "theirs").await;

    let (first, cast, value) = turn(&world, &server, "acme").await;
    assert_eq!(value, "first $(value)");
    assert_eq!(turn(&world, &server, "other").await.2, "theirs");
    assert_eq!(turn(&world, &server, "acme").await.1, cast);

    set(&world, "acme", "second").await;
    let (later, new_cast, value) = turn(&world, &server, "acme").await;
    assert_eq!((&value[..], &later["session"]), ("second", &first["session"]));
    assert_eq!(new_cast.provider_session, cast.provider_session);
    assert!(!cast.runner.is_alive());

    let listed = shell.run(&["secret", "list", "acme", "--json"]).await.ok();
    assert!(listed.contains("model/key") && !listed.contains("second"), "{listed}");
    shell.run(&["secret", "delete", "acme", "model/key"]).await.ok();
    let refused = shell.run(&["run", AGENT, "say 1", "--company", "acme"]).await.expect(1);
    assert_contains(&refused.stderr, &["model/key", "secret_missing", "holdover secret set"]);
}

#[tokio::test]
async fn secrets_are_sealed_to_their_company_and_outlive_their_key() {
    let (world, new) = (world().await, new_key());
    let with_keys =
        async |keys: &str| world.serve_with(|it| _ = it.env("HOLDOVER_KEY", keys)).await;
    let (first, shell) = (with_keys(&format!("{},{new}", world.key)).await, Shell(&world));
    set(&world, "acme", "plain words").await;
    shell.run(&["keys", "switch"]).await.ok();
    assert_contains(&shell.run(&["keys", "rewrap"]).await.ok(), &["can leave"]);
    first.end(SIGTERM).await;

    let second = with_keys(&new).await;
    assert_eq!(turn(&world, &second, "acme").await.2, "plain words");

    let copy = "INSERT INTO secrets SELECT 'thief', name, key_id, sealed FROM secrets
                WHERE position('plain words'::bytea IN sealed) = 0";
    assert_eq!(world.database.session().await.execute(copy, &[]).await.unwrap(), 1);
    let stolen = Reply::of(second.admission("say 1", json!({ "company": "thief" }))).await;
    assert_contains(&stolen.expect_problem(500, "unreadable"), &["secret model/key"]);
}
