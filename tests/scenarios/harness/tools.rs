//! The tools' endpoint, with a ledger of their effects that the product cannot reach.
//!
//! A call to any tool is an effect, whatever its key, except that `upsert` has one for each key
//! and `lookup` has none.

use std::collections::VecDeque;
use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{HttpRequest, HttpResponse, web};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::eventually;
use super::web::Web;

pub struct Tools {
    web: Web,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    holding: watch::Sender<bool>,
}

#[derive(Default)]
struct Ledger {
    calls: Vec<Call>,
    effects: Vec<Call>,
    refusals: VecDeque<u16>,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub headers: HeaderMap,
    pub body: Value,
}

impl Call {
    pub fn key(&self) -> &str {
        self.headers.get("idempotency-key").unwrap().to_str().unwrap()
    }
}

impl Tools {
    pub(super) fn start() -> Self {
        let shared = Arc::new(Shared::default());
        let data = web::Data::from(shared.clone());
        let web = Web::serve(move |routes| {
            routes.app_data(data.clone()).route("/call", web::post().to(call));
        });
        Self { web, shared }
    }

    /// The `url` of every tool.
    pub fn url(&self) -> String {
        format!("{}/call", self.web.url)
    }

    /// The result of a call with this input.
    pub fn result(input: &Value) -> Value {
        json!({ "did": input })
    }

    /// Calls take effect, but get no reply until [`release`](Self::release).
    pub fn hold_replies(&self) {
        self.shared.holding.send_replace(true);
    }

    pub fn release(&self) {
        self.shared.holding.send_replace(false);
    }

    /// The next call gets this status, and has no effect.
    pub fn refuse_next(&self, status: u16) {
        self.shared.ledger.lock().refusals.push_back(status);
    }

    /// Every request so far.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.ledger.lock().calls.clone()
    }

    /// Waits until there have been so many requests.
    pub async fn called(&self, count: usize) -> Vec<Call> {
        let enough = async || Some(self.calls()).filter(|calls| calls.len() >= count);
        eventually(&format!("tool call {count}"), enough).await
    }

    /// The input of each call of this run that took effect.
    pub fn effects_of(&self, run: &super::Run) -> Vec<Value> {
        let ledger = self.shared.ledger.lock();
        let effects = ledger.effects.iter().filter(|call| call.body["run"] == run["id"]);
        effects.map(|call| call.body["input"].clone()).collect()
    }
}

impl Ledger {
    /// Returns the status of a refusal.
    fn record(&mut self, call: &Call) -> Option<u16> {
        self.calls.push(call.clone());
        let refusal = self.refusals.pop_front();
        let takes_effect = match call.body["tool"].as_str() {
            Some("lookup") => false,
            Some("upsert") => self.effects.iter().all(|earlier| earlier.key() != call.key()),
            _ => true,
        };
        if takes_effect && refusal.is_none() {
            self.effects.push(call.clone());
        }
        refusal
    }
}

async fn call(
    shared: web::Data<Shared>,
    request: HttpRequest,
    body: web::Json<Value>,
) -> HttpResponse {
    let call = Call { headers: request.headers().clone(), body: body.0 };
    let refusal = shared.ledger.lock().record(&call);
    shared.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
    match refusal {
        Some(status) => HttpResponse::build(StatusCode::from_u16(status).unwrap()).body("refused"),
        None => HttpResponse::Ok().json(Tools::result(&call.body["input"])),
    }
}
