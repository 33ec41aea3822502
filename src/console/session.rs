//! The console's login. A session is sealed and not stored, so it is good on any server.
//!
//! It has two halves, and neither is of use alone. The cookie holds the token, where no script can
//! read it. The proof stays with the page, where no other origin can read it: a browser sends
//! cookies whoever asks, and to every port of a host.

use std::time::Duration;

use actix_web::http::header::{self, HeaderName};
use actix_web::{HttpRequest, HttpResponse};
use holdover_storage::Access;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;
use url::Url;
use uuid::Uuid;

use crate::api::{Api, Caller, Problem, Reply, Shared, bearer};

const PURPOSE: &str = "console";
const COOKIE: &str = "holdover_console";
const PROOF: HeaderName = HeaderName::from_static("holdover-console");
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How many of a request's cookies are tried, since each costs a decryption.
const MAX_COOKIES: usize = 16;

#[derive(Serialize, Deserialize)]
struct Session {
    /// Checked at each request like any other, so revoking it ends the session.
    token: String,
    proof: String,
    expires_at: Timestamp,
}

impl Session {
    fn admits(&self, proof: &str, now: Timestamp) -> bool {
        bool::from(self.proof.as_bytes().ct_eq(proof.as_bytes())) && now < self.expires_at
    }
}

fn text(request: &HttpRequest, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

/// The token that was given at the login, if the console's own page has sent this request.
pub(crate) fn session_token(api: &Api, request: &HttpRequest) -> Option<String> {
    let proof = text(request, PROOF)?;
    let lines = request.headers().get_all(header::COOKIE);
    // Another program's cookie on this host may be any bytes.
    let cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let ours = cookies.filter_map(|cookie| {
        str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.split_once('=')
    });
    ours.take(MAX_COOKIES)
        .filter_map(|(_, sealed)| api.controller.store().keyring.open_pass(PURPOSE, sealed))
        .find(|session: &Session| session.admits(proof, Timestamp::now()))
        .map(|session| session.token)
}

/// Only the page knows its scheme and port, since a proxy may change both.
fn cookie(request: &HttpRequest, value: &str, lifetime: Duration) -> (HeaderName, String) {
    let origin = text(request, header::ORIGIN).and_then(|origin| Url::parse(origin).ok());
    // Consoles on two ports of a host would otherwise sign each other out.
    let port = origin.as_ref().and_then(Url::port_or_known_default).unwrap_or_default();
    let secure = if origin.is_some_and(|it| it.scheme() == "https") { "; Secure" } else { "" };
    let seconds = lifetime.as_secs();
    let cookie =
        format!("{COOKIE}_{port}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    (header::SET_COOKIE, cookie)
}

pub(super) async fn open(api: Shared, request: HttpRequest) -> Reply {
    let token = bearer(&request).ok_or_else(Problem::bad_token)?.to_owned();
    let caller = Caller::of_token(&api, &token).await?;
    let read_only = matches!(&caller, Caller::Company(token) if token.access == Access::Read);
    let proof = Uuid::new_v4().to_string();
    let session = Session { token, proof, expires_at: Timestamp::now() + LIFETIME };
    let sealed = api.store()?.seal_pass(PURPOSE, &session).await?;
    Ok(HttpResponse::Ok()
        .insert_header(cookie(&request, &sealed, LIFETIME))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(json!({ "proof": session.proof, "company": caller.scope(), "read_only": read_only })))
}

pub(super) async fn close(request: HttpRequest) -> HttpResponse {
    HttpResponse::NoContent().insert_header(cookie(&request, "", Duration::ZERO)).finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_at_its_time_whatever_the_browser_keeps() {
        let opened = Timestamp::UNIX_EPOCH;
        let session =
            Session { token: "token".into(), proof: "proof".into(), expires_at: opened + LIFETIME };
        assert!(session.admits("proof", opened + LIFETIME / 2));
        assert!(!session.admits("proof", opened + LIFETIME));
    }
}
