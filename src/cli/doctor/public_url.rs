//! Dials the public URL as a Runner would.

use anyhow::{Result, anyhow, bail, ensure};
use holdover_config::Network;
use holdover_protocol::CONNECT_PATH;
use holdover_storage::ServerId;
use reqwest::StatusCode;
use url::Url;
use uuid::Uuid;

use crate::cli::client::{ApiError, Client};
use crate::cli::output::text;

pub const UNSET: &str = "HOLDOVER_PUBLIC_URL is not set, so a Runner dials only the address of \
                         the server that launched it. That suits one server that keeps its address";

pub fn for_http(url: &Url) -> Url {
    let mut url = url.clone();
    let secure = matches!(url.scheme(), "https" | "wss");
    // Only a scheme other than these four would be refused.
    let _ = url.set_scheme(if secure { "https" } else { "http" });
    url
}

/// `servers` are those of the database, if it could be read.
pub async fn check(
    url: &Url,
    network: Option<&Network>,
    servers: Option<Vec<ServerId>>,
) -> Result<String> {
    network.map(|network| network.admit(url)).transpose()?;
    let ca_bundle = network.and_then(|network| network.ca_bundle.as_deref());
    let client = Client::trusting(url.as_str(), None, ca_bundle)?;
    let ready = client.get(&["readyz"]).send().await;
    // The error's own remedy is for the variable that other commands use.
    let rename = |error: ApiError| error.to_string().replace("HOLDOVER_URL", "HOLDOVER_PUBLIC_URL");
    let server = text(&ready.map_err(|error| anyhow!(rename(error)))?["server"]);
    ensure!(
        servers.is_none_or(|servers| servers.iter().any(|id| id.to_string() == server)),
        "{url} leads to server {server}, which does not use this database"
    );

    let no_run = Uuid::nil().to_string();
    let path = Vec::from_iter(CONNECT_PATH.split('/').skip(1).chain([no_run.as_str()]));
    let upgrade = (client.get(&path).header("connection", "upgrade"))
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "aG9sZG92ZXIgZG9jdG9yLg==");
    match upgrade.status().await.map_err(|error| anyhow!(rename(error)))? {
        StatusCode::SWITCHING_PROTOCOLS => Ok(format!("{url} takes a WebSocket to a ready server")),
        status => bail!(
            "{url} answers a WebSocket request with {status}. \
             Let the proxy pass upgrades on to {CONNECT_PATH}/"
        ),
    }
}
