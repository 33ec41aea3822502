//! Each provider through a kill, follow-ups, a Stop, and the loss of its conversation.

use std::fs;

use super::lock::Reservation;
use super::{Provider, finish};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn claude() {
    journey(Provider::Claude).await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn opencode() {
    journey(Provider::OpenCode).await;
}

fn tokens(run: &Run) -> Value {
    json!([run["usage"]["input_tokens"], run["usage"]["output_tokens"], run["usage"]["state"]])
}

async fn journey(provider: Provider) {
    let Some(world) = provider.world().await else { return };
    let warm = provider == Provider::OpenCode;
    if warm {
        world.configure("agents.agent.lifecycle = 'warm'");
    }
    let task = || json!({ "task": "t" });
    let charge = r#"tool charge {"cents":5}"#;

    // The turn outlives one server in mid-text, and another in mid-call. The agent may have given
    // that call up meanwhile, so the same one again is taken for a retry.
    let a = world.serve().await;
    let report = finish("Paid", "paid", "satisfied");
    let script = format!(
        "touch began; say 20 gate rest after 10; usage 100 10; tool upsert; usage 30 3; \
         tool upsert; {charge}; {report}; text Done; touch ending; gate end"
    );
    let first = a.start_with(&script, json!({ "task": "t", "criteria": ["paid"] })).await;
    let _ports = Reservation::of_session(&world, &first);
    let viewer = world.api().follow(&first);
    let cast = world.cast(&a, &first).await;
    world.workspace.take("began").await;
    a.kill().await;
    let heir = world.serve().await;
    world.tools.hold_replies();
    world.workspace.touch("rest");
    world.tools.called(1).await;
    heir.kill().await;
    world.tools.release();
    let b = world.serve().await;
    world.workspace.take("ending").await;
    assert_eq!(world.cast(&b, &first).await, cast);
    world.workspace.touch("end");
    let first = b.succeeded(&first).await;
    assert_eq!(b.said(&first).await, [words(20), "Done".into()]);
    assert_eq!(viewer.ended().await.text, words(20) + "Done");
    assert_eq!(world.tools.effects_of(&first), [json!({}), json!({ "cents": 5 })]);
    assert_eq!(first["result"]["summary"], "Paid");
    assert_eq!(tokens(&first), json!([130, 13, "complete"]));
    world.expect_one_turn(&b, &first).await;
    let offered = world.model.turns()[0].request["tools"].to_string().to_lowercase();
    assert_eq!(offered.contains(r#""name":"bash""#), provider == Provider::Claude, "permissions");
    b.kill().await;

    // Yet another server takes a follow-up, for which no result is made up.
    let c = world.serve().await;
    let second = c.start_with(&format!("{charge}; {charge}; history; usage 200 20"), task()).await;
    let second = c.succeeded(&second).await;
    assert_eq!(second["runner"]["pid"] == cast.runner.pid, warm);
    assert_eq!(second["runner"]["provider_session"], cast.provider_session);
    assert!(c.said(&second).await[0].contains("say 20 gate rest"));
    assert_eq!(world.tools.effects_of(&second).len(), 2);
    assert_eq!(second["result"]["disposition"], "unreported");
    assert_eq!(tokens(&second), json!([200, 20, "complete"]));

    // A Stop ends the Runner, so the next one has to resume the conversation.
    let third = c.start_with("touch working; gate never", task()).await;
    world.workspace.take("working").await;
    c.steer(&third, "Hurry").await;
    let goal = json!({ "action": "set", "objective": "Win" });
    c.post(&format!("/v1/runs/{third}/goal"), goal).await.expect(202);
    c.follow(&third).when("both to be refused", |seen| seen.named("notice").len() == 2).await;
    c.stop(&third, json!({})).await;
    c.reaches(&third, "stopped").await;
    world.runners_exited().await;
    let unmet = finish("Nearly", "paid", "not_satisfied");
    let fields = json!({ "task": "t", "criteria": ["paid"] });
    let fourth = c.start_with(&format!("history; usage 300 30; {unmet}; text Bye"), fields).await;
    let fourth = c.reaches(&fourth, "failed").await;
    assert_eq!(fourth["error"]["code"], "result_missing");
    assert_eq!(fourth["runner"]["provider_session"], cast.provider_session);
    assert!(c.said(&fourth).await[0].contains("usage 200 20"));
    assert_eq!(tokens(&fourth), json!([300, 30, "complete"]));

    // Without its files, the conversation is not quietly begun again.
    world.runners().iter().filter(|_| warm).for_each(|runner| runner.signal(SIGKILL));
    until("the agent to exit", async || world.processes() == [c.process]).await;
    let session = first["session"].as_str().unwrap();
    let home = world.directory(&format!("runners/sessions/{session}/home"));
    fs::remove_dir_all(home).unwrap();
    let fifth = c.reaches(&c.start_with("text Hello", task()).await, "held").await;
    assert_eq!(fifth["hold"]["code"], "provider_session_lost");
}
