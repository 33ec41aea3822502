//! Our tools, through the Runner's MCP server.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use holdover_protocol::Limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::fake::*;
use crate::harness::tools::Tools;
use crate::harness::*;

with_the_fake!(
    an_input_and_a_result_pass_whole_or_not_at_all,
    only_the_agent_is_served,
    the_repeat_of_a_cancelled_call_gets_its_outcome,
    the_repeat_of_a_call_whose_connection_ended_gets_its_outcome,
    the_repeat_of_an_abandoned_read_is_made_afresh,
    an_abandoned_call_that_was_not_made_is_withdrawn,
    a_turn_does_not_end_before_its_call_is_settled,
);

async fn an_input_and_a_result_pass_whole_or_not_at_all(world: World) {
    let server = world.serve().await;
    // The result is the input and a little more.
    let around = Tools::result(&json!({ "text": "" })).to_string().len();
    let limit = Limits::BUILT_IN.content_bytes;
    // The last is over the MCP library's own limit.
    let sizes = [limit - around, limit - around + 1, limit, 16 << 20];
    let said = says(&server, &sizes.map(|size| format!("bulk lookup {size}")).join("; ")).await;

    let whole = Tools::result(&json!({ "text": "x".repeat(sizes[0]) })).to_string();
    assert!(said[0] == whole, "{:.200}", said[0]);
    assert!(said[1].contains("its result is over"), "{:.200}", said[1]);
    for said in [&said[2], &said[3]] {
        assert!(said.contains("input_too_large"), "{said:.200}");
    }
    assert_eq!(world.tools.calls().len(), 2);
}

async fn only_the_agent_is_served(world: World) {
    let server = world.serve().await;
    let run = server.start("touch began; gate tried; tool charge").await;
    world.workspace.take("began").await;

    let name = world.processes().into_iter().find_map(|it| it.flag("--bridge-tools")).unwrap();
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    stream.set_nonblocking(true).unwrap();
    let mut stream = tokio::net::UnixStream::from_std(stream).unwrap();
    let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" },
    }});
    let _ = stream.write_all(format!("{hello}\n").as_bytes()).await;
    assert!(stream.read_u8().await.is_err(), "a stranger was answered");

    world.workspace.touch("tried");
    assert_eq!(world.tools.effects_of(&server.succeeded(&run).await), [json!({})]);
}

async fn the_repeat_of_a_cancelled_call_gets_its_outcome(world: World) {
    repeat_a_call(world, "abandon-tool").await;
}

async fn the_repeat_of_a_call_whose_connection_ended_gets_its_outcome(world: World) {
    repeat_a_call(world, "reconnect").await;
}

async fn repeat_a_call(world: World, give_up: &str) {
    let first = world.serve().await;
    world.tools.hold_replies();
    let charge = r#"charge {"cents":5}"#;
    let script = format!(
        "begin-tool {charge}; gate sent; {give_up}; begin-tool lookup; tool {charge}; tool {charge}"
    );
    let run = first.start(&script).await;
    world.tools.called(1).await;
    world.workspace.touch("sent");
    // Another tool is not kept waiting.
    world.tools.called(2).await;
    world.tools.release();

    first.succeeded(&run).await;
    let input = json!({ "cents": 5 });
    assert_eq!(first.said(&run).await, vec![Tools::result(&input).to_string(); 2]);
    // Of three calls, the last is one that the agent made knowing the first's outcome.
    assert_eq!(world.tools.effects_of(&run), [input.clone(), input]);
}

async fn the_repeat_of_an_abandoned_read_is_made_afresh(world: World) {
    let server = world.serve().await;
    world.tools.hold_replies();
    let script = "begin-tool lookup; gate sent; abandon-tool; begin-tool charge; tool lookup";
    let run = server.start(script).await;
    world.tools.called(1).await;
    world.workspace.touch("sent");
    // By the time of the charge, the Runner knows that the read was given up.
    world.tools.called(2).await;
    world.tools.release();

    server.succeeded(&run).await;
    let tools = world.tools.calls().into_iter().map(|call| call.body["tool"].clone());
    assert_eq!(Vec::from_iter(tools), ["lookup", "charge", "lookup"]);
}

async fn an_abandoned_call_that_was_not_made_is_withdrawn(world: World) {
    world.configure("tools.charge.approval = true");
    let server = world.serve().await;
    let script = "begin-tool charge; gate asked; abandon-tool; gate paused; \
        begin-tool upsert; gate waiting; abandon-tool; gate resumed; tool upsert";
    let run = server.start(script).await;
    let viewer = server.follow(&run);
    let asked = decision(&server, &run).await;
    world.workspace.touch("asked");
    server.reaches(&run, "running").await;
    asked.answer(&server, true).await.expect(409);

    server.pause_agent(AGENT).await;
    world.workspace.touch("paused");
    server
        .run_when(&run, "to wait for the pause", |run| run["waiting_on"]["kind"] == "pause")
        .await;
    world.workspace.touch("waiting");
    let seen = viewer.when("two results", |seen| seen.named("tool_result").len() == 2).await;
    for result in seen.named("tool_result") {
        assert_eq!(result["result"]["code"], "call_withdrawn");
    }
    server.resume_agent(AGENT).await;
    assert!(world.tools.calls().is_empty());

    world.workspace.touch("resumed");
    assert_eq!(world.tools.effects_of(&server.succeeded(&run).await), [json!({})]);
}

async fn a_turn_does_not_end_before_its_call_is_settled(world: World) {
    let server = world.serve().await;
    for (ending, status) in [("text bye", "succeeded"), ("text bye; gate never", "failed")] {
        world.tools.hold_replies();
        let calls = world.tools.calls().len();
        let run = server.start(&format!("begin-tool charge; gate {status}; {ending}")).await;
        world.tools.called(calls + 1).await;
        world.workspace.touch(status);
        server.follow(&run).reads("bye").await;
        if status == "failed" {
            let agent = world.cast(&server, &run).await.agent;
            agent.signal(SIGKILL);
            server
                .follow(&run)
                .when("the agent's exit", |seen| {
                    seen.named("runner").iter().any(|event| event["event_type"] == "session.failed")
                })
                .await;
        }
        assert_eq!(server.show(&run).await["status"], "running");
        world.tools.release();

        server.reaches(&run, status).await;
        assert_eq!(server.transcript(&run).await[1]["text"], Tools::result(&json!({})).to_string());
    }
}
