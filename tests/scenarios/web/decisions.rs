//! The list of open decisions.

use crate::harness::World;

#[tokio::test]
async fn a_decision_that_cannot_be_read_hides_no_other() {
    let world = World::new().await;
    let server = world.serve().await;
    let (damaged, sound) = (server.start("ask").await, server.start("ask").await);
    tokio::join!(server.reaches(&damaged, "waiting"), server.reaches(&sound, "waiting"));
    let open = server.list(&format!("/v1/decisions?run={damaged}"), "decisions").await;
    let damage = format!("UPDATE decisions SET request = request || '!' WHERE run = '{damaged}'");
    world.database.session().await.batch_execute(&damage).await.unwrap();

    let listed = server.list("/v1/decisions", "decisions").await;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["run"])), [&sound["id"]]);
    let by_id = format!("/v1/decisions/{}", open[0]["id"].as_str().unwrap());
    server.get(&by_id).await.expect_problem(500, "unreadable");
}
