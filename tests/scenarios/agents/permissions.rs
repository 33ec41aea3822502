//! Who answers when an agent asks whether it may.

use super::fake::*;
use crate::harness::*;

with_the_fake!(
    each_policy_answers_what_it_covers,
    a_decision_survives_its_server_but_not_its_agent,
    a_request_that_the_agent_takes_back_is_withdrawn,
);

async fn each_policy_answers_what_it_covers(world: World) {
    for (policy, answers) in [("allow", ["allow_once"; 2]), ("deny", ["reject_once"; 2])] {
        world.configure(&format!("agents.agent.permissions = '{policy}'"));
        let server = world.serve().await;
        assert_eq!(says(&server, "ask read; ask execute").await, answers);
        server.end(SIGTERM).await;
    }
    world.configure("agents.agent.permissions = 'allow-reads'");
    let server = world.serve().await;
    let run = server.start("ask read; ask edit").await;
    let asked = decision(&server, &run).await;
    let details = json!({ "kind": "edit", "input": { "path": "a" } });
    assert_eq!(asked.request, json!({ "kind": "approval", "tool": "Do edit", "input": details }));
    asked.answer(&server, false).await.expect(200);
    assert_eq!(server.said(&server.succeeded(&run).await).await, ["allow_once", "reject_once"]);
}

async fn a_decision_survives_its_server_but_not_its_agent(world: World) {
    let first = world.serve().await;
    let run = first.start_with("ask execute; ask execute", on_task()).await;
    let asked = decision(&first, &run).await;
    first.kill().await;
    let second = world.serve().await;
    asked.answer(&second, true).await.expect(200);

    // The agent is frozen, so it never reads this approval.
    let again = decision(&second, &run).await;
    let agent = world.cast(&second, &run).await.agent;
    agent.signal(Signal::SIGSTOP);
    again.answer(&second, true).await.expect(200);
    agent.signal(SIGKILL);
    failure(&second, &run, "turn_failed").await;
    assert_eq!(second.said(&run).await, ["allow_once"]);

    let next = second.start_with("ask execute", on_task()).await;
    decision(&second, &next).await.answer(&second, false).await.expect(200);
    assert_eq!(second.said(&second.succeeded(&next).await).await, ["reject_once"]);
}

async fn a_request_that_the_agent_takes_back_is_withdrawn(world: World) {
    let server = world.serve().await;
    let run = server.start("begin-ask execute; gate asked; abandon-ask; gate end").await;
    let asked = decision(&server, &run).await;
    world.workspace.touch("asked");
    server.reaches(&run, "running").await;

    assert!(server.open_decisions(&run).await.is_empty());
    asked.answer(&server, true).await.expect(409);
    world.workspace.touch("end");
    server.succeeded(&run).await;
    assert_eq!(server.follow(&run).ended().await.named("withdrawn").len(), 1);
}
