//! The key changes while runs go on.

use super::close_run;
use crate::cli::Shell;
use crate::cli::job::assert_contains;
use crate::harness::world::new_key;
use crate::harness::*;

async fn serve(world: &World, keys: &str) -> Server {
    world.serve_with(|command| _ = command.env("HOLDOVER_KEY", keys)).await
}

/// The old key and a new one.
fn both(world: &World) -> String {
    format!("{},{}", world.key, new_key())
}

/// The id of the wrapping key, and of the other one.
async fn ids(api: &Api) -> [String; 2] {
    let keys = api.list("/v1/admin/keys", "keys").await;
    [0, 1].map(|index| keys[index]["id"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn the_key_is_rotated_under_a_live_turn() {
    let (world, new) = (World::new().await, new_key());
    let (first, shell) = (world.serve().await, Shell(&world));
    let earlier = close_run(&world, &first, "chat", "say 2").await;
    let trial = Trial::begin(&world, &first, "say 20 gate rest after 10; finish; gate end").await;
    shell.run(&["keys", "switch"]).await.fails_with(&["no server has a spare key"]);

    let second = serve(&world, &format!("{},{new}", world.key)).await;
    let [old_id, new_id] = ids(&second).await;
    let refused = second.post("/v1/admin/keys/switch", json!({ "key": new_id })).await;
    assert_contains(&refused.expect_problem(409, "key_lacking"), &[&first.ready().await]);
    assert_eq!(ids(&second).await[0], old_id);

    first.end(SIGTERM).await;
    assert_contains(&shell.run(&["keys", "switch"]).await.ok(), &["wrapping", "required"]);
    close_run(&world, &second, "later", "say 1").await;
    let keys = second.list("/v1/admin/keys", "keys").await;
    assert_eq!([&keys[0]["id"], &keys[0]["sessions"]], [&json!(new_id), &json!(1)]);
    for (only, lacked) in [(&world.key, &new_id), (&new, &old_id)] {
        let server = world.spawn(|command| _ = command.env("HOLDOVER_KEY", only));
        assert!(!server.exited().await.success());
        assert_contains(&server.log(), &[&format!("needs key {lacked}")]);
    }

    let rewrapped = shell.run(&["keys", "rewrap"]).await.ok();
    assert_contains(&rewrapped, &["rewrapped: 3", &format!("Key {old_id} can leave")]);
    assert_eq!(shell.run(&["keys", "rewrap", "--json"]).await.json()["rewrapped"], 0);
    let third = serve(&world, &new).await;
    second.kill().await;

    world.workspace.touch("rest");
    third.owns(&trial.run).await;
    trial.finish(&third).await;
    assert_eq!(third.said(&earlier).await, [words(2)]);
    let follow_up = close_run(&world, &third, "chat", "history").await;
    assert_eq!(third.said(&follow_up).await, [r#"["say 2"]"#]);
}

#[tokio::test]
async fn a_rewrap_is_resumed_and_passes_over_a_damaged_key() {
    let world = World::new().await;
    let (server, shell) = (serve(&world, &both(&world)).await, Shell(&world));
    server.pause_agent(AGENT).await;
    let damaged = server.start("say 1").await;
    for _ in 0..510 {
        server.start("say 1").await;
    }
    let session = damaged["session"].as_str().unwrap();
    let flip = format!(
        "UPDATE sessions SET wrapped_key = set_byte(wrapped_key, 30, get_byte(wrapped_key, 30) # 1)
         WHERE id = '{session}'"
    );
    let database = world.database.session().await;
    database.batch_execute(&flip).await.unwrap();
    let [old_id, _] = ids(&server).await;
    shell.run(&["keys", "switch"]).await.ok();

    let batch = server.post("/v1/admin/keys/rewrap", json!({})).await.expect(200);
    assert_eq!([&batch["rewrapped"], &batch["unreadable"]], [&json!(499), &json!([session])]);
    assert!(batch["next_cursor"].is_string());
    let rest = shell.run(&["keys", "rewrap"]).await.expect(1);
    assert_contains(&rest.stdout, &["rewrapped: 11"]);
    assert_contains(&rest.stderr, &["damaged", session]);
    assert_eq!(server.list("/v1/admin/keys", "keys").await[1]["required"], true);

    database.batch_execute(&flip).await.unwrap();
    let last = shell.run(&["keys", "rewrap", "--json"]).await.json();
    assert_eq!([&last["rewrapped"], &last["retired"]], [&json!(1), &json!([old_id])]);
}

/// Its first check of the keys has passed by then.
#[tokio::test]
async fn a_server_that_enrols_during_a_switch_does_not_start_without_the_key() {
    let world = World::new().await;
    let [_, new_id] = ids(&*serve(&world, &both(&world)).await).await;
    let link = world.database.link();
    let enrols = |bytes: &[u8]| bytes.windows(19).any(|text| text == b"INSERT INTO servers");
    link.relay.stall_at(move |bytes| enrols(bytes).then_some(0));
    let late = world.spawn(|command| _ = command.env("HOLDOVER_DATABASE_URL", &link.url));
    until("the server to enrol", async || link.relay.is_stalled()).await;

    let switch = world.database.hold(&format!("SELECT switch_key('{new_id}')")).await;
    link.relay.resume();
    world.database.statement_blocked("INSERT INTO servers").await;
    switch.batch_execute("COMMIT").await.unwrap();

    assert!(!late.exited().await.success());
    assert_contains(&late.log(), &[&format!("lacks key {new_id}")]);
}

#[tokio::test]
async fn a_server_that_was_away_for_the_switch_does_not_rejoin_without_the_key() {
    let world = World::new().await;
    world.configure("lease = '3s'");
    let away = world.serve().await;
    let trial = Trial::begin(&world, &away, "say 3; finish; gate end").await;
    let other = serve(&world, &both(&world)).await;
    let [_, new_id] = ids(&other).await;
    world.balancer.remove(away.address);

    away.freeze().await;
    world.balancer.cut();
    other.owns(&trial.run).await;
    other.post("/v1/admin/keys/switch", json!({ "key": new_id })).await.expect(200);
    away.thaw();

    let refusal = format!("cannot rejoin: this server lacks key {new_id}");
    until("the server to give up", async || away.log().contains(&refusal)).await;
    assert_eq!(away.get("/readyz").await.status, 503);
    assert_eq!(other.list("/v1/admin/servers", "servers").await.len(), 1);
    trial.finish(&other).await;
}
