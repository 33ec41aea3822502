//! What a server asks of a `holdover` on another machine, which may be of another release.

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::RELEASE;
use serde::{Deserialize, Serialize};

use super::marker::Marker;
use super::{Site, blocking};
use crate::environment::{Fault, Launch, Place, Presence, Swept};

/// Where `holdover host` takes requests.
pub const SITE_PATH: &str = "/v1/site";
/// More than Linux lets a process's variables hold.
pub const MAX_REQUEST_BYTES: usize = 8 << 20;

/// `started` says that the server has seen the Runner's process.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Launch(Box<Launch>),
    Verify { place: Place, started: bool },
    Terminate { place: Place, started: bool, patience: Duration },
    Log { place: Place },
    Sweep { place: Place, dry_run: bool },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Presence(Presence),
    Log(Option<String>),
    Swept(Swept),
    Refused(String),
}

impl Request {
    /// Serde's message is left out, because it can quote a secret.
    pub(super) fn parse(json: &[u8]) -> Result<Self, Fault> {
        serde_json::from_slice(json)
            .map_err(|_| Fault::new(format!("Holdover {RELEASE} cannot read the server's request")))
    }
}

impl Site {
    /// Does what a request's JSON asks, and gives the reply as one line of JSON.
    pub async fn answer(&self, request: &[u8]) -> String {
        let reply = self.reply(request).await;
        let reply = reply.unwrap_or_else(|fault| Reply::Refused(fault.to_string()));
        serde_json::to_string(&reply).expect("a reply holds only text and numbers")
    }

    async fn reply(&self, request: &[u8]) -> Result<Reply, Fault> {
        Ok(match Request::parse(request)? {
            Request::Launch(launch) => {
                Reply::Presence(self.launch(*launch, Arc::new(|| true)).await)
            }
            Request::Verify { place, started } => {
                check_disk(&place, started).await?;
                Reply::Presence(self.verify(&place, None).await)
            }
            Request::Terminate { place, started, patience } => {
                check_disk(&place, started).await?;
                Reply::Presence(self.terminate(&place, None, patience).await)
            }
            Request::Log { place } => Reply::Log(self.log(&place).await?),
            Request::Sweep { place, dry_run } => Reply::Swept(self.sweep(&place, dry_run).await),
        })
    }
}

/// Refuses to speak of a Runner that was started on another disk. The environment's address may
/// lead to a new machine by now, while the Runner lives on in the old one.
async fn check_disk(place: &Place, started: bool) -> Result<(), Fault> {
    match blocking(place, Marker::read).await.map_err(Fault::new)? {
        None | Some(Marker::Void) if started => {
            let dir = place.session_dir.display();
            Err(Fault::new(format!("{dir} has no record of the Runner, so it is another disk")))
        }
        _ => Ok(()),
    }
}
