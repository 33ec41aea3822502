//! What an agent is told, and what is made of its updates.

use std::fs;

use super::fake::*;
use crate::harness::*;

with_the_fake!(
    activity_and_plans_are_shown_and_reasoning_is_not,
    settings_reach_the_agent_and_a_shared_home_is_left_alone,
    instructions_are_given_once_even_if_the_first_prompt_is_lost,
    a_setting_that_the_agent_cannot_meet_fails_at_once,
    usage_is_each_runs_own_across_processes,
    a_warm_agent_takes_steers_and_follow_ups_and_is_replaced_if_it_dies,
    a_lost_session_is_a_hold,
);

async fn activity_and_plans_are_shown_and_reasoning_is_not(world: World) {
    let server = world.serve().await;
    let output = json!([{ "type": "content", "content": { "type": "text", "text": "a.txt" } }]);
    let updates = [
        json!({ "sessionUpdate": "plan", "entries": [{ "content": "Look", "priority": "high", "status": "in_progress" }] }),
        json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "ls", "kind": "execute", "rawInput": { "dir": "." } }),
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "t", "content": output }),
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed" }),
        json!({ "sessionUpdate": "of_a_later_version" }),
    ];
    let updates = updates.map(|update| format!("update {update}")).join("; ");
    let run = server
        .start(&format!(
            r#"think private; {updates}; text one; text two; reply {{"stopReason":"refusal"}}"#
        ))
        .await;

    assert_eq!(failure(&server, &run, "turn_failed").await, "The agent refused to go on.");
    assert_eq!(server.said(&run).await, ["one", "two"]);
    let seen = server.follow(&run).ended().await;
    assert_eq!(
        seen.named("plan")[0]["entries"],
        json!([{ "content": "Look", "status": "in_progress" }])
    );
    let shown = |it: &&Value| {
        json!([it["id"], it["title"], it["kind"], it["input"], it["status"], it["output"]])
    };
    assert_eq!(
        json!(Vec::from_iter(seen.named("activity").iter().map(shown))),
        json!([
            ["t", "ls", "execute", { "dir": "." }, "pending", null],
            ["t", "ls", "execute", { "dir": "." }, "completed", "a.txt"],
        ])
    );
    let mentions = seen.events.iter().filter(|(_, data)| data.to_string().contains("private"));
    assert_eq!(Vec::from_iter(mentions.map(|(name, _)| name)), ["prompt"]);
}

async fn settings_reach_the_agent_and_a_shared_home_is_left_alone(world: World) {
    let (skill, home) = (world.directory("skills/invoicing"), world.directory("home"));
    fs::write(skill.join("SKILL.md"), "---\ndescription: Numbers each invoice.\n---\n").unwrap();
    world.configure(&format!(
        "[agents.agent]
         model = 'large'
         mode = 'bold'
         instructions = 'Be brief.'
         skills = [{skill:?}]
         home = {home:?}
         mcp_servers.files = {{ command = ['files', '--all'], env = {{ ROOT = '/srv' }} }}
         mcp_servers.wiki = {{ url = 'http://127.0.0.1/mcp', headers = {{ X-Key = 'k' }} }}"
    ));
    let server = world.serve().await;
    says(&server, "text first").await;
    let said = says(&server, "settings; history").await;

    let settings: Value = serde_json::from_str(&said[0]).unwrap();
    assert_eq!([&settings["model"], &settings["mode"]], ["large", "bold"]);
    assert_eq!(
        json!(settings["mcpServers"].as_array().unwrap()[1..]),
        json!([
            { "name": "files", "command": "files", "args": ["--all"], "env": [{ "name": "ROOT", "value": "/srv" }] },
            { "type": "http", "name": "wiki", "url": "http://127.0.0.1/mcp", "headers": [{ "name": "X-Key", "value": "k" }] },
        ])
    );
    let listed = format!("{}/SKILL.md: Numbers each invoice.", skill.display());
    assert!(
        said[1].starts_with("<context>\nBe brief.") && said[1].contains(&listed),
        "{}",
        said[1]
    );
    let in_home =
        fs::read_dir(home).unwrap().map(|entry| json!(entry.unwrap().file_name().to_str()));
    assert_eq!(Vec::from_iter(in_home), [settings["sessionId"].clone()]);
}

async fn instructions_are_given_once_even_if_the_first_prompt_is_lost(world: World) {
    world.configure("agents.agent.instructions = 'Be brief.'");
    let server = world.serve().await;
    failure(&server, &server.start_with("no-such-step", on_task()).await, "turn_failed").await;
    says(&server, "text first").await;
    says(&server, "text second").await;
    assert_eq!(
        says(&server, "history").await,
        ["<context>\nBe brief.\n</context>\ntext firsttext second"]
    );
}

async fn a_setting_that_the_agent_cannot_meet_fails_at_once(world: World) {
    // Each is met earlier in a start than the one before it.
    for (setting, complaint, starts) in [
        ("mode = 'rash'", "refused the mode rash (Invalid params). It offers careful, bold", 1),
        (
            "model = 'huge'",
            "refused the model huge (it chose small instead). It offers small, large",
            2,
        ),
        ("command = ['no-such-agent']", "cannot run no-such-agent", 2),
        ("skills = ['/no/such/skill']", "cannot read the skill /no/such/skill/SKILL.md", 2),
    ] {
        world.configure(&format!("agents.agent.{setting}"));
        let server = world.serve().await;
        let message = failure(&server, &server.start("text hello").await, "start_failed").await;
        assert!(message.contains(complaint), "{message}");
        assert_eq!([count(&world, "starts"), count(&world, "turns")], [starts, 0]);
        server.end(SIGTERM).await;
    }
}

async fn usage_is_each_runs_own_across_processes(world: World) {
    let server = world.serve().await;
    for (input, total_cost, cost) in [(100, 0.25, 0.25), (300, 0.75, 0.5)] {
        let stated = json!({ "amount": total_cost, "currency": "USD" });
        let update =
            json!({ "sessionUpdate": "usage_update", "used": 9, "size": 99, "cost": stated });
        let usage = json!({ "inputTokens": input, "outputTokens": 5, "thoughtTokens": 2, "totalTokens": input + 7 });
        let script = format!("update {update}; reply {}", json!({ "usage": usage }));
        let usage = &server.succeeded(&server.start_with(&script, on_task()).await).await["usage"];
        assert_eq!(
            json!([
                usage["state"],
                usage["input_tokens"],
                usage["output_tokens"],
                usage["cost_usd"]
            ]),
            json!(["complete", input, 7, cost])
        );
    }
    assert_eq!(count(&world, "starts"), 2);
}

async fn a_warm_agent_takes_steers_and_follow_ups_and_is_replaced_if_it_dies(world: World) {
    world.configure("agents.agent.lifecycle = 'warm'");
    let server = world.serve().await;
    let run = server.start_with("text listening; steered", on_task()).await;
    server.follow(&run).reads("listening").await;
    let cast = world.cast(&server, &run).await;
    server.steer(&run, "left").await;
    assert_eq!(server.said(&server.succeeded(&run).await).await, ["listening", "left"]);

    let finish = r#"tool paperclip_block {"reportedWorkDisposition":"blocked","summary":"No.","completionClaim":{"criteria":[{"criterionId":"c","status":"unknown"}]}}"#;
    let run = server.start_with(finish, json!({ "task": "one", "criteria": ["c"] })).await;
    assert_eq!(server.succeeded(&run).await["result"]["disposition"], "blocked");
    assert_eq!(count(&world, "starts"), 1);

    let keeper = cast.agent.parent().unwrap();
    cast.agent.signal(SIGKILL);
    keeper.exited().await;
    assert!(says(&server, "history").await[0].starts_with("text listening"));
    assert_eq!([count(&world, "starts"), count(&world, "turns")], [2, 3]);
}

async fn a_lost_session_is_a_hold(world: World) {
    let home = world.directory("home");
    world.configure(&format!("agents.agent.home = {home:?}"));
    let server = world.serve().await;
    says(&server, "text first").await;
    fs::remove_dir_all(home).unwrap();

    let run = server.start_with("text second", on_task()).await;
    assert_eq!(server.reaches(&run, "held").await["hold"]["code"], "provider_session_lost");
    assert_eq!(count(&world, "turns"), 1);
}
