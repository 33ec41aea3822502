//! Reaching a Runner that listens. Only its run's owner dials, so the socket follows the ownership.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_http::ws::{Codec, hash_key};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use holdover_config::Secret;
use holdover_protocol::endpoint::listen_path;
use holdover_storage::RunId;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderValue};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;
use url::Url;

use super::socket::Socket;
use crate::boot::Boot;
use crate::http::explain;

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasts this long was no flap, and ends an outage.
const STEADY: Duration = Duration::from_secs(1);
/// An outage that a Runner which is starting can explain.
const USUAL_OUTAGE: Duration = Duration::from_secs(60);
/// After so many failures the ingress is looked up again, since its address or token may be new.
const TRIES_PER_INGRESS: usize = 4;

/// What leads to a listening Runner's port.
#[derive(Debug, Clone)]
pub(crate) struct Ingress {
    /// `http` or `https`. The Runner's path is added to it.
    pub url: Url,
    pub headers: Vec<(String, Secret)>,
}

/// Keeps `run` connected to its Runner, which listens under one of `names`. A connection that is
/// open when this is dropped lasts until the run lets go of it, so that its last messages are sent.
pub(crate) async fn keep_dialling(
    boot: Arc<Boot>,
    run: RunId,
    names: Vec<String>,
    ingress: impl AsyncFn() -> Result<Ingress, String>,
) -> Infallible {
    let (mut outage_began, mut warned) = (Instant::now(), false);
    let (mut known, mut failures) = (None, 0_usize);
    loop {
        let attempt = async {
            let ingress = match &mut known {
                Some(ingress) => ingress,
                unknown => unknown.insert(ingress().await?),
            };
            let name = names.get(failures % names.len().max(1)).ok_or("it has no Runner")?;
            let upgraded = timeout(UPGRADE_TIMEOUT, upgrade(&boot, ingress, name)).await;
            let mut socket = upgraded.map_err(|_| "its ingress did not answer in time")??;
            let greeted = socket.greet(&boot, Some(run)).await;
            Ok::<_, String>((greeted.map_err(|ended| ended.to_string())?, socket))
        };
        // Boxed, so that the task does not keep the handshake's memory.
        match Box::pin(attempt).await {
            Ok((connection, socket)) => {
                let opened = Instant::now();
                let _ = actix::spawn(connection.serve(socket).in_current_span()).await;
                if opened.elapsed() >= STEADY {
                    (outage_began, warned) = (Instant::now(), false);
                }
            }
            Err(reason) => {
                failures = failures.wrapping_add(1);
                if outage_began.elapsed() > USUAL_OUTAGE && !std::mem::replace(&mut warned, true) {
                    tracing::warn!(%run, reason, "cannot reach the Runner, and will keep dialling");
                }
                known.take_if(|_| failures.is_multiple_of(TRIES_PER_INGRESS));
            }
        }
        // So waiting adds little to a short outage, and a long one is not spent dialling.
        let pause = (outage_began.elapsed() / 4).clamp(MIN_PAUSE, MAX_PAUSE);
        sleep(pause.mul_f64(rand::random_range(0.75..=1.0))).await;
    }
}

async fn upgrade(boot: &Boot, ingress: &Ingress, run: &str) -> Result<Socket, String> {
    let mut url = ingress.url.clone();
    boot.node.config.network.admit(&url).map_err(|refused| refused.to_string())?;
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), listen_path(run)));
    let key = STANDARD.encode(rand::random::<[u8; 16]>());
    let mut request = boot
        .node
        .clients
        .unpooled
        .get(url)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, &key);
    for (name, value) in &ingress.headers {
        request = request.header(name, value.expose());
    }
    let response = request.send().await.map_err(explain)?;
    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT).map(HeaderValue::as_bytes);
    let status = response.status();
    if status != StatusCode::SWITCHING_PROTOCOLS || accept != Some(&hash_key(key.as_bytes())) {
        return Err(format!("its ingress answered {status}"));
    }
    Ok(Socket::own(response.upgrade().await.map_err(explain)?, Codec::new().client_mode()))
}
