//! Commands and the scripted agent, on one undisturbed connection.

use holdover_protocol::command::CommandStatus;
use holdover_protocol::command::CommandType::*;
use holdover_protocol::event::{Body, TurnEnd};
use holdover_protocol::message::ToRunner;
use serde_json::json;

use crate::controller::{Controller, payload, text, types, words};
use crate::sandbox::{Sandbox, start};

#[test]
fn a_whole_turn_then_a_shutdown() {
    let (sandbox, mut runner, mut controller, mut link) = start(&[]);
    let session = link.execute(SessionOpen, json!({}));
    assert_eq!(
        (&session["status"], &session["processId"]),
        (&json!("started"), &json!(runner.id()))
    );

    link.start_turn("say 2; tool lookup {\"q\":\"a;b\"}\necho; usage 10 5 0.25; finish All done");
    let events = link.until("item.completed");
    let expected = "session.started turn.accepted turn.started item.started item.delta item.delta";
    assert_eq!(types(&events), format!("{expected} item.completed"));
    assert_eq!(text(&events), "w0 w1 ");
    assert_eq!(payload(&events[6]).get("text"), None);

    let call = link.tool_call();
    assert_eq!((call.operation_id.as_str(), &call.input), ("lookup", &json!({ "q": "a;b" })));
    assert_eq!(link.answer(&call, json!({ "n": 1 })).result["status"], "delivered");
    assert_eq!(link.answer(&call, json!({ "n": 1 })).result["status"], "duplicate");
    assert!(link.answer(&call, json!({ "n": 2 })).failure().is_some());
    assert_eq!(text(&link.until("item.completed")), r#"{"n":1}"#);

    let Body::Usage(Some(usage)) = link.next_of("usage.reported") else { panic!("no usage") };
    assert_eq!((usage.cumulative.output_tokens, usage.cumulative.provider_cost_usd), (5, 0.25));

    let finish = link.tool_call();
    let criterion = |id| json!({ "criterionId": id, "status": "satisfied", "evidenceRefs": [] });
    let result = json!({
        "schema": "paperclip.run_result.v1", "reportedWorkDisposition": "done", "summary": "All done",
        "completionClaim": {
            "contractRevision": "7", "objectiveSatisfied": true,
            "criteria": [criterion("tests"), criterion("docs")], "remainingWork": [],
        },
        "evidence": [], "verification": [], "attentionRequests": [], "artifacts": [],
    });
    assert_eq!((finish.operation_id.as_str(), &finish.input), ("paperclip_finish", &result));
    link.answer(&finish, json!({}));
    let events = link.until("run.terminal");
    assert_eq!(types(&events), "semantic_tool.result turn.completed run.terminal");
    assert_eq!(payload(&events[2])["reportedWorkDisposition"], "done");

    assert_eq!(link.execute(RunnerDrain, json!({}))["retainedEventsDrained"], true);
    assert_eq!(link.attempt(SessionGoalGet, json!({})).status, CommandStatus::Rejected);
    assert_eq!(link.execute(SessionClose, json!({}))["status"], "closed");
    let result = link.attempt(RunnerShutdown, json!({}));
    assert_eq!(link.event().event_type, "session.closed");
    link.send(ToRunner::result_ack(&result, None));
    assert_eq!(runner.exit_code(), Some(0));
    assert_eq!(sandbox.launch(&mut controller, &[]).exit_code(), Some(0));
}

#[test]
fn a_question_takes_only_a_fitting_answer() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    link.start_turn("ask; echo; block");
    let Body::Questions(asked) = link.next_of("runtime_request.created") else { unreachable!() };
    assert_eq!(asked.questions[0].options[1].label, "Blue");
    let mut resolve = |answers| {
        let response = json!({ "schema": "paperclip.question_response.v1", "answers": answers });
        link.attempt(RequestResolve, json!({ "requestId": asked.request_id, "response": response }))
    };
    assert!(resolve(json!({ "other": { "text": "x" } })).failure().is_some());
    assert!(resolve(json!({ "color": { "selectedOptionIds": ["option-3"] } })).failure().is_some());
    assert_eq!(resolve(json!({ "color": { "selectedOptionIds": ["option-2"] } })).failure(), None);
    assert_eq!(text(&link.until("item.completed")), r#"{"selectedOptionIds":["option-2"]}"#);
    let block = link.tool_call();
    assert_eq!(block.operation_id, "paperclip_block");
    assert_eq!(block.input["completionClaim"]["criteria"][0]["status"], "unknown");
}

#[test]
fn a_steer_reaches_an_active_turn_even_before_it_listens() {
    let (sandbox, _runner, _controller, mut link) = start(&[]);
    assert!(link.attempt(TurnSteer, json!({ "text": "idle" })).failure().is_some());
    link.start_turn("gate go; steered");
    link.execute(TurnSteer, json!({ "text": "turn left" }));
    assert!(link.attempt(TurnStart, json!({ "text": "say 1" })).failure().is_some());
    sandbox.open_gate("go");
    assert_eq!(text(&link.until("run.terminal")), "turn left");
}

#[test]
fn an_interrupt_ends_a_message_or_a_tool_call_and_leaves_the_agent_usable() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    link.start_turn("say 5 gate never after 1");
    link.until("item.delta");
    assert_eq!(link.execute(TurnInterrupt, json!({}))["status"], "interrupt_requested");
    assert_eq!(types(&link.until("run.terminal")), "item.completed turn.interrupted run.terminal");
    assert_eq!(link.execute(TurnInterrupt, json!({}))["status"], "already_settled");

    link.start_turn("tool lookup; say 1");
    let call = link.tool_call();
    link.execute(RunCancel, json!({}));
    assert!(link.answer(&call, json!({})).failure().is_some());
    assert_eq!(types(&link.until("run.terminal")), "turn.interrupted run.terminal");
}

#[test]
fn only_a_stop_ends_a_hung_turn() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    let turn = link.start_turn("hang")["providerTurnId"].clone();
    link.until("turn.started");
    link.execute(TurnInterrupt, json!({}));
    assert_eq!(link.execute(SessionSnapshot, json!({}))["activeProviderTurnId"], turn);
    assert_eq!(link.execute(TurnStop, json!({}))["status"], "stopped");

    let events = link.turn("history");
    assert!(types(&events).starts_with("session.resumed turn.accepted"));
    assert_eq!(text(&events), r#"["hang"]"#);
}

#[test]
fn a_bad_step_fails_the_turn_when_it_is_reached() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    link.start_turn("say 1; dance now; say 1");
    assert_eq!(text(&link.until("item.completed")), "w0 ");
    let reason = Some("cannot read step 2 (`dance now`): there is no such step".into());
    assert_eq!(link.event().body(), Ok(Body::TurnEnded(TurnEnd::Failed { reason })));
    assert_eq!(payload(&link.event())["runTerminalState"], "failed");
}

#[test]
fn a_call_that_cannot_be_sent_is_an_error_to_the_agent() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    let long = json!({ "text": "x".repeat(490 * 1024) });
    let deep = "[".repeat(126) + &"]".repeat(126);
    for (call, code) in [
        ("missing".to_owned(), "unknown_tool"),
        (format!("lookup {long}"), "input_too_large"),
        (format!("lookup {deep}"), "input_too_large"),
        (r#"lookup {"a":1,"$serde_json::private::RawValue":1}"#.to_owned(), "reserved key"),
    ] {
        let said = text(&link.turn(&format!("tool {call}; echo")));
        assert!(said.starts_with("error: {") && said.contains(code), "{said}");
    }

    let input = json!({ "apiKey": "Bearer abc", "text": "é".repeat(200_000), "n": 1e21 });
    link.start_turn(&format!("tool lookup {input}"));
    assert!(link.tool_call().input == input);
}

#[test]
fn long_text_is_split_but_never_cut() {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let _runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.accept();
    let mut provider = sandbox.provider();
    provider["wholeMessages"] = true.into();
    link.prepare(provider);

    // JSON makes six bytes of each control character, and the `é`s straddle any even boundary.
    let word = "\u{1}".repeat(60_001) + &"é".repeat(70_000);
    let events = link.turn(&format!("text {word}\nsay 0"));
    assert!(text(&events) == word);
    let pieces = events.iter().filter_map(|event| match event.body().unwrap() {
        Body::Message(piece) => Some((piece.text, piece.more)),
        _ => None,
    });
    let (texts, more): (Vec<_>, Vec<_>) = pieces.unzip();
    assert!(texts.concat() == word);
    assert_eq!(more, [true, true, true, false, false]);
}

#[test]
fn text_streams_without_any_ack() {
    let (_sandbox, _runner, _controller, mut link) = start(&[]);
    assert_eq!(link.ping().streaming_window_bytes, Some(15 << 20));
    assert!(text(&link.turn("say 20000")) == words(20_000));
}

#[test]
fn only_a_known_provider_is_prepared_and_it_cannot_change() {
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    let _runner = sandbox.launch(&mut controller, &[]);
    let mut link = controller.accept();
    assert!(link.attempt(SessionOpen, json!({})).failure().is_some());
    assert!(link.attempt(RunPrepare, json!({ "provider": { "kind": "x" } })).failure().is_some());
    assert!(link.attempt(RunPrepare, json!(7)).failure().is_some());
    link.prepare(sandbox.provider());
    link.execute(SessionOpen, json!({}));
    link.prepare(sandbox.provider());
    let other = json!({ "provider": { "kind": "scripted", "cwd": "elsewhere" } });
    assert_eq!(link.attempt(RunPrepare, other).failure(), Some("the provider cannot be changed"));
}
