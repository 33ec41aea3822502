//! Tools that are Rust functions, tested as an application would test its own.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use holdover::testing::{Called, Crash, Rig};
use holdover::{Builder, Call, Effect, Holdover, Receipt, Role, Runner, Status, Tool, ToolError};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::harness::{Value, json, until};

#[derive(Deserialize, JsonSchema)]
pub struct Amount {
    pub cents: u8,
}

/// The key of each call that a function got, by tool.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<HashMap<String, Vec<String>>>>);

impl Ledger {
    pub fn tool(&self, name: &str) -> Tool<Amount, u8> {
        let ledger = self.clone();
        Tool::new(name, "Pays.", move |Amount { cents }, call: Call| {
            let ledger = ledger.clone();
            async move {
                ledger.0.lock().entry(call.tool).or_default().push(call.key);
                match cents {
                    0 => Err(ToolError::failed("Nothing to pay.")),
                    1 => Err(std::io::Error::other("the bank hung up"))?,
                    2 => panic!("a bug in the tool"),
                    3 => pending().await,
                    _ => Ok(cents),
                }
            }
        })
    }

    /// Takes the keys so far.
    pub fn keys(&self, tool: &str) -> Vec<String> {
        self.0.lock().remove(tool).unwrap_or_default()
    }
}

pub fn cents(cents: u16) -> Value {
    json!({ "cents": cents })
}

#[tokio::test]
async fn each_way_that_a_function_ends_has_its_outcome() {
    let ledger = Ledger::default();
    let tools = ledger.clone();
    let setup = move |app: Builder| {
        let describe = async |_: Amount, call: Call| Ok(json!([call.company, call.metadata]));
        app.tool(tools.tool("pay"))
            .tool(tools.tool("hurried").timeout(Duration::from_millis(200)))
            .tool(tools.tool("guarded").needs_approval())
            .tool(Tool::new("describe", "Says whose call it is.", describe))
    };
    let mut rig = Rig::start(setup).await.unwrap();
    (rig.company, rig.metadata) = ("acme".into(), json!({ "user": 7 }));
    let call = async |tool, amount| rig.call(tool, &cents(amount)).await.unwrap();

    assert_eq!(call("describe", 9).await, Called::Result(json!(["acme", { "user": 7 }])));
    assert_eq!(call("guarded", 9).await, Called::Result(json!(9)));
    assert_eq!(call("pay", 0).await, Called::Error("Nothing to pay.".into()));
    let unfit = call("pay", 256).await;
    assert!(matches!(&unfit, Called::Error(it) if it.contains("does not fit")), "{unfit:?}");
    for (tool, mishap) in [("pay", 1), ("pay", 2), ("hurried", 3)] {
        assert_eq!(call(tool, mishap).await, Called::Held, "{tool} {mishap}");
    }
    assert_eq!(ledger.keys("pay").len(), 3, "the unfit call is not made, and none is repeated");

    let run = rig.run(r#"tool pay {"cents":5}; finish Paid."#).await.unwrap();
    let run = rig.holdover().wait(run.id).await.unwrap();
    assert_eq!(run.result.unwrap().summary.as_deref(), Some("Paid."));
    let run = rig.run("steered; steered").await.unwrap();
    let has_begun = async || rig.holdover().run(run.id).await.unwrap().started_at.is_some();
    until("the turn to begin", has_begun).await;
    for text in ["Left.", "Left.", "Right."] {
        rig.holdover().steer(run.id, text, Some(text)).await.unwrap();
    }
    rig.holdover().wait(run.id).await.unwrap();
    let messages = rig.holdover().transcript(run.id).await.unwrap().messages;
    let said = messages.into_iter().filter(|it| it.role == Role::Agent).map(|it| it.text);
    assert_eq!(Vec::from_iter(said), ["Left.", "Right."]);

    let run = rig.run("sleep 600000").await.unwrap();
    assert!(rig.holdover().stop(run.id).await.unwrap().stop.is_some());
    assert_eq!(rig.holdover().wait(run.id).await.unwrap().status, Status::Stopped);
}

#[tokio::test]
async fn a_crash_in_a_function_is_settled_by_its_effect_and_its_receipt() {
    let ledger = Ledger::default();
    let tools = ledger.clone();
    let setup = move |app: Builder| {
        let books = tools.clone();
        let lookup = move |call: Call| {
            let paid = books.0.lock().get("careful").is_some_and(|keys| keys.contains(&call.key));
            async move { Ok(if paid { Receipt::Found(99) } else { Receipt::Voided }) }
        };
        app.tool(tools.tool("once"))
            .tool(tools.tool("upsert").effect(Effect::Idempotent))
            .tool(tools.tool("careful").lookup(lookup))
    };
    let mut rig = Rig::start(setup).await.unwrap();
    let mut crash = async |tool, when| rig.call_through_crash(tool, &cents(9), when).await.unwrap();

    assert_eq!(crash("upsert", Crash::After).await, Called::Result(json!(9)));
    let keys = ledger.keys("upsert");
    assert!(matches!(&keys[..], [first, second] if first == second), "{keys:?}");

    assert_eq!(crash("careful", Crash::After).await, Called::Result(json!(99)));
    assert_eq!(ledger.keys("careful").len(), 1);
    assert_eq!(crash("careful", Crash::Before).await, Called::Result(json!(9)));
    let keys = ledger.keys("careful");
    assert!(matches!(&keys[..], [new] if new.ends_with("-2")), "{keys:?}");

    assert_eq!(crash("once", Crash::After).await, Called::Held);
    assert_eq!(ledger.keys("once").len(), 1);
}

#[tokio::test]
async fn a_short_token_is_refused_unless_only_this_machine_can_try_it() {
    // Nothing is bound: the address is only what the application says that it listens on.
    let error_of = async |token: &'static str, address: &str| {
        let variables = move |name: &str| match name {
            "HOLDOVER_TOKEN" => Some(token.into()),
            "HOLDOVER_KEY" | "DATABASE_URL" => Some(crate::harness::world::new_key()),
            _ => None,
        };
        let builder = Holdover::builder(Runner::command(["true"])).variables(variables);
        let started = builder.config("next_mistake = 1").start(address.parse().unwrap()).await;
        started.err().unwrap().to_string()
    };
    let (short, long) = ("fifteen-letters", "sixteen--letters");
    for (token, address, expected) in [
        (short, "0.0.0.0:80", "HOLDOVER_TOKEN must have at least 16 characters"),
        (short, "[::]:80", "HOLDOVER_TOKEN must have at least 16 characters"),
        (short, "127.0.0.1:80", "next_mistake"),
        (short, "[::1]:80", "next_mistake"),
        (long, "0.0.0.0:80", "next_mistake"),
    ] {
        let error = error_of(token, address).await;
        assert!(error.contains(expected), "{token} on {address}: {error}");
    }
}

#[tokio::test]
async fn a_wrong_setup_is_named_before_the_database_is_touched() {
    let ledger = Ledger::default();
    let key = crate::harness::world::new_key();
    let app = |config: &str| {
        let key = key.clone();
        let variables = move |name: &str| match name {
            "HOLDOVER_KEY" | "HOLDOVER_TOKEN" | "DATABASE_URL" => Some(key.clone()),
            _ => None,
        };
        Holdover::builder(Runner::command(["true"])).variables(variables).config(config)
    };
    let pay = || ledger.tool("pay");
    let no_receipt = async |_| Ok(Receipt::NotFound);
    for (builder, expected) in [
        (app("").prefix("agents"), "the prefix \"agents\" must be like /agents"),
        (app("").prefix("/{tenant}"), "must be like /agents"),
        (app("").tool(pay()).tool(pay()), "\"pay\": it was added twice"),
        (app("").tool(ledger.tool("pay up")), "\"pay up\": a tool's name has"),
        (app("").tool(pay().effect(Effect::Read).lookup(no_receipt)), "lookup is only for"),
        (app("tools.pay.url = 'http://t/'").tool(pay()), "tools.pay: the program already has"),
        (app("agents.a = { scripted = true, tools = ['payy'] }").tool(pay()), "mean `pay`?"),
    ] {
        let started = builder.start(([127, 0, 0, 1], 0).into()).await;
        let error = started.err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
