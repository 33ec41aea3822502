//! What an operator asks of particular servers, through whichever one the load balancer picks.

use std::time::Duration;

use futures::{StreamExt, stream};
use holdover_storage::{ServerId, ServerRecord, StorageError};
use reqwest::{Method, Response};

use crate::Controller;
use crate::metrics::Recent;

const PEERS_AT_ONCE: usize = 16;
const READ_PATIENCE: Duration = Duration::from_secs(2);
/// A drain gives runs 5 s to commit, and then releases them.
const DRAIN_PATIENCE: Duration = Duration::from_secs(12);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("There is no such server.")]
    Unknown,
    #[error("That server did not confirm it at {0}, the address that it advertises.")]
    Unconfirmed(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Controller {
    /// The last hour of all live servers together, and the servers that did not answer.
    pub async fn recent_everywhere(&self) -> Result<(Recent, Vec<ServerId>), StorageError> {
        let mut peers = self.store().servers().await?;
        peers.retain(|peer| Some(peer.id) != self.server());
        let ask = async |peer: ServerRecord| {
            let reply = self.ask(&peer, Method::GET, "recent", READ_PATIENCE).await;
            reply.ok_or(peer.id)?.json().await.map_err(|_| peer.id)
        };
        let mut replies = stream::iter(peers).map(ask).buffered(PEERS_AT_ONCE);
        let (mut recent, mut unreachable) = (self.recent(), Vec::new());
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(theirs) => recent.merge(theirs),
                Err(peer) => unreachable.push(peer),
            }
        }
        Ok((recent, unreachable))
    }

    /// [`Self::set_draining`], on that server.
    pub async fn set_draining_of(
        &self,
        server: ServerId,
        draining: bool,
    ) -> Result<(), FleetError> {
        if self.server() == Some(server) {
            return Ok(self.set_draining(draining).await?);
        }
        let peer = self.store().servers().await?.into_iter().find(|peer| peer.id == server);
        let peer = peer.ok_or(FleetError::Unknown)?;
        let method = if draining { Method::POST } else { Method::DELETE };
        let reply = self.ask(&peer, method, "drain", DRAIN_PATIENCE).await;
        reply.map(drop).ok_or(FleetError::Unconfirmed(peer.address))
    }

    async fn ask(
        &self,
        peer: &ServerRecord,
        method: Method,
        path: &str,
        patience: Duration,
    ) -> Option<Response> {
        let request = self.node().peer_request(method, peer.id, &peer.address, path);
        request.timeout(patience).send().await.ok().filter(|reply| reply.status().is_success())
    }
}
