//! An agent for Paperclip's Runner that costs next to nothing: as much of the Codex app-server
//! protocol as the steps `say N` and `tool NAME` need.

use std::io::{BufWriter, Write, stdin, stdout};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::checker::word;

const THREAD: &str = "thread-1";
const TURN: &str = "turn-1";

/// Serves one turn on stdin and stdout, and returns when stdin closes.
pub fn serve() -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    let mut steps = Vec::new().into_iter();
    for line in stdin().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        let id = &message["id"];
        let mut send = |message: Value| anyhow::Ok(writeln!(out, "{message}")?);
        match message["method"].as_str() {
            Some("initialize") => send(json!({ "id": id, "result": {} }))?,
            Some("thread/start") => {
                send(json!({ "id": id, "result": { "thread": { "id": THREAD } } }))?;
            }
            Some("turn/start") => {
                let prompt = message["params"]["input"][0]["text"].as_str().context("no prompt")?;
                steps = Vec::from_iter(prompt.split(';').map(str::to_owned)).into_iter();
                let turn = json!({ "id": TURN, "status": "inProgress" });
                send(json!({ "id": id, "result": { "turn": turn } }))?;
                send(notice("turn/started", json!({ "turn": turn })))?;
                play(&mut steps, send)?;
            }
            Some(_) if id.is_null() => {}
            Some(_) => {
                let error = json!({ "code": -32601, "message": "method not found" });
                send(json!({ "id": id, "error": error }))?;
            }
            // A tool's result.
            None => play(&mut steps, send)?,
        }
        out.flush()?;
    }
    Ok(())
}

/// Plays up to the next tool call, or to the end of the turn.
fn play(
    steps: &mut std::vec::IntoIter<String>,
    mut send: impl FnMut(Value) -> Result<()>,
) -> Result<()> {
    while let Some(step) = steps.next() {
        let id = format!("step-{}", steps.len());
        match step.split_once(' ') {
            Some(("tool", name)) => {
                let call = json!({ "callId": id, "tool": name, "arguments": {} });
                let mut request = notice("item/tool/call", call);
                request["id"] = id.into();
                return send(request);
            }
            Some(("say", count)) => {
                let words: Vec<_> = (0..count.parse()?).map(word).collect();
                let item = |text: &str| {
                    let phase = "final_answer";
                    json!({ "item": { "type": "agentMessage", "id": id, "text": text, "phase": phase } })
                };
                send(notice("item/started", item("")))?;
                for word in &words {
                    send(notice(
                        "item/agentMessage/delta",
                        json!({ "itemId": id, "delta": word }),
                    ))?;
                }
                send(notice("item/completed", item(&words.concat())))?;
            }
            _ => bail!("there is no step {step:?}"),
        }
    }
    let turn = json!({ "id": TURN, "status": "completed", "error": null });
    send(notice("turn/completed", json!({ "turn": turn })))
}

fn notice(method: &str, mut params: Value) -> Value {
    (params["threadId"], params["turnId"]) = (THREAD.into(), TURN.into());
    json!({ "method": method, "params": params })
}
