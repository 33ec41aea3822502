//! The HTTP API as a client sees it.

use std::fmt;
use std::ops::Deref;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::viewer::Viewer;
use super::{AGENT, PATIENCE, eventually};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    token: String,
    client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it was not JSON.
    pub body: Value,
}

/// A run as the API showed it at one time. It displays as its id.
#[derive(Debug, Clone, PartialEq)]
pub struct Run(pub Value);

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
        let _ = rustls::crypto::ring::default_provider().install_default();
        // With no connection reused, each request takes its own turn at the load balancer.
        let client = Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([]);
        Self { url: url.into(), token: token.into(), client: client.build().unwrap() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// A request to finish and hand to [`Reply::of`]. An empty token is not sent.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    /// Starts a run of the world's agent.
    pub async fn start(&self, script: &str) -> Run {
        self.start_with(script, json!({})).await
    }

    /// The same, with further `fields` of a new run.
    pub async fn start_with(&self, script: &str, fields: Value) -> Run {
        Run(Reply::of(self.admission(script, fields)).await.expect(201))
    }

    pub fn admission(&self, script: &str, fields: Value) -> RequestBuilder {
        let mut body = json!({ "agent": AGENT, "prompt": script });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.request(Method::POST, "/v1/runs").json(&body)
    }

    pub async fn show(&self, run: &Run) -> Run {
        Run(self.get(&format!("/v1/runs/{run}")).await.expect(200))
    }

    pub async fn stop(&self, run: &Run, body: Value) -> Run {
        Run(self.post(&format!("/v1/runs/{run}/stop"), body).await.expect(202))
    }

    pub async fn steer(&self, run: &Run, text: &str) {
        self.post(&format!("/v1/runs/{run}/steer"), json!({ "text": text })).await.expect(202);
    }

    pub async fn pause_agent(&self, agent: &str) {
        self.post("/v1/admin/pauses", json!({ "agent": agent })).await.expect(204);
    }

    pub async fn resume_agent(&self, agent: &str) {
        self.delete(&format!("/v1/admin/pauses?agent={agent}")).await.expect(204);
    }

    /// Returns a new company token's id and secret.
    pub async fn issue_token(&self, company: &str, access: &str) -> (String, String) {
        let request = json!({ "company": company, "access": access });
        let issued = self.post("/v1/admin/tokens", request).await.expect(201);
        ["id", "token"].map(|field| issued[field].as_str().unwrap().to_owned()).into()
    }

    pub async fn revoke_token(&self, id: &str) {
        self.delete(&format!("/v1/admin/tokens/{id}")).await.expect(204);
    }

    /// The API as the holder of a new company token has it.
    pub async fn as_company(&self, company: &str, access: &str) -> Self {
        self.with_token(&self.issue_token(company, access).await.1)
    }

    pub async fn view_token(&self, run: &Run, body: Value) -> String {
        let issued = self.post(&format!("/v1/runs/{run}/view-tokens"), body).await.expect(201);
        issued["token"].as_str().unwrap().to_owned()
    }

    /// Waits for the run to be as `wanted`. Fails at once if it finishes or is held otherwise.
    pub async fn run_when(&self, run: &Run, what: &str, wanted: impl Fn(&Run) -> bool) -> Run {
        eventually(&format!("run {run} {what}"), async || {
            let now = self.show(run).await;
            let is_over = !now["finished_at"].is_null() || now["status"] == "held";
            assert!(wanted(&now) || !is_over, "waited for the run {what}, but: {:#}", now.0);
            wanted(&now).then_some(now)
        })
        .await
    }

    pub async fn reaches(&self, run: &Run, status: &str) -> Run {
        self.run_when(run, &format!("to be {status}"), |run| run["status"] == status).await
    }

    pub async fn succeeded(&self, run: &Run) -> Run {
        self.reaches(run, "succeeded").await
    }

    pub async fn transcript(&self, run: &Run) -> Vec<Value> {
        self.list(&format!("/v1/runs/{run}/transcript"), "messages").await
    }

    /// The texts of the agent's messages.
    pub async fn said(&self, run: &Run) -> Vec<String> {
        let messages = self.transcript(run).await.into_iter();
        let messages = messages.filter(|message| message["role"] == "agent");
        messages.map(|message| message["text"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn attempts(&self, run: &Run) -> Vec<Value> {
        self.list(&format!("/v1/runs/{run}/calls"), "attempts").await
    }

    pub async fn usage_receipts(&self, run: &Run) -> Vec<Value> {
        self.list(&format!("/v1/runs/{run}/usage"), "receipts").await
    }

    pub async fn open_decisions(&self, run: &Run) -> Vec<Value> {
        self.list(&format!("/v1/decisions?run={run}"), "decisions").await
    }

    /// The array that a route returns in `field`.
    pub async fn list(&self, path: &str, field: &str) -> Vec<Value> {
        self.get(path).await.expect(200)[field].as_array().unwrap().clone()
    }

    /// Follows the run's events from the first, reconnecting until the last.
    pub fn follow(&self, run: &Run) -> Viewer {
        Viewer::follow(self.request(Method::GET, &format!("/v1/runs/{run}/events")))
    }
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).await.unwrap()
    }

    pub async fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.timeout(PATIENCE).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Checks that this is an RFC 9457 problem, and returns its detail.
    #[track_caller]
    pub fn expect_problem(self, status: u16, code: &str) -> String {
        let content_type = self.headers.get("content-type").cloned();
        let problem = self.expect(status);
        assert_eq!(content_type.unwrap(), "application/problem+json");
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)));
        assert!(problem["title"].is_string(), "{problem}");
        problem["detail"].as_str().unwrap().to_owned()
    }
}

impl Deref for Run {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self["id"].as_str().unwrap())
    }
}
