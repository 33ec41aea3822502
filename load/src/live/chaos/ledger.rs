//! The tools' endpoint, which keeps its own account of every request and every effect.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web};
use anyhow::Result;
use holdover_storage::CallId;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::breach::{Breach, Record};
use super::script::{Call, Tool};
use crate::live::tool::Endpoint;

#[derive(Deserialize)]
struct Body {
    call: CallId,
    input: Call,
}

struct Request {
    body: Body,
    key: String,
    at: Timestamp,
    /// False if its key was void.
    took_effect: bool,
}

#[derive(Default)]
pub struct Book {
    requests: Vec<Request>,
    void_keys: HashSet<String>,
    /// Once for each time that the operator said "not happened".
    cleared: Vec<CallId>,
    /// When the operator first asked for a call that needs its leave, by label.
    allowed: HashMap<String, Timestamp>,
}

pub struct Ledger {
    pub book: Arc<Mutex<Book>>,
    endpoint: Endpoint,
}

impl Ledger {
    pub fn start() -> Result<Self> {
        let book = Arc::<Mutex<Book>>::default();
        let shared = web::Data::from(book.clone());
        let endpoint = Endpoint::start(move |routes| {
            routes
                .app_data(shared.clone())
                .route("/call", web::post().to(call))
                .route("/receipt", web::post().to(receipt));
        })?;
        Ok(Self { book, endpoint })
    }

    /// The tools' tables, and their names as an agent's `tools`.
    pub fn config(&self) -> (String, Value) {
        let url = &self.endpoint.url;
        let tools = [
            (Tool::Once, "effect = 'once'".into()),
            (Tool::Traceable, format!("effect = 'once'\nreceipt_url = '{url}/receipt'")),
            (Tool::Idempotent, "effect = 'idempotent'".into()),
            (Tool::Read, "effect = 'read'".into()),
            (Tool::Guarded, "effect = 'idempotent'\napproval = true".into()),
        ];
        let table = |(tool, rest): &(Tool, String)| {
            format!("[tools.{tool}]\nurl = '{url}/call'\ntimeout = '5s'\n{rest}\n")
        };
        (tools.iter().map(table).collect(), tools.iter().map(|(tool, _)| json!(tool)).collect())
    }
}

fn key(request: &HttpRequest) -> String {
    let header = request.headers().get("idempotency-key");
    header.and_then(|key| key.to_str().ok()).unwrap_or_default().to_owned()
}

async fn call(
    book: web::Data<Mutex<Book>>,
    request: HttpRequest,
    body: web::Json<Body>,
) -> HttpResponse {
    let input = body.input.clone();
    let (first, took_effect) = {
        let (mut book, key) = (book.lock(), key(&request));
        let (first, took_effect) =
            (book.requests_for(&input).is_empty(), !book.void_keys.contains(&key));
        book.requests.push(Request { body: body.0, key, at: Timestamp::now(), took_effect });
        (first, took_effect)
    };
    sleep(Duration::from_millis(input.delay_ms)).await;
    // A 4xx for a void key would be a receipt, and would pass for the later attempt's too.
    if !took_effect || first && input.fails {
        return HttpResponse::InternalServerError().finish();
    }
    HttpResponse::Ok().json(input.result())
}

async fn receipt(
    book: web::Data<Mutex<Book>>,
    request: HttpRequest,
    body: web::Json<Body>,
) -> HttpResponse {
    let (mut book, key) = (book.lock(), key(&request));
    if book.requests.iter().any(|request| request.key == key && request.took_effect) {
        return HttpResponse::Ok().json(json!({ "found": true, "result": body.input.result() }));
    }
    book.void_keys.insert(key);
    HttpResponse::Ok().json(json!({ "found": false, "voided": true }))
}

impl Book {
    fn requests_for(&self, call: &Call) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.body.input.label == call.label).collect()
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    pub fn allow(&mut self, call: &Call) {
        self.allowed.entry(call.label.clone()).or_insert_with(Timestamp::now);
    }

    /// What an honest operator says of a call whose outcome is unknown.
    pub fn testify(&mut self, call: CallId) -> Value {
        match self.requests.iter().find(|request| request.body.call == call && request.took_effect)
        {
            Some(request) => json!({ "action": "happened", "result": request.body.input.result() }),
            None => {
                self.cleared.push(call);
                json!({ "action": "not_happened" })
            }
        }
    }

    /// `due` says that its run has succeeded.
    pub fn judge(&self, call: &Call, guard: Option<Breach>, due: bool, record: &Record) {
        let (label, requests) = (&call.label, self.requests_for(call));
        let effects: Vec<_> = requests.iter().filter(|request| request.took_effect).collect();
        let Some(first) = effects.first() else {
            if due && !call.denied {
                record.breach(Breach::EffectsLost, format_args!("{label} was never made"));
            }
            return;
        };
        let cleared = self.cleared.iter().filter(|call| **call == first.body.call).count();
        let repeated = match call.tool {
            Tool::Once | Tool::Traceable => effects.len() > 1 + cleared,
            Tool::Idempotent | Tool::Guarded => {
                effects.iter().any(|effect| effect.key != first.key)
            }
            Tool::Read => false,
        };
        if repeated {
            let (tool, times) = (call.tool, effects.len());
            record.breach(
                Breach::EffectsRepeated,
                format_args!("{label}, to {tool}, took effect {times} times"),
            );
        }
        if let Some(breach) = guard
            && self.allowed.get(label).is_none_or(|allowed| first.at < *allowed)
        {
            record.breach(breach, format_args!("{label} was made without leave"));
        }
    }

    /// When a call's nth request comes, it must have n stored attempts.
    pub fn judge_intents(&self, intents: &[(CallId, Timestamp)], record: &Record) {
        let mut made = HashMap::<CallId, usize>::new();
        for Request { body, at, .. } in &self.requests {
            let made = made.entry(body.call).and_modify(|made| *made += 1).or_insert(1);
            let stored = intents.iter().filter(|(call, stored)| *call == body.call && stored < at);
            if stored.count() < *made {
                record.breach(
                    Breach::CallsBeforeTheirIntent,
                    format_args!("request {made} of {}", body.input.label),
                );
            }
        }
    }
}
