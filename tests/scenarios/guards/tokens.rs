//! Every route against every kind of credential. Who may do what is written down here, and not
//! read from the server.

use hmac::{Hmac, KeyInit, Mac};
use holdover_config::parse_keys;
use holdover_storage::Keyring;
use reqwest::RequestBuilder;
use sha2::Sha256;
use uuid::Uuid;

use super::*;
use crate::harness::world::new_key;

/// What a route is about.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Subject {
    Public,
    Peers,
    Metrics,
    Administration,
    /// What a page may read of the run.
    Following,
    /// The rest of the run, and its decision.
    Run,
    /// Whatever the caller's own company has.
    Company,
}

/// Who a credential shows its holder to be. The run is `acme`'s.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    OtherViewer,
    OtherCompany,
    Viewer,
    Scraper,
    Reader,
    Writer,
    Peer,
    Operator,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Refused,
    /// As if there were no such run.
    Hidden,
    Admitted,
}

fn subject(path: &str) -> Subject {
    match Vec::from_iter(path.split('/').skip(1))[..] {
        ["openapi.json" | "healthz" | "readyz"]
        | ["api", "runner", "v1", "connect", _]
        | ["durableRecovery", "connect"] => Subject::Public,
        ["internal", ..] => Subject::Peers,
        ["metrics"] => Subject::Metrics,
        ["v1", "admin", ..] | ["v1", "runs", _, "runner-log"] => Subject::Administration,
        ["v1", "runs", "{run}"] | ["v1", "runs", _, "events" | "wait" | "transcript"] => {
            Subject::Following
        }
        ["v1", "runs", "{run}", _] | ["v1", "decisions", _] => Subject::Run,
        ["v1", "agents" | "runs" | "decisions"]
        | ["v1", "runs", "stop"]
        | ["v1", "tasks", "reset"] => Subject::Company,
        _ => panic!("say who may use {path}"),
    }
}

fn due(holder: Holder, subject: Subject, method: &Method) -> Verdict {
    use {Holder::*, Subject::*};
    match (holder, subject) {
        (_, Public) | (Peer, Peers) => Verdict::Admitted,
        (_, Peers) => Verdict::Refused,
        (Operator, _) | (Scraper, Metrics) | (Viewer, Following) => Verdict::Admitted,
        (Writer, Following | Run | Company) | (OtherCompany, Company) => Verdict::Admitted,
        (Reader, Following | Run | Company) if method == Method::GET => Verdict::Admitted,
        (OtherCompany, Following | Run) | (OtherViewer, Following) => Verdict::Hidden,
        _ => Verdict::Refused,
    }
}

struct Credential {
    name: &'static str,
    holder: Holder,
    headers: Vec<(&'static str, String)>,
}

fn peer_credential(key: &str, server: &str) -> String {
    let secret = Keyring::new(&parse_keys(key).unwrap()).secrets("peer link").remove(0);
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    const_hex::encode(mac.chain_update(server).finalize().into_bytes())
}

/// The cookie and the page's header.
async fn console_session(api: &Api) -> Vec<(&'static str, String)> {
    let reply = Reply::of(api.request(Method::POST, "/console-session")).await;
    let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
    vec![("cookie", cookie), ("holdover-console", text(&reply.expect(200)["proof"]))]
}

/// Those that have no right to the run come first.
async fn credentials(world: &World, server: &Server, run: &Run, other: &Run) -> Vec<Credential> {
    use Holder::*;
    let bearer = |token: &str| vec![("authorization", format!("Bearer {token}"))];
    let of = async |company, access| server.issue_token(company, access).await.1;
    let (id, reader) = (server.ready().await, of("acme", "read").await);

    let (revoked_id, revoked) = server.issue_token("acme", "write").await;
    let orphaned_view = server.with_token(&revoked).view_token(run, json!({})).await;
    let orphaned_session = console_session(&server.with_token(&revoked)).await;
    server.revoke_token(&revoked_id).await;

    let session = console_session(server).await;
    let cookie_as_view = format!("view_{}", session[0].1.split_once('=').unwrap().1);
    let row =
        world.database.rows("SELECT encode(hash, 'hex') FROM tokens WHERE revoked_at IS NULL");
    let stored_hash = text(&row.await[0]["encode"]);

    let all = [
        ("none", Nobody, Vec::new()),
        ("an empty token", Nobody, bearer("")),
        ("a part of the operator's token", Nobody, bearer(&world.token[..world.token.len() - 1])),
        ("the key", Nobody, bearer(&world.key)),
        ("a token's stored hash", Nobody, bearer(&stored_hash)),
        ("a revoked token", Nobody, bearer(&revoked)),
        ("its view token", Nobody, bearer(&orphaned_view)),
        ("its session", Nobody, orphaned_session),
        ("a cookie alone", Nobody, session[..1].to_vec()),
        ("a cookie as a view token", Nobody, bearer(&cookie_as_view)),
        ("a peer's under another key", Nobody, bearer(&peer_credential(&new_key(), &id))),
        ("a peer's for another boot", Nobody, {
            bearer(&peer_credential(&world.key, &Uuid::new_v4().to_string()))
        }),
        (
            "another run's view token",
            OtherViewer,
            bearer(&server.view_token(other, json!({})).await),
        ),
        ("another company's token", OtherCompany, bearer(&of("globex", "write").await)),
        ("a view token", Viewer, bearer(&server.view_token(run, json!({})).await)),
        ("the metrics token", Scraper, bearer("for-prometheus")),
        ("a read-only token", Reader, bearer(&reader)),
        ("its session", Reader, console_session(&server.with_token(&reader)).await),
        ("a token", Writer, bearer(&of("acme", "write").await)),
        ("a peer's", Peer, bearer(&peer_credential(&world.key, &id))),
        ("the operator's token", Operator, bearer(&world.token)),
        ("the operator's session", Operator, session),
    ];
    all.map(|(name, holder, headers)| Credential { name, holder, headers }).into()
}

/// A request that would reach the run, if it were let in.
fn request(api: &Api, method: &Method, path: &str, operation: &Value) -> RequestBuilder {
    let (query, body) = match operation["operationId"].as_str().unwrap() {
        "relayRun" => ("?after=0.0&live=false", json!({})),
        "importRun" => ("?agent=agent", json!({})),
        "dropDeliveries" => ("?webhook=app", json!({})),
        "followRun" => ("?follow=false", json!({})),
        "waitForRun" => ("?seconds=0", json!({})),
        "stopRuns" => ("", json!({ "all": true })),
        "resetTask" => ("", json!({ "task": "books" })),
        "answerDecision" => ("", json!({ "approve": true })),
        _ => ("", json!({})),
    };
    let request = api.with_token("").request(method.clone(), &format!("{path}{query}"));
    if operation["requestBody"].is_null() { request } else { request.json(&body) }
}

#[tokio::test]
async fn every_route_gives_each_kind_of_credential_its_due_and_no_more() {
    let world = World::new().await;
    world.configure("tools.charge.approval = true\nmetrics_token = 'for-prometheus'");
    let server = world.serve().await;
    let other = server.start_with("finish", json!({ "company": "acme" })).await;
    let run = server.start_with("tool charge", json!({ "company": "acme", "task": "books" })).await;
    let (id, decision) = (server.ready().await, decision_id(&server, &run).await);
    let credentials = credentials(&world, &server, &run, &other).await;
    let document = server.get("/openapi.json").await.expect(200);
    let names = [("{run}", &*run.to_string()), ("{id}", &decision), ("{server}", &id)];

    let try_all = async |Credential { name, holder, headers }: &Credential| {
        for (template, operations) in document["paths"].as_object().unwrap() {
            let path = names.iter().fold(template.clone(), |path, (it, id)| path.replace(it, id));
            let (path, subject) = (path.replace(['{', '}'], ""), subject(template));
            for (method, operation) in operations.as_object().unwrap() {
                let method: Method = method.to_uppercase().parse().unwrap();
                let request = request(&server, &method, &path, operation);
                let request =
                    headers.iter().fold(request, |it, (key, value)| it.header(*key, value));
                let response = request.timeout(PATIENCE).send().await.unwrap();
                let what = format!("{method} {template} with {name}: {}", response.status());
                let verdict = match response.status().as_u16() {
                    401 | 403 => Verdict::Refused,
                    404 if matches!(subject, Subject::Following | Subject::Run) => Verdict::Hidden,
                    _ => Verdict::Admitted,
                };
                assert_eq!(verdict, due(*holder, subject, &method), "{what}");
                assert_ne!(response.status(), 500, "{what}");
                if verdict != Verdict::Admitted || *holder == Holder::OtherCompany {
                    let body = response.text().await.unwrap();
                    assert!(!body.contains(&run.to_string()), "{what} {body}");
                }
            }
        }
    };

    let writers = credentials.iter().position(|it| it.holder == Holder::Writer).unwrap();
    let stored = async || world.database.dump_with(&["-a", "-T", "holdover.servers"]).await;
    server.succeeded(&other).await;
    world.database.settled().await;
    let before = stored().await;
    for credential in &credentials[..writers] {
        try_all(credential).await;
    }
    assert!(stored().await == before, "something was written for a caller with no right to write");
    for credential in &credentials[writers..] {
        try_all(credential).await;
    }
    server.reaches(&run, "stopped").await;
}

#[tokio::test]
async fn a_forged_cursor_shows_nothing_more_and_harms_nothing() {
    let world = World::new().await;
    let server = world.serve().await;
    let globex = server.as_company("globex", "write").await;
    let own = globex.start("text naïve; gate end").await;
    let foreign = server.start("ask").await;
    let decision = decision_id(&server, &foreign).await;
    globex.follow(&own).reads("naïve").await;

    for cursor in [foreign.to_string(), decision, Uuid::max().to_string(), Uuid::nil().to_string()]
    {
        let runs = globex.list(&format!("/v1/runs?cursor={cursor}"), "runs").await;
        assert!(runs.iter().all(|run| run["id"] == own["id"]), "{runs:?}");
        assert_eq!(
            globex.list(&format!("/v1/decisions?cursor={cursor}"), "decisions").await.len(),
            0
        );
    }
    let events = async |after: &str| {
        globex.get(&format!("/v1/runs/{own}/events?follow=false&after={after}")).await
    };
    for malformed in ["-1.0", "0.-1", "1", "1.2.3", "0.9223372036854775808", "%00", "0.0'--"] {
        events(malformed).await.expect_problem(400, "invalid_cursor");
        let runs = globex.get(&format!("/v1/runs?cursor={malformed}")).await;
        runs.expect_problem(400, "invalid_cursor");
    }
    // Inside a character, and beyond the log's end.
    let end = i64::MAX;
    for (after, rest) in
        [("0.3".into(), Some("ïve")), (format!("0.{end}"), None), (format!("{end}.{end}"), None)]
    {
        let stream = text(&events(&after).await.expect(200));
        let said = stream.split_once("event: text\ndata: ").and_then(|it| it.1.lines().next());
        let said = said.map(|data| text(&data.parse::<Value>().unwrap()["text"]));
        assert_eq!(said.as_deref(), rest, "{stream}");
    }
    world.workspace.touch("end");
    assert_eq!(globex.follow(&own).ended().await.text, "naïve");
}
