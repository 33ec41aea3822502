//! Signing a request as Standard Webhooks describes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use holdover_config::SigningSecret;
use reqwest::RequestBuilder;
use sha2::Sha256;

/// Gives the request its JSON body and, if there is a secret, that body's signature.
pub(crate) fn with_body(
    request: RequestBuilder,
    id: &str,
    body: String,
    secret: Option<&SigningSecret>,
) -> RequestBuilder {
    let request = request.header("content-type", "application/json");
    let Some(secret) = secret else { return request.body(body) };
    let timestamp = jiff::Timestamp::now().as_second();
    let mac = Hmac::<Sha256>::new_from_slice(&secret.key()).expect("HMAC takes any key");
    let mac = mac.chain_update(format!("{id}.{timestamp}.")).chain_update(&body).finalize();
    request
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{}", STANDARD.encode(mac.into_bytes())))
        .body(body)
}
