//! What a page on another origin can do with a view token, and waiting for a result.

use actix_web::web::post;
use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::web::Web;
use crate::harness::{PATIENCE, SIGTERM, Value, World, json, words};

/// The data of the event that ends a stream, which must be a problem.
async fn dismissal(stream: reqwest::Response) -> Value {
    let text = tokio::time::timeout(PATIENCE, stream.text()).await.expect("it stays open").unwrap();
    serde_json::from_str(text.rsplit_once("event: problem\ndata: ").expect(&text).1).unwrap()
}

#[tokio::test]
async fn a_view_token_reads_one_run_on_any_server_until_it_expires_or_its_maker_is_revoked() {
    let world = World::new().await;
    world.configure("allowed_origins = ['https://app.example']");
    let (first, second) = tokio::join!(world.serve(), world.serve());
    let acme = json!({ "company": "acme" });
    let run = first.start_with("say 3; gate never", acme.clone()).await;
    let other = first.start_with("finish", acme).await;
    let (show, events) = (format!("/v1/runs/{run}"), format!("/v1/runs/{run}/events"));
    let make = format!("{show}/view-tokens");

    let (token_id, token) = first.issue_token("acme", "write").await;
    let pass = first.with_token(&token).view_token(&run, json!({})).await;
    let page = second.with_token(&pass);
    page.follow(&run).reads("w2").await;
    page.get(&format!("/v1/runs/{other}")).await.expect_problem(404, "not_found");
    let mut altered = pass;
    let last = altered.pop();
    altered.push(if last == Some('0') { '1' } else { '0' });
    second.with_token(&altered).get(&show).await.expect_problem(401, "unauthorized");
    let stranger = first.as_company("globex", "write").await;
    stranger.post(&make, json!({})).await.expect_problem(404, "not_found");
    first.post(&make, json!({ "seconds": 3601 })).await.expect_problem(400, "invalid_request");

    let stream = page.request(Method::GET, &events).send().await.unwrap();
    first.revoke_token(&token_id).await;
    assert_eq!(dismissal(stream).await["code"], "unauthorized");
    page.get(&show).await.expect_problem(401, "unauthorized");

    let (brief, stream) = crate::harness::eventually("a stream within a second", async || {
        let brief = first.with_token(&first.view_token(&run, json!({ "seconds": 1 })).await);
        let stream = brief.request(Method::GET, &events).send().await.unwrap();
        (stream.status() == 200).then_some((brief, stream))
    })
    .await;
    assert_eq!(dismissal(stream).await["code"], "token_expired");

    // A page must be able to read an error too, or it could not tell expiry from an outage.
    let from = async |origin: &str, method| {
        let request = brief.request(method, &events).header("origin", origin);
        let request = request.header("access-control-request-method", "GET");
        Reply::of(request.header("access-control-request-headers", "authorization")).await
    };
    for (method, status) in [(Method::OPTIONS, 200), (Method::GET, 401)] {
        let reply = from("https://app.example", method.clone()).await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.headers["access-control-allow-origin"], "https://app.example");
        assert!(!reply.headers.contains_key("access-control-allow-credentials"));
        let reply = from("https://app.example.net", method).await;
        assert!(!reply.headers.contains_key("access-control-allow-origin"));
    }
}

/// Checks go one at a time, so one that waited for its viewer to read would hold up all the others.
#[tokio::test]
async fn no_token_check_waits_for_a_viewer_that_has_stalled() {
    let result = async || json!("x".repeat(1 << 20)).to_string();
    let tool = Web::serve(move |routes| _ = routes.route("/", post().to(result)));
    let world = World::new().await;
    world.configure(&format!("tools.lookup.url = '{}'", tool.url));
    let server = world.serve().await;
    let open = async |script: &str| {
        let run = server.start_with(script, json!({ "company": "acme" })).await;
        let (id, token) = server.issue_token("acme", "read").await;
        let request =
            server.with_token(&token).request(Method::GET, &format!("/v1/runs/{run}/events"));
        (id, request.send().await.unwrap().error_for_status().unwrap())
    };
    // More than the kernel buffers for a viewer.
    let _stalled = open(&("tool lookup;".repeat(8) + "touch logged; gate never")).await;
    let (token_id, reading) = open("gate never").await;
    world.workspace.take("logged").await;
    world.database.settled().await;

    server.revoke_token(&token_id).await;

    assert_eq!(dismissal(reading).await["code"], "unauthorized");
    let both = "SELECT FROM pg_stat_statements WHERE query ^@ 'SELECT FROM tokens' AND calls >= 2";
    crate::harness::until("both tokens to be checked", async || world.database.exists(both).await)
        .await;
}

#[tokio::test]
async fn a_last_event_id_wins_over_after_unless_it_is_empty() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.succeeded(&server.start("say 3").await).await;
    let has_prompt = async |last_event: &str| {
        let request = server.request(Method::GET, &format!("/v1/runs/{run}/events?after=1.0"));
        let stream = request.header("last-event-id", last_event).send().await.unwrap();
        let events = stream.text().await.unwrap();
        assert!(events.contains("event: end\n"), "{events}");
        events.contains("event: prompt\n")
    };
    assert!(has_prompt("0.0").await);
    assert!(!has_prompt("").await);
}

#[tokio::test]
async fn a_transcript_of_several_pages_is_whole() {
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("say 3; gate go; say 2").await;
    server.follow(&run).reads("w2").await;
    // Each is more than a page of the log.
    let steers = ["a", "b"].map(|letter| letter.repeat(300 << 10));
    for (sent, text) in (1..).zip(&steers) {
        server.steer(&run, text).await;
        let is_logged = async || server.transcript(&run).await.len() == 2 + sent;
        crate::harness::until("the steer to be logged", is_logged).await;
    }
    world.workspace.touch("go");

    let messages = server.transcript(&server.succeeded(&run).await).await;
    let texts = Vec::from_iter(messages[1..].iter().map(|it| it["text"].as_str().unwrap()));
    assert!(texts == [words(3).as_str(), &steers[0], &steers[1], &words(2)], "the texts differ");
}

#[tokio::test]
async fn a_wait_ends_with_the_run_its_time_or_its_server() {
    let world = World::new().await;
    let (owner, leaving, staying) = tokio::join!(world.serve(), world.serve(), world.serve());
    // As an editor on Windows saves it.
    let body =
        "\u{feff}{\r\n\"agent\": \"agent\",\r\n\"prompt\": \"gate go; finish 完成\"\r\n}\r\n";
    let start =
        |body: &str| Reply::of(owner.request(Method::POST, "/v1/runs").body(body.to_owned()));
    let run = crate::harness::Run(start(body).await.expect(201));
    start("[\"agent\", \"finish\"]").await.expect_problem(400, "invalid_request");
    owner.reaches(&run, "running").await;
    let wait = |seconds| format!("/v1/runs/{run}/wait?seconds={seconds}");

    assert_eq!(staying.get(&wait(1)).await.expect(200)["status"], "running");
    staying.get(&wait(301)).await.expect_problem(400, "invalid_request");

    // Only a wait reads the run log here, and so shows that it has begun.
    let (long, database) = (wait(300), &world.database);
    let reads_log = async || database.statements().await.iter().any(|it| it.contains("FROM log"));
    database.reset_statements().await;
    let (cut_short, ()) = tokio::join!(leaving.get(&long), async {
        crate::harness::until("the wait to begin", reads_log).await;
        leaving.end(SIGTERM).await;
    });
    assert!(cut_short.expect(200)["finished_at"].is_null());

    database.reset_statements().await;
    let (finished, ()) = tokio::join!(staying.get(&long), async {
        crate::harness::until("the wait to begin", reads_log).await;
        world.workspace.touch("go");
    });
    assert_eq!(finished.expect(200)["result"]["summary"], "完成");
}
