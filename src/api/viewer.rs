//! Who may follow a run: any caller that sees it, or the holder of a view token.
//!
//! A view token is sealed, not stored, so any server checks it and none has to clean it up.

use std::time::Duration;

use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use holdover_config::schema::Time;
use holdover_storage::{RunId, RunRecord, TokenId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::audience::Seat;
use super::auth::{Caller, bearer};
use super::problem::{Code, Problem};
use super::{Api, Reply, Shared, input};

pub(super) const VIEW_PREFIX: &str = "view_";
const PURPOSE: &str = "view";
const DEFAULT_SECONDS: u64 = 900;
const MAX_SECONDS: u64 = 3600;

#[derive(Serialize, Deserialize)]
struct Pass {
    run: RunId,
    expires_at: Timestamp,
    /// Revoking this revokes the pass.
    issuer: Option<TokenId>,
}

pub(super) struct Viewer {
    api: Shared,
    run: RunId,
    revocations: watch::Receiver<()>,
    /// The company token that it holds, or that made its view token.
    revocable: Option<TokenId>,
    expires_at: Option<Timestamp>,
}

impl Viewer {
    /// Checks the request's token, and finds the run.
    pub async fn admit(
        api: &Shared,
        request: HttpRequest,
        run: RunId,
    ) -> Result<(Self, RunRecord), Problem> {
        // Subscribed before the token is checked, so that no revocation falls in between.
        let revocations = api.controller.revocations();
        let mut viewer =
            Self { api: api.clone(), run, revocations, revocable: None, expires_at: None };
        let record = viewer.authenticate(&request).await?.run(api, run).await?;
        Ok((viewer, record))
    }

    /// For as long as it reads the run's log.
    pub fn take_seat(&self) -> Result<Seat, Problem> {
        self.api.audience.seat(self.run, self.api.controller.config())
    }

    /// Gives the caller as which the run may be read.
    async fn authenticate(&mut self, request: &HttpRequest) -> Result<Caller, Problem> {
        let Some(sealed) = bearer(request).and_then(|it| it.strip_prefix(VIEW_PREFIX)) else {
            let caller = Caller::of(&self.api, request).await?;
            self.revocable = caller.token();
            return Ok(caller);
        };
        let store = self.api.store()?;
        let pass: Pass = store.keyring.open_pass(PURPOSE, sealed).ok_or_else(Problem::bad_token)?;
        if pass.expires_at <= Timestamp::now() {
            return Err(expired());
        } else if let Some(issuer) = pass.issuer
            && !store.is_token_live(issuer).await?
        {
            return Err(Problem::bad_token());
        } else if pass.run != self.run {
            return Err(Problem::not_found("run"));
        }
        self.revocable = pass.issuer;
        self.expires_at = Some(pass.expires_at);
        Ok(Caller::Operator)
    }

    async fn check_token(&self) -> Result<(), Problem> {
        let Some(token) = self.revocable else { return Ok(()) };
        let read = self.api.store()?.is_token_live(token);
        let is_live = self.api.token_checks.is_live(token, read).await?;
        is_live.then_some(()).ok_or_else(Problem::bad_token)
    }

    /// Ends when the viewer may follow no longer, and says why.
    pub async fn dismissed(mut self) -> Problem {
        let left = self.expires_at.map(|at| Timestamp::now().duration_until(at));
        let left = left.map_or(Duration::MAX, |left| left.try_into().unwrap_or_default());
        let closing = self.api.closing.clone();
        let revoked = async {
            loop {
                let _ = self.revocations.changed().await;
                if let Err(problem) = self.check_token().await {
                    return problem;
                }
            }
        };
        tokio::select! {
            () = closing.cancelled() => Problem::exiting(),
            () = tokio::time::sleep(left) => expired(),
            problem = revoked => problem,
        }
    }
}

fn expired() -> Problem {
    Problem::new(Code::TokenExpired, "The view token has expired. Get a new one.")
}

/// Lets a web page read one run, and do nothing else.
#[derive(Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ViewToken {
    /// To be sent as a bearer token.
    pub token: String,
    /// The run that it is for.
    pub run: RunId,
    /// When it stops working, also for a stream that is open.
    #[schemars(with = "Time")]
    pub expires_at: Timestamp,
}

impl Api {
    pub(crate) async fn view_token(
        &self,
        caller: &Caller,
        run: RunId,
        seconds: u64,
    ) -> Result<ViewToken, Problem> {
        if !(1..=MAX_SECONDS).contains(&seconds) {
            return Err(Problem::invalid(format!("seconds: give 1 to {MAX_SECONDS}.")));
        }
        caller.run(self, run).await?;
        let expires_at = Timestamp::now() + Duration::from_secs(seconds);
        let issuer = caller.token();
        let sealed = self.store()?.seal_pass(PURPOSE, &Pass { run, expires_at, issuer }).await?;
        Ok(ViewToken { token: format!("{VIEW_PREFIX}{sealed}"), run, expires_at })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewViewToken {
    /// How long it lasts. By default, 900.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    #[serde(default, deserialize_with = "holdover_config::schema::count")]
    seconds: Option<u64>,
}

pub(super) async fn create_token(
    api: Shared,
    caller: Caller,
    run: Path<RunId>,
    body: Payload,
) -> Reply {
    let NewViewToken { seconds } = input::body(body).await?;
    let token = api.view_token(&caller, *run, seconds.unwrap_or(DEFAULT_SECONDS)).await?;
    Ok(HttpResponse::Created().insert_header(("cache-control", "no-store")).json(token))
}
