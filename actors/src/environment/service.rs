//! A machine that runs `holdover host`.

use std::time::Duration;

use async_trait::async_trait;
use holdover_config::environment::HostService;
use reqwest::{Client, StatusCode};

use super::{Courier, Fault, MAX_REPLY_BYTES, SITE_PATH};
use crate::http::explain;

const LIMIT: Duration = Duration::from_secs(60);

pub(super) struct HostClient {
    pub settings: HostService,
    pub client: Client,
}

#[async_trait]
impl Courier for HostClient {
    async fn carry(&self, request: &str) -> Result<Vec<u8>, Fault> {
        let HostService { url, token } = &self.settings;
        let url = format!("{}{SITE_PATH}", url.as_str().trim_end_matches('/'));
        let post = self.client.post(&url).bearer_auth(token.expose()).timeout(LIMIT);
        let failed = |error| Fault::new(format!("{url}: {}", explain(error)));
        let mut response = post.body(request.to_owned()).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(Fault::new("it refused this server's token")),
            status => return Err(Fault::new(format!("{url} answered {status}"))),
        }
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            reply.extend_from_slice(&chunk);
            if reply.len() > MAX_REPLY_BYTES {
                return Err(Fault::new(format!("the reply of {url} is too long")));
            }
        }
        Ok(reply)
    }
}
