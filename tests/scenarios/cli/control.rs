//! The commands that change something.

use super::Shell;
use super::job::assert_contains;
use crate::harness::*;

#[tokio::test]
async fn runs_are_stopped_by_id_and_by_filter() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let (polite, polite_id) = shell.detach("gate never", &[]).await;
    let (filtered, _) = shell.detach("hang", &["--company", "acme"]).await;
    let (last, _) = shell.detach("gate never", &[]).await;
    let follower = shell.start(&["logs", "-f", &polite_id]);
    shell.run(&["stop"]).await.fails_with(&["--all"]);
    shell.run(&["stop", &polite_id, "--company", "acme"]).await.expect(2);

    let unknown = uuid::Uuid::nil().to_string();
    let partly = shell.run(&["stop", &unknown, &polite_id, "--reason", "Enough"]).await.expect(9);
    assert_contains(&partly.stderr, &[&unknown, "not_found"]);
    let followed = follower.finished().await.expect(4);
    assert_contains(&followed.stderr, &["stopped (by operator): Enough"]);
    assert_eq!(server.show(&polite).await["stop"]["force"], false);

    let asked = shell.run(&["stop", "--company", "acme", "--force"]).await.ok();
    assert_eq!(asked, "Asked 1 run to stop.\n");
    assert_eq!(server.reaches(&filtered, "stopped").await["stop"]["force"], true);
    assert!(server.show(&last).await["stop"].is_null());
    assert_eq!(shell.run(&["stop", "--all", "--json"]).await.json()["requested"], 1);
    server.reaches(&last, "stopped").await;
}

#[tokio::test]
async fn a_turn_is_steered_and_a_task_is_reset() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    let task = ["--task", "t", "--company", "acme"];
    let (_, id) = shell.detach("text Ready; steered", &task).await;
    let follower = shell.start(&["logs", "-f", &id]);
    follower.printed("Ready").await;
    shell.run(&["steer", &id, "Go left"]).await.ok();
    assert_eq!(follower.finished().await.ok(), "Ready\nGo left\n");
    shell.run(&["steer", &id, "Too late"]).await.fails_with(&["not_running"]);

    let history = [&["run", AGENT, "history"], &task[..]].concat();
    assert_eq!(shell.run(&history).await.ok(), "[\"text Ready; steered\"]\n");
    shell.run(&["reset", "t", "--company", "acme"]).await.ok();
    assert_eq!(shell.run(&history).await.ok(), "[]\n");
}

/// Lets the next request whose body ends with `end` through, and keeps its reply back.
fn keep_reply_back(world: &World, end: &'static str) {
    world.balancer.stall_at(move |read| read.ends_with(end.as_bytes()).then_some(read.len()));
}

#[tokio::test]
async fn a_steer_whose_reply_is_lost_arrives_once() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let (run, id) = shell.detach("gate end", &[]).await;
    server.reaches(&run, "running").await;
    let steers = async || {
        let export = shell.run_with("HOLDOVER_URL", &server.url, &["export", &id]).await.ok();
        export.matches(r#""event":"steer""#).count()
    };
    keep_reply_back(&world, r#"Go left"}"#);
    let job = shell.start(&["steer", &id, "Go left", "--retry-for", "5m"]);
    until("the steer", async || steers().await == 1).await;
    world.balancer.cut();
    world.balancer.resume();
    assert_eq!(job.finished().await.ok(), "Sent.\n");
    world.workspace.touch("end");
    server.succeeded(&run).await;
    assert_eq!(steers().await, 1);
}

#[tokio::test]
async fn a_resolution_whose_reply_is_lost_is_not_said_to_be_safe_to_repeat() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    world.tools.refuse_next(500);
    let (run, id) = shell.detach("tool charge", &[]).await;
    server.reaches(&run, "held").await;
    // The last field is the time of the hold.
    keep_reply_back(&world, r#"Z"}"#);
    let job = shell.start(&["resolve", &id, "not-happened"]);
    until("the request", async || world.balancer.is_stalled()).await;
    world.balancer.cut();
    job.finished().await.fails_with(&["may have taken effect", "holdover why"]);
}

#[tokio::test]
async fn a_hold_is_explained_and_resolved() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let made_again = "{\"did\":{}}\n";
    for (resolution, result) in [
        (&["happened", "--result", r#"{"paid":true}"#][..], "{\"paid\":true}\n"),
        (&["not-happened"], made_again),
        (&["not_happened"], made_again),
    ] {
        world.tools.refuse_next(500);
        let (run, id) = shell.detach("tool charge; echo", &[]).await;
        let follower = shell.start(&["logs", "-f", &id]);
        follower.printed(&format!("holdover why {id}")).await;
        server.reaches(&run, "held").await;
        let why = shell.run(&["why", &id]).await.ok();
        assert_contains(&why, &["tool_outcome_unknown", "not-happened", "holdover resolve"]);
        shell.run(&["resolve", &id, "fresh"]).await.fails_with(&["invalid_action"]);

        shell.run(&[&["resolve", &id], resolution].concat()).await.ok();
        assert_eq!(follower.finished().await.ok(), result);
        shell.run(&["resolve", &id, "fail"]).await.fails_with(&["not_held"]);
    }
}

#[tokio::test]
async fn questions_are_answered_and_calls_approved_or_denied() {
    let world = World::new().await;
    world.configure("tools.charge.approval = true");
    let (_server, shell) = (world.serve().await, Shell(&world));
    let script = r#"ask; echo; ask; echo; tool charge {"n":1}; tool charge {"n":2}; echo"#;
    let (run, id) = shell.detach(script, &[]).await;
    let follower = shell.start(&["logs", "-f", &id]);
    let next = async || {
        let open = async || {
            let list = shell.run(&["decisions", "--run", &id, "--json"]).await.json();
            list["decisions"][0]["id"].as_str().map(str::to_owned)
        };
        eventually("a decision", open).await
    };

    let question = next().await;
    let hint = format!("holdover answer {question}");
    assert_contains(&shell.run(&["decisions"]).await.ok(), &["Which color?", "Blue", &hint]);
    follower.printed(&hint).await;
    shell.run(&["approve", &question]).await.fails_with(&["invalid_answer"]);
    shell.run(&["answer", &question, "blue"]).await.ok();
    shell.run(&["answer", &question, "red"]).await.fails_with(&["already_answered"]);
    shell.run(&["answer", &next().await, "color=A deep green"]).await.ok();

    let approval = next().await;
    assert_contains(&shell.run(&["decisions"]).await.ok(), &[r#"charge be called with {"n":1}"#]);
    shell.run(&["answer", &approval, "yes"]).await.fails_with(&["holdover approve"]);
    shell.run(&["approve", &approval]).await.ok();
    shell.run(&["deny", &next().await, "--reason", "Too dear"]).await.ok();

    assert_contains(&follower.finished().await.ok(), &["option-2", "A deep green", "Too dear"]);
    assert_eq!(world.tools.effects_of(&run), [json!({ "n": 1 })]);
}

#[tokio::test]
async fn tokens_are_created_listed_and_revoked() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    let writer = shell.run(&["token", "create", "acme", "--name", "ci"]).await.ok();
    let reader = shell.run(&["token", "create", "acme", "--read-only", "--json"]).await.json();
    let [reader_id, reader] = ["id", "token"].map(|key| reader[key].as_str().unwrap());
    let with = async |token, arguments| shell.run_with("HOLDOVER_TOKEN", token, arguments).await;

    with(&writer, &["run", AGENT, "finish"][..]).await.ok();
    with(reader, &["run", AGENT, "finish"]).await.fails_as(8, &["forbidden"]);
    assert_contains(&with(reader, &["runs"]).await.ok(), &["acme"]);
    let list = shell.run(&["token", "list", "--company", "acme"]).await.ok();
    assert_contains(&list, &[reader_id, " read ", " write ", " ci "]);

    let slip = shell.run(&["token", "revoke", reader]).await.expect(1);
    assert!(!slip.stderr.contains(reader), "{}", slip.stderr);
    shell.run(&["token", "revoke", reader_id]).await.ok();
    with(reader, &["runs"]).await.fails_as(8, &["unauthorized"]);
}

#[tokio::test]
async fn a_company_is_paused_and_given_a_budget() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let company = "a/b & c";
    shell.run(&["pause"]).await.expect(2);
    shell.run(&["pause", "--company", company, "--reason", "Unpaid"]).await.ok();
    assert_contains(&shell.run(&["pauses"]).await.ok(), &[company, "Unpaid"]);
    let (run, id) = shell.detach("usage 7 3", &["--company", company]).await;
    server.run_when(&run, "to be paused", |run| run["waiting_on"]["kind"] == "pause").await;
    assert_eq!(shell.run(&["why", &id, "--json"]).await.json()["waiting_on"]["kind"], "pause");
    shell.run(&["resume", "--agent", AGENT]).await.fails_as(9, &["no such pause"]);
    shell.run(&["resume", "--company", company]).await.ok();
    server.succeeded(&run).await;

    shell.run(&["budget", company, "--max-duration", "10m"]).await.ok();
    shell.run(&["budget", company, "--max-tokens", "10"]).await.ok();
    let budget = shell.run(&["budget", company]).await.ok();
    assert_contains(&budget, &["10 spent, at most 10", "at most 10m"]);
    let another = ["run", AGENT, "finish", "--company", company];
    shell.run(&another).await.fails_with(&["budget_spent", "holdover budget"]);
    shell.run(&["budget", company, "--clear"]).await.ok();
    shell.run(&another).await.ok();
}

#[tokio::test]
async fn a_view_token_follows_its_run_and_no_other() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    assert_contains(&shell.run(&["agents"]).await.ok(), &[AGENT, "charge, lookup, upsert"]);
    let ((_, id), (_, other)) =
        (shell.detach("say 2", &[]).await, shell.detach("say 1", &[]).await);
    let token = shell.run(&["token", "view", &id, "--ttl", "10m"]).await.expect(0);
    assert_contains(&token.stderr, &["expires in "]);
    let follow =
        async |id| shell.run_with("HOLDOVER_TOKEN", &token.stdout, &["logs", "-f", id]).await;
    assert_eq!(follow(&id).await.ok(), "w0 w1 \n");
    assert_eq!(follow(&other).await.stdout, "");
}

#[tokio::test]
async fn undelivered_webhooks_are_listed_retried_and_discarded() {
    let world = World::new().await;
    let shell = Shell(&world);
    let (secret, nobody) = (shell.run(&["keygen", "--webhook"]).await.ok(), world.address());
    world.configure(&format!("webhooks.app = {{ url = 'http://{nobody}/', secret = {secret:?} }}"));
    let _server = world.serve().await;
    let (_, id) = shell.detach("finish", &[]).await;
    let has_failed = async || {
        let list = shell.run(&["deliveries", "--webhook", "app", "--json"]).await.json();
        list["deliveries"][0]["last_error"].is_string()
    };
    until("a delivery to fail", has_failed).await;
    assert_contains(&shell.run(&["deliveries"]).await.ok(), &[&id, " app "]);
    assert_eq!(
        shell.run(&["deliveries", "retry", "--webhook", "other", "--json"]).await.json()["deliveries"],
        0
    );
    assert_eq!(
        shell.run(&["deliveries", "discard", "--webhook", "app"]).await.ok(),
        "Deliveries discarded: 1.\n"
    );
    assert_eq!(shell.run(&["deliveries"]).await.ok(), "");
}
