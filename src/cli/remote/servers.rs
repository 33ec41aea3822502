//! Commands about servers.

use anyhow::Result;
use clap::Args;
use reqwest::Method;
use serde_json::Value;

use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{Column, relative, text};

#[derive(Args)]
#[command(after_help = "This acts on whichever server answers, \
                        so give --url that server's own address, not a load balancer's.")]
pub struct Drain {
    /// Make it take runs again
    #[arg(long)]
    resume: bool,
}

impl Action for Drain {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (method, state) = match self.resume {
            true => (Method::DELETE, "takes runs again"),
            false => (Method::POST, "owns no runs, and takes none until `holdover drain --resume`"),
        };
        let reply = api.client.request(method, &["v1", "admin", "drain"]).send().await?;
        let server =
            reply["server"].as_str().map_or("The server".into(), |id| format!("Server {id}"));
        api.confirm(&reply, format!("{server} {state}."))
    }
}

#[derive(Args)]
pub struct Servers {}

impl Action for Servers {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("ID", |server| text(&server["id"])),
            ("VERSION", |server| text(&server["version"])),
            ("ADDRESS", |server| text(&server["address"])),
            ("READY", |server| text(&server["ready"])),
            ("RUNS", |server| text(&server["runs"])),
            ("STARTED", |server| relative(&server["started_at"])),
            ("LEASE ENDS", lease),
        ];
        api.list(&api.client.get(&["v1", "admin", "servers"]).send().await?, "servers", COLUMNS)
    }
}

/// An idle server does not renew, so its expiry means nothing.
fn lease(server: &Value) -> String {
    if server["busy"] == true { relative(&server["lease_expires_at"]) } else { "idle".into() }
}
