//! The tools' endpoint, which writes every request into the ledger.

use std::sync::Arc;
use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web};
use anyhow::Result;
use holdover_storage::CallId;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::ledger::Ledger;
use super::script::{Call, Tool};
use crate::live::tool::Endpoint;

pub struct Tools {
    pub ledger: Arc<Mutex<Ledger>>,
    endpoint: Endpoint,
}

impl Tools {
    pub fn start() -> Result<Self> {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let shared = web::Data::from(ledger.clone());
        let endpoint = Endpoint::start(move |routes| {
            routes
                .app_data(shared.clone())
                .route("/call", web::post().to(call))
                .route("/receipt", web::post().to(receipt));
        })?;
        Ok(Self { ledger, endpoint })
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

#[derive(Deserialize)]
struct Body {
    call: CallId,
    input: Call,
}

fn key(request: &HttpRequest) -> &str {
    request.headers().get("idempotency-key").and_then(|key| key.to_str().ok()).unwrap_or_default()
}

async fn call(
    ledger: web::Data<Mutex<Ledger>>,
    request: HttpRequest,
    body: web::Json<Body>,
) -> HttpResponse {
    let Body { call, input } = &*body;
    let succeeds = ledger.lock().enter(*call, input, key(&request));
    sleep(Duration::from_millis(input.delay_ms)).await;
    // Not a 4xx for a void key: that would be a receipt, and would pass for the later attempt's too.
    match succeeds {
        true => HttpResponse::Ok().json(input.result()),
        false => HttpResponse::InternalServerError().finish(),
    }
}

async fn receipt(
    ledger: web::Data<Mutex<Ledger>>,
    request: HttpRequest,
    body: web::Json<Body>,
) -> HttpResponse {
    HttpResponse::Ok().json(match ledger.lock().find_or_void(key(&request)) {
        true => json!({ "found": true, "result": body.input.result() }),
        false => json!({ "found": false, "voided": true }),
    })
}
