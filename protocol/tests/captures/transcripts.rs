//! Every captured message is read, and written again as it was.

use std::collections::BTreeSet;

use holdover_protocol::ProtocolError;
use holdover_protocol::catalog::Catalog;
use holdover_protocol::codec::Codec;
use holdover_protocol::command::{
    Command, CommandResult, CommandType, Prepare, Prompt, Resolution, ToolResult,
};
use holdover_protocol::event::{Body, Event, TurnEnd};
use holdover_protocol::handshake::{Challenged, Hello, respond};
use holdover_protocol::message::{FromRunner, ToRunner};
use holdover_protocol::question::AnswerMode;
use serde_json::{Value, json};

use crate::capture::{Connection, all_transcripts, json, string, transcript, typed};
use crate::vectors::grant;

fn all_connections() -> impl Iterator<Item = Connection> {
    all_transcripts().into_iter().flatten()
}

fn bodies(name: &str) -> Vec<Body> {
    transcript(name)
        .iter()
        .flat_map(Connection::events)
        .map(|event| event.body().unwrap())
        .collect()
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key);
}

#[test]
fn every_hello_is_read_and_written_as_captured() {
    for Connection { hello, .. } in all_connections() {
        assert_eq!(json(&Hello::decode(&hello.to_string()).unwrap().encode()), hello);
    }
}

/// A transcript shows the lease token, so each reconnection can be played from both ends.
#[test]
fn every_reconnection_gives_the_captured_proofs() {
    let mut warm_and_plain = BTreeSet::new();
    for connections in all_transcripts() {
        let mut token = &Value::Null;
        for Connection { hello, challenge, response, welcome, .. } in &connections {
            if let Some(issued) = welcome["payload"].get("connectionLeaseToken") {
                token = issued;
                continue;
            }
            let hello = Hello::decode(&hello.to_string()).unwrap();
            let grant = grant(token, &challenge["payload"]);
            let nonce = typed(&challenge["payload"]["serverNonce"]);
            let (controller, ours) = Challenged::new(&hello, &grant, nonce);
            assert_eq!(json(&ours), *challenge);
            controller.verify(&response.to_string()).unwrap();
            assert_eq!(
                json(&respond(&hello, &grant.credential, &ours).unwrap().response),
                *response
            );
            warm_and_plain.insert(hello.claims.warm_transition_id.is_some());
        }
    }
    assert_eq!(warm_and_plain.len(), 2);
}

#[test]
fn every_welcome_is_read_and_written_as_captured() {
    for Connection { hello, mut welcome, .. } in all_connections() {
        let (codec, read) =
            Codec::welcomed(typed(&hello["payload"]), &welcome.to_string()).unwrap();
        if read.pending_commands.is_empty() {
            remove(&mut welcome["payload"], "pendingCommands");
        }
        assert_eq!(json(&codec.encode_to_runner(&ToRunner::Welcome(read.into()))), welcome);
    }
}

#[test]
fn every_frame_is_read_and_written_as_captured() {
    let mut kinds = BTreeSet::new();
    for connection in all_connections() {
        let codec = connection.codec();
        for (from_runner, mut frame) in connection.frames {
            let text = frame.to_string();
            let mut ours = json(&if from_runner {
                codec.encode_from_runner(&codec.decode_from_runner(&text).expect(&text))
            } else {
                codec.encode_to_runner(&codec.decode_to_runner(&text).expect(&text))
            });
            if frame["kind"] == "event" {
                // Each Runner makes up its own event ids.
                remove(&mut frame["payload"], "sourceEventId");
                remove(&mut ours["payload"], "sourceEventId");
                // Only Paperclip's Runner sends the goal and capability events of schema 2.
                if frame["payload"]["schemaVersion"] == 2 {
                    continue;
                }
            }
            assert_eq!(ours, frame);
            kinds.insert(string(&frame["kind"]).to_owned());
        }
    }
    assert_eq!(kinds.len(), 11, "every kind but `revoke` was captured: {kinds:?}");
}

#[test]
fn the_commands_that_we_build_equal_those_captured() {
    for connection in all_connections() {
        for captured in connection.payloads("command") {
            let mut captured: Command = typed(captured);
            let mut theirs = captured.payload.to_value();
            let payload = match captured.kind {
                CommandType::RunPrepare | CommandType::RunAttach => {
                    // Optional, and `never` is the only value that a Runner takes.
                    if let Some(provider) = theirs.get_mut("provider") {
                        remove(provider, "approvalPolicy");
                    }
                    let mut prepare: Prepare = typed(&theirs);
                    prepare.authorized_tools =
                        prepare.authorized_tools.map(|tools| Catalog::new(tools.operations));
                    json!(prepare)
                }
                CommandType::TurnStart => json!(typed::<Prompt>(&theirs)),
                CommandType::ToolResult => json!(typed::<ToolResult>(&theirs)),
                CommandType::RequestResolve => json!(typed::<Resolution>(&theirs)),
                _ => theirs.clone(),
            };
            // As values, since the order of keys means nothing.
            assert_eq!(payload, theirs);
            captured.payload = payload.clone().into();
            let issued = captured.issued_at.parse().unwrap();
            let ours = Command::new(captured.controller_seq, captured.kind, &payload, issued);
            assert_eq!(Command { command_id: captured.command_id.clone(), ..ours }, captured);
        }
    }
}

#[test]
fn every_event_has_a_body() {
    for event in all_connections().flat_map(|connection| connection.events()) {
        let body = event.body().unwrap_or_else(|error| panic!("{error}: {event:?}"));
        assert_ne!(body, Body::Usage(None), "{event:?}");
    }
}

#[test]
fn a_codex_turn_reads_as_text_tool_calls_and_usage() {
    let (mut streamed, mut messages, mut tools, mut usage) =
        (String::new(), vec![], vec![], vec![]);
    for body in bodies("turn-codex") {
        match body {
            Body::Delta(delta) => streamed += &delta.text,
            Body::Message(message) => messages.push(message.text),
            Body::ToolCall(call) => tools.push(call.operation_id),
            Body::Usage(Some(report)) => {
                usage.push((report.cumulative.input_tokens, report.cumulative.output_tokens))
            }
            _ => {}
        }
    }
    assert_eq!(messages, ["w0 w1 w2 ", "w0 w1 "]);
    assert_eq!(streamed, messages.concat());
    assert_eq!(tools, ["get_task_context", "paperclip_finish"]);
    assert_eq!(usage, [(100, 20), (200, 40), (300, 60)]);
}

#[test]
fn each_way_for_a_turn_to_end_is_told_apart() {
    for (name, end) in [
        ("turn-codex", TurnEnd::Completed),
        ("turn-interrupt", TurnEnd::Interrupted),
        ("provider-crash", TurnEnd::Failed { reason: None }),
    ] {
        let mut bodies = bodies(name);
        bodies
            .retain(|body| matches!(body, Body::TurnStarted | Body::TurnEnded(_) | Body::Terminal));
        assert_eq!(
            bodies[..3],
            [Body::TurnStarted, Body::TurnEnded(end), Body::Terminal],
            "{name}"
        );
    }
}

#[test]
fn a_question_has_its_options_and_a_bad_answer_its_failure() {
    let asked = bodies("question").into_iter().find_map(|body| match body {
        Body::Questions(asked) => Some(asked),
        _ => None,
    });
    let question = &asked.unwrap().questions[0];
    let labels: Vec<_> = question.options.iter().map(|option| option.label.as_str()).collect();
    assert_eq!((question.answer_mode, labels), (AnswerMode::SingleSelect, vec!["Red", "Blue"]));

    let connections = transcript("question");
    let results = connections[0].payloads("command_result").map(typed::<CommandResult>);
    let answers = results.filter(|result| result.command_type == CommandType::RequestResolve);
    assert_eq!(answers.map(|result| result.failure().is_some()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_tool_call_whose_input_was_altered_is_refused() {
    let connections = transcript("turn-codex");
    let call =
        connections[0].events().find(|event| event.event_type == "semantic_tool.input").unwrap();
    let mut payload = json(call.payload.get());
    payload["semantic_tool"]["input"]["amount"] = 1.into();
    let altered = Event { payload: serde_json::value::to_raw_value(&payload).unwrap(), ..call };
    assert_eq!(altered.body(), Err(ProtocolError::Digest));
}

#[test]
fn a_frame_for_another_run_version_or_direction_is_refused() {
    let connection = transcript("turn-codex").remove(0);
    let codec = connection.codec();
    let decode = |from_runner: bool, frame: &Value| match from_runner {
        true => codec.decode_from_runner(&frame.to_string()).map(drop::<FromRunner>),
        false => codec.decode_to_runner(&frame.to_string()).map(drop),
    };
    let ids = [
        "runnerInstanceId",
        "environmentLeaseId",
        "runId",
        "normalizedSessionId",
        "turnId",
        "itemId",
    ];
    for (from_runner, frame) in &connection.frames {
        let with = |key: &str, value: Value| {
            let mut frame = frame.clone();
            frame[key] = value;
            decode(*from_runner, &frame)
        };
        for id in ids {
            assert_eq!(with(id, "other".into()), Err(ProtocolError::Identity));
        }
        assert_eq!(with("version", 1.into()), Err(ProtocolError::Version));
        assert!(matches!(decode(!from_runner, frame), Err(ProtocolError::Unexpected(_))));
    }
}
