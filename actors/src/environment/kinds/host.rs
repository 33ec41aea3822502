//! The `host` kind: requests are posted to a machine that runs `holdover host`.

use std::time::Duration;

use async_trait::async_trait;
use holdover_config::environment::HostService;
use reqwest::{Client, StatusCode};

use super::remote::Transport;
use crate::environment::{Fault, MAX_REPLY_BYTES, SITE_PATH};
use crate::http::{explain, read_at_most};

const LIMIT: Duration = Duration::from_secs(60);

pub(super) struct HostTransport {
    pub settings: HostService,
    pub client: Client,
}

#[async_trait]
impl Transport for HostTransport {
    async fn exchange(&self, request: &str) -> Result<Vec<u8>, Fault> {
        let HostService { url, token } = &self.settings;
        let url = format!("{}{SITE_PATH}", url.as_str().trim_end_matches('/'));
        let post = self.client.post(&url).bearer_auth(token.expose()).timeout(LIMIT);
        let failed = |error| Fault::new(format!("{url}: {}", explain(error)));
        let response = post.body(request.to_owned()).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(Fault::new("it refused this server's token")),
            status => return Err(Fault::new(format!("{url} answered {status}"))),
        }
        let reply = read_at_most(response, MAX_REPLY_BYTES).await.map_err(failed)?;
        reply.ok_or_else(|| Fault::new(format!("the reply of {url} is too long")))
    }
}
