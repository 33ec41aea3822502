//! A careful tool endpoint: it checks signatures, keeps receipts, and can void a key.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use actix_web::web::{self, Bytes};
use actix_web::{HttpRequest, HttpResponse};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use super::web::Web;

pub struct Bank {
    pub books: Arc<Mutex<Books>>,
    web: Web,
}

#[derive(Default)]
pub struct Books {
    /// What is to go wrong with the next payments.
    pub mishaps: VecDeque<Mishap>,
    /// Whether a lookup that finds nothing voids the key.
    pub voids: bool,
    /// The input of each payment that was made.
    pub payments: Vec<Value>,
    /// The key of each request to pay.
    pub keys: Vec<String>,
    /// Each key that is used up, with its receipt unless it is void.
    receipts: BTreeMap<String, Option<Value>>,
}

/// Either way the caller gets a gateway's 504.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    RequestLost,
    ReplyLost,
}

impl Bank {
    /// Answers 401 to whatever the official library does not find signed with `secret`.
    pub fn start(secret: &str) -> Self {
        let books = Arc::new(Mutex::default());
        let state = (web::Data::from(books.clone()), web::Data::new(Webhook::new(secret).unwrap()));
        let web = Web::serve(move |routes| {
            routes.app_data(state.0.clone()).app_data(state.1.clone());
            routes.route("/{action}", web::post().to(serve));
        });
        Self { books, web }
    }

    /// The keys of a `once` tool that pays here.
    pub fn tool(&self) -> String {
        format!("url = '{0}/pay'\nreceipt_url = '{0}/receipt'", self.web.url)
    }
}

async fn serve(
    books: web::Data<Mutex<Books>>,
    webhook: web::Data<Webhook>,
    request: HttpRequest,
    body: Bytes,
) -> HttpResponse {
    let headers = request.headers().iter().map(|(name, value)| {
        (name.as_str().parse().unwrap(), value.as_bytes().try_into().unwrap())
    });
    let headers: HeaderMap = headers.collect();
    if let Err(error) = webhook.verify(&body, &headers) {
        return HttpResponse::Unauthorized().body(error.to_string());
    }
    let key = headers["idempotency-key"].to_str().unwrap().to_owned();
    match request.path() {
        "/pay" => books.lock().pay(key, &serde_json::from_slice(&body).unwrap()),
        _ => HttpResponse::Ok().json(books.lock().look_up(key)),
    }
}

impl Books {
    fn pay(&mut self, key: String, call: &Value) -> HttpResponse {
        self.keys.push(key.clone());
        let mishap = self.mishaps.pop_front();
        if self.receipts.get(&key) == Some(&None) {
            return HttpResponse::Gone().body("that key is void");
        }
        let receipt = json!({ "paid": call["input"] });
        if mishap != Some(Mishap::RequestLost) {
            self.payments.push(call["input"].clone());
            self.receipts.insert(key, Some(receipt.clone()));
        }
        match mishap {
            Some(_) => HttpResponse::GatewayTimeout().finish(),
            None => HttpResponse::Ok().json(receipt),
        }
    }

    fn look_up(&mut self, key: String) -> Value {
        if self.voids {
            self.receipts.entry(key.clone()).or_default();
        }
        match self.receipts.get(&key) {
            Some(Some(receipt)) => json!({ "found": true, "result": receipt }),
            Some(None) => json!({ "found": false, "voided": true }),
            None => json!({ "found": false }),
        }
    }
}
