//! The API as an application in another language uses it.

mod decisions;
mod document;
mod node;
mod repeats;
mod viewing;
mod webhooks;

use crate::harness::{Api, Run, Value, json};

async fn company_token(api: &Api, company: &str, access: &str) -> Value {
    api.post("/v1/admin/tokens", json!({ "company": company, "access": access })).await.expect(201)
}

/// The API as the holder of a new view token has it.
async fn viewer_of(api: &Api, run: &Run, body: Value) -> Api {
    holder_of(api, &api.post(&format!("/v1/runs/{run}/view-tokens"), body).await.expect(201))
}

fn holder_of(api: &Api, token: &Value) -> Api {
    api.with_token(token["token"].as_str().unwrap())
}
