//! Links to other servers: one to notice a busy peer's death, and one for a run's live output.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt};
use hmac::{Hmac, KeyInit, Mac};
use holdover_storage::{Owner, RunId, ServerId};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::backoff::Backoff;
use crate::boot::Boot;
use crate::controller::Node;
use crate::http::is_refused;
use crate::log::{Cursor, Entry};
use crate::registry::Event;

/// Followed by the id of the server that is meant, which answers 410 to any other's.
pub const PEER_PATH: &str = "/internal/v1/servers";

/// A relayed feed has an empty line this often, so that a frozen owner is noticed.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A socket can close before Postgres sees the death, so the first few failures each start a
/// reconcile. After those, a peer that cannot be reached is left to its lease.
const REPORTED_FAILURES: u32 = 8;
/// For a peer's answer, and for each line of it.
const PATIENCE: Duration = HEARTBEAT.saturating_mul(3);
const MAX_LINE_BYTES: usize = 64 * 1024 * 1024;

impl Node {
    /// One for each key, so that servers agree during a rotation. Each is good for one boot only.
    fn peer_credentials(&self, server: ServerId) -> Vec<String> {
        let credential = |secret: String| {
            let mac =
                Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
            const_hex::encode(mac.chain_update(server.to_string()).finalize().into_bytes())
        };
        self.store.keyring.secrets("peer link").into_iter().map(credential).collect()
    }

    pub fn is_peer(&self, server: ServerId, given: &str) -> bool {
        let ours = self.peer_credentials(server);
        let matches =
            |given: &str| ours.iter().any(|our| our.as_bytes().ct_eq(given.as_bytes()).into());
        given.split('.').any(matches)
    }

    pub fn peer_request(
        &self,
        method: Method,
        server: ServerId,
        address: &str,
        path: &str,
    ) -> RequestBuilder {
        let url = format!("{address}{PEER_PATH}/{server}/{path}");
        self.clients.peers.request(method, url).bearer_auth(self.peer_credentials(server).join("."))
    }

    async fn ask_peer(
        &self,
        server: ServerId,
        address: &str,
        path: &str,
    ) -> Result<Response, NoAnswer> {
        let request = self.peer_request(Method::GET, server, address, path);
        match timeout(PATIENCE, request.send()).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(response),
            Ok(Ok(response)) if response.status() == StatusCode::GONE => Err(NoAnswer::Gone),
            Ok(Err(error)) if is_refused(&error) => Err(NoAnswer::Gone),
            _ => Err(NoAnswer::Unexplained),
        }
    }

    /// The text that a peer has at `path`, if it has any and answers in time.
    pub async fn read_from_peer(
        &self,
        server: ServerId,
        address: &str,
        path: &str,
    ) -> Option<String> {
        let response = self.ask_peer(server, address, path).await.ok()?;
        timeout(PATIENCE, response.text()).await.ok()?.ok()
    }

    /// A run's entries from its owner. It ends when the owner's feed does, or falls silent.
    pub async fn relay(
        &self,
        owner: &Owner,
        run: RunId,
        after: Cursor,
        live: bool,
    ) -> Option<impl Stream<Item = Vec<Entry>> + use<>> {
        let path = format!("runs/{run}?after={after}&live={live}");
        let body = self.ask_peer(owner.id, &owner.address, &path).await.ok()?.bytes_stream();
        let body = StreamReader::new(body.map_err(io::Error::other));
        let lines = FramedRead::new(body, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        Some(futures::stream::unfold(lines, async |mut lines| {
            let line = timeout(PATIENCE, lines.next()).await.ok()??.ok()?;
            let entries =
                if line.is_empty() { Vec::new() } else { serde_json::from_str(&line).ok()? };
            Some((entries, lines))
        }))
    }
}

enum NoAnswer {
    /// Nothing listens at its address, or another boot does.
    Gone,
    Unexplained,
}

/// Holds a silent link to a busy peer for as long as it is polled, and tells of each break.
pub(crate) async fn watch(boot: Arc<Boot>, server: ServerId, address: String) {
    const FIRST: Backoff = Backoff::millis(5, 5000);
    let (mut backoff, mut failures) = (FIRST, 0);
    loop {
        let event = match boot.node.ask_peer(server, &address, "link").await {
            Ok(mut link) => {
                let opened = tokio::time::Instant::now();
                while let Ok(Some(_)) = link.chunk().await {}
                // Something in between may close every link at once.
                if opened.elapsed() > HEARTBEAT {
                    (backoff, failures) = (FIRST, 0);
                }
                Event::Reconcile
            }
            Err(NoAnswer::Gone) => Event::Suspect(server),
            Err(NoAnswer::Unexplained) => Event::Reconcile,
        };
        if failures < REPORTED_FAILURES {
            failures += 1;
            boot.registry.do_send(event);
        }
        backoff.wait().await;
    }
}
