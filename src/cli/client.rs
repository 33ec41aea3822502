//! The HTTP API, as the commands use it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdover_config::is_loopback;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::terminal;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// An event stream that is silent for this long is opened again, in case its server is frozen.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot reach {url} ({cause}). Check that a server is running at HOLDOVER_URL")]
    Unreachable { url: Url, cause: String },
    #[error("lost the connection to {url} ({cause})")]
    Cut { url: Url, cause: String },
    #[error("{detail} ({code}){}", remedy(code))]
    Refused { status: StatusCode, code: String, detail: String },
    #[error("{url} answered {status}, but not as Holdover does. Check HOLDOVER_URL")]
    Foreign { url: Url, status: StatusCode },
}

impl ApiError {
    /// Whether a deploy or a failover would explain it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Cut { .. } => true,
            Self::Refused { status, .. } | Self::Foreign { status, .. } => {
                matches!(status.as_u16(), 502..=504)
            }
        }
    }

    /// Whether the request may have taken effect all the same.
    pub fn may_have_acted(&self) -> bool {
        match self {
            Self::Unreachable { .. } => false,
            Self::Refused { code, .. } => code == "database_unavailable",
            Self::Cut { .. } | Self::Foreign { .. } => self.is_transient(),
        }
    }
}

fn remedy(code: &str) -> &'static str {
    match code {
        "unauthorized" => ". Check HOLDOVER_TOKEN",
        "forbidden" => ". Set HOLDOVER_TOKEN to a token that may do this",
        "budget_spent" => ". `holdover budget` shows and changes it",
        "secret_missing" => ". `holdover secret set` stores it",
        "not_held" | "not_running" | "invalid_action" => ". See `holdover why`",
        "invalid_answer" => ". `holdover decisions` shows what was asked",
        _ => "",
    }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        Self::trusting(url, Some(token), None)
    }

    /// `ca_bundle` is PEM, and is trusted along with the system's roots.
    pub fn trusting(url: &str, token: Option<&str>, ca_bundle: Option<&str>) -> Result<Self> {
        // The URL is never quoted before it is known to hold no password.
        const FORM: &str = "HOLDOVER_URL must look like https://host[:port][/prefix]";
        let base = Url::parse(url).context(FORM)?;
        ensure!(matches!(base.scheme(), "http" | "https"), FORM);
        ensure!(base.username().is_empty() && base.password().is_none(), FORM);
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let mut bearer = HeaderValue::from_str(&format!("Bearer {token}"))
                .context("HOLDOVER_TOKEN holds a character that no token has")?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let mut http = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT)
            .read_timeout(SILENCE_LIMIT);
        if base.scheme() == "http" {
            // A machine without root certificates can still use plain HTTP.
            http = http.tls_certs_only([]);
        } else if let Some(pem) = ca_bundle {
            http = http.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, base })
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::POST, path)
    }

    /// Each part of `path` is one segment, whatever it holds. A URL cannot have `.` or `..` as one.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        Request { client: self, builder: self.http.request(method, url) }
    }

    pub fn cut(&self, cause: impl ToString) -> ApiError {
        ApiError::Cut { url: self.base.clone(), cause: cause.to_string() }
    }

    pub fn foreign(&self, status: StatusCode) -> ApiError {
        ApiError::Foreign { url: self.base.clone(), status }
    }

    pub fn failure(&self, error: reqwest::Error) -> ApiError {
        let connected = !error.is_connect();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        if connected {
            self.cut(cause)
        } else {
            ApiError::Unreachable { url: self.base.clone(), cause }
        }
    }
}

pub struct Request<'a> {
    client: &'a Client,
    builder: RequestBuilder,
}

impl Request<'_> {
    pub fn query(self, query: &impl Serialize) -> Self {
        Self { builder: self.builder.query(query), ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    /// Sends an object, without its null fields.
    pub fn body(self, body: &Value) -> Self {
        let mut body = body.clone();
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        Self { builder: self.builder.json(&body), ..self }
    }

    pub fn raw_json(self, json: Vec<u8>) -> Self {
        Self { builder: self.builder.body(json), ..self }.header("content-type", "application/json")
    }

    /// The reply's JSON, which is `{}` for a 204.
    pub async fn send(self) -> Result<Value, ApiError> {
        let client = self.client;
        let response = self.open().await?;
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(serde_json::json!({}));
        }
        let body = response.bytes().await.map_err(|error| client.failure(error))?;
        serde_json::from_slice(&body).ok().filter(Value::is_object).ok_or(client.foreign(status))
    }

    /// The reply's status, whatever it is.
    pub async fn status(self) -> Result<StatusCode, ApiError> {
        Ok(self.builder.send().await.map_err(|error| self.client.failure(error))?.status())
    }

    /// A successful reply, with its body unread.
    pub async fn open(self) -> Result<Response, ApiError> {
        #[derive(Deserialize)]
        struct Problem {
            code: String,
            detail: String,
        }
        let response = self.builder.send().await.map_err(|error| self.client.failure(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let Problem { code, detail } =
            response.json().await.map_err(|_| self.client.foreign(status))?;
        let detail = terminal::one_line(detail.trim_end_matches('.'));
        Err(ApiError::Refused { status, code, detail })
    }
}
