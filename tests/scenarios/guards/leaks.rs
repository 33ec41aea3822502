//! Every kind of secret and content, against every place where it must not show. `secrecy` does a
//! part of this under both Runners.

use std::ffi::OsStr;
use std::fs;

use holdover_protocol::TICKET_VARIABLE;
use url::Url;

use super::*;
use crate::agents::fake::with_the_fake;
use crate::harness::web::Web;
use crate::harness::world::{files, new_key};

with_the_fake!(nothing_secret_shows_through_a_whole_run_and_a_takeover);

/// Is in each piece of content.
const CONTENT: &str = "classified";
/// Is in each value that is meant for the agent.
const FOR_THE_AGENT: &str = "entrusted";

async fn nothing_secret_shows_through_a_whole_run_and_a_takeover(world: World) {
    let hook = Web::serve(|_| {});
    let (signing, metrics_token) = (new_key(), new_key());
    world.configure(&format!(
        "metrics_token = '{metrics_token}'
         tools.charge.secret = 'whsec_{signing}'
         webhooks.app = {{ url = '{}/?key={CONTENT}', secret = 'whsec_{signing}' }}
         agents.agent.instructions = '{CONTENT}-instructions'
         agents.agent.env = {{ OWN = '{FOR_THE_AGENT}-literal', THEIRS.from_secret = 'key' }}",
        hook.url
    ));
    // Its log then has all that it is ever sent, which is more than any one dump has.
    let postgres = world.database.session().await;
    postgres.batch_execute("ALTER SYSTEM SET log_statement = 'all'").await.unwrap();
    postgres.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    let first = world.serve_with(|serve| _ = serve.env("RUST_LOG", "trace")).await;

    let secret = first.request(Method::PUT, "/v1/admin/companies/acme/secrets/key");
    let value = json!({ "value": format!("{FOR_THE_AGENT}-by-acme") });
    Reply::of(secret.json(&value)).await.expect(204);
    let (_, token) = first.issue_token("acme", "write").await;
    let script = r#"leak THEIRS; think classified; text classified; ask classified;
        tool charge {"card":"classified"}; touch called; gate end"#;
    let fields = json!({ "task": "plain-name", "metadata": CONTENT, "criteria": [CONTENT] });
    let run = first.with_token(&token).start_with(script, fields).await;
    let (decision, view) =
        (decision_id(&first, &run).await, first.view_token(&run, json!({})).await);
    let mut metrics = text(&first.with_token(&metrics_token).get("/metrics").await.expect(200));

    first.kill().await;
    let in_json = [("RUST_LOG", "trace"), ("HOLDOVER_LOG_FORMAT", "json")];
    let second = world.serve_with(|serve| _ = serve.envs(in_json)).await;
    let acme = second.with_token(&token);
    acme.steer(&run, CONTENT).await;
    acme.post(&format!("/v1/runs/{run}/steer"), json!({ CONTENT: CONTENT })).await.expect(400);
    let answer = json!({ "approve": true, "reason": CONTENT });
    acme.post(&format!("/v1/decisions/{decision}"), answer).await.expect(200);
    world.workspace.take("called").await;

    let cast = world.cast(&second, &run).await;
    let ticket = cast.runner.environment()[OsStr::new(TICKET_VARIABLE)].clone();
    let arguments = world.processes().into_iter().chain([second.process]);
    let command_lines = Vec::from_iter(arguments.flat_map(|it| it.arguments())).join(" ");
    let agents_variables = format!("{:?}", cast.agent.environment());
    let unfinished = world.database.dump().await;
    world.workspace.touch("end");
    // It was not told to report on its criteria.
    second.with_token(&view).reaches(&run, "failed").await;
    until("a delivery to fail", async || {
        let owed = second.list("/v1/admin/deliveries", "deliveries").await;
        owed.iter().any(|delivery| delivery["last_error"].is_string())
    })
    .await;
    metrics += &text(&second.get("/metrics").await.expect(200));
    let runner_log = second.get(&format!("/v1/runs/{run}/runner-log")).await.expect(200);
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let runners_disk = String::from_iter(files(&world.directory("runners")).into_iter().map(read));
    let postgres_log = read(world.directory("postgres").join("postgres.log"));

    let url = Url::parse(&world.database.url()).unwrap();
    let (password, ticket) = (url.password().unwrap(), ticket.to_str().unwrap());
    let credentials =
        [&world.key, &world.token, password, &token, &view, &metrics_token, &signing, ticket];
    let all: &[&str] = &[CONTENT, FOR_THE_AGENT];
    // Each with something that it must have, or it would prove nothing.
    for (place, text, has, lacks) in [
        ("a dump in mid-turn", unfinished, "plain-name", all),
        ("a dump at the end", world.database.dump().await, "plain-name", all),
        ("Postgres's log", postgres_log, "plain-name", all),
        ("the logs", first.log() + &second.log(), "took the run over", all),
        ("the metrics", metrics, "holdover_", &[CONTENT, FOR_THE_AGENT, "acme", "plain-name"]),
        ("the command lines", command_lines, "--runner-id", all),
        ("the Runner's log", text(&runner_log["text"]), "key=[redacted]", all),
        ("the Runners' disk", runners_disk, "key=[redacted]", &[FOR_THE_AGENT]),
        ("the agent's variables", agents_variables, "entrusted-by-acme", &[CONTENT]),
    ] {
        assert!(text.contains(has), "no {has} in {place}");
        for secret in credentials.iter().chain(lacks) {
            // Postgres writes `bytea` in hex.
            for form in [secret.to_string(), const_hex::encode(secret)] {
                let line = text.lines().find(|line| line.contains(&form));
                assert_eq!(line, None, "{secret} is in {place}");
            }
        }
    }
}
