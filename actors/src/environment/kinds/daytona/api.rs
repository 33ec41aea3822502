//! The calls that Holdover makes of Daytona's API, and of the toolbox in each sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use holdover_config::{Network, Secret};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::environment::kinds::redact::redact;
use crate::environment::{Fault, MAX_REPLY_BYTES};
use crate::http::{explain, read_at_most};

const CALL_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sandbox {
    pub id: String,
    /// Text, because Daytona adds states.
    pub state: Option<String>,
    pub error_reason: Option<String>,
    pub auto_stop_interval: Option<f64>,
    pub auto_delete_interval: Option<f64>,
    pub toolbox_proxy_url: String,
}

#[derive(Deserialize)]
pub(super) struct Preview {
    pub url: Url,
    pub token: Secret,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Executed {
    pub exit_code: Option<i32>,
    /// Both stdout and stderr.
    pub result: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    /// In Daytona's own form, so not a proxy's doing.
    #[error("Daytona answered {status}: {message}")]
    Refused { status: StatusCode, message: String },
    #[error("Daytona answered {0}, but not as its API does")]
    Unrecognized(StatusCode),
    #[error("Daytona cannot be reached: {0}")]
    Unreachable(String),
}

impl ApiError {
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// Whether the sandbox does not exist. A path that the API lacks, as under a wrong `api_url`,
    /// gets a 404 too, which says nothing of any sandbox.
    fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::Refused { status: StatusCode::NOT_FOUND, message } if !message.starts_with("Cannot ")
        )
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        Self::new(error)
    }
}

#[derive(Clone)]
pub(super) struct Api {
    pub url: Url,
    pub key: Secret,
    pub network: Network,
    pub client: Client,
}

impl Api {
    pub async fn find(&self, name: &str) -> Result<Option<Sandbox>, ApiError> {
        match self.json(self.call(Method::GET, &[name])).await {
            Err(error) if error.is_absence() => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn create(&self, sandbox: &Value) -> Result<(), ApiError> {
        self.send(self.call(Method::POST, &[]).json(sandbox)).await.map(drop)
    }

    /// One of the calls that say everything in their path.
    pub async fn post(&self, sandbox: &Sandbox, action: &[&str]) -> Result<(), ApiError> {
        let path = [&[sandbox.id.as_str()], action].concat();
        self.send(self.call(Method::POST, &path).json(&json!({}))).await.map(drop)
    }

    pub async fn delete(&self, sandbox: &Sandbox) -> Result<(), ApiError> {
        match self.send(self.call(Method::DELETE, &[&sandbox.id])).await {
            Err(error) if error.is_absence() => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    pub async fn preview(&self, name: &str, port: u16) -> Result<Preview, ApiError> {
        self.json(self.call(Method::GET, &[name, "ports", &port.to_string(), "preview-url"])).await
    }

    pub async fn upload(
        &self,
        to: &Sandbox,
        path: &str,
        bytes: &[u8],
        limit: Duration,
    ) -> Result<(), ApiError> {
        let request = self.toolbox(to, ["files", "upload-v2"])?.query(&[("path", path)]);
        let request = request.header("content-type", "application/octet-stream");
        self.send(request.body(bytes.to_vec()).timeout(limit)).await.map(drop)
    }

    pub async fn execute(
        &self,
        within: &Sandbox,
        command: &str,
        variables: &BTreeMap<String, &str>,
        limit: Duration,
    ) -> Result<Executed, ApiError> {
        let body = json!({ "command": command, "envs": variables, "timeout": limit.as_secs() });
        let request = self.toolbox(within, ["process", "execute"])?;
        self.json(request.json(&body).timeout(limit + CALL_LIMIT)).await
    }

    fn call(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request(method, self.url.clone(), &[&["sandbox"], path].concat())
    }

    fn toolbox(
        &self,
        sandbox: &Sandbox,
        [group, verb]: [&str; 2],
    ) -> Result<RequestBuilder, ApiError> {
        let unusable =
            |why: &dyn ToString| ApiError::Unreachable(format!("its toolbox: {}", why.to_string()));
        let base = Url::parse(&sandbox.toolbox_proxy_url).map_err(|error| unusable(&error))?;
        self.network.admit(&base).map_err(|refused| unusable(&refused))?;
        Ok(self.request(Method::POST, base, &[&sandbox.id, group, verb]))
    }

    fn request(&self, method: Method, mut url: Url, path: &[&str]) -> RequestBuilder {
        // A URL that takes no path is refused when it is sent.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.client.request(method, url).bearer_auth(self.key.expose()).timeout(CALL_LIMIT)
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ApiError> {
        serde_json::from_slice(&self.send(request).await?)
            .map_err(|_| ApiError::Unrecognized(StatusCode::OK))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, ApiError> {
        let unreachable = |error| ApiError::Unreachable(explain(error));
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        // A reply is JSON within JSON, so its escapes are doubled.
        let body = read_at_most(response, 2 * MAX_REPLY_BYTES).await.map_err(unreachable)?;
        let body = body.ok_or(ApiError::Unrecognized(status))?;
        if status.is_success() {
            return Ok(body);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        if problem["statusCode"] != status.as_u16() {
            return Err(ApiError::Unrecognized(status));
        }
        let message = &problem["message"];
        let message = message.as_str().map_or_else(|| message.to_string(), str::to_owned);
        // A refusal may quote the key.
        Err(ApiError::Refused { status, message: redact(&message, [self.key.expose()]) })
    }
}
