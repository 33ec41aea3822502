//! The ways to be a bad neighbour.

use std::convert::Infallible;
use std::fmt;

use actix::{Arbiter, ArbiterHandle};
use actix_web::HttpResponse;
use actix_web::web::{Bytes, post};
use anyhow::{Context, Result};
use clap::ValueEnum;
use futures::future::try_join_all;
use futures::stream;
use holdover_storage::RunId;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::{Client, Method, Request, Response};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::live::api::Api;
use crate::live::tool::Endpoint;
use crate::live::viewer::Viewer;

/// Of about 2 MB each, which together is more than the kernel buffers for a socket.
const LARGE_RESULTS: usize = 6;
/// Of 400 KB each, and twice that on the wire, for the same reason.
const LARGE_STEERS: usize = 8;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Nuisance {
    /// They never read a long log that keeps growing
    StalledViewers,
    /// They are frozen, with more waiting for them than their sockets hold
    StalledRunners,
    /// They begin their replies and never end them
    StalledTools,
    /// It reads a long log from its start, again and again, in many requests at once
    FloodingViewer,
    /// It sends text as fast as it can
    FloodingRunner,
    /// It gives the largest result allowed and then one without end, again and again
    FloodingTool,
}

impl fmt::Display for Nuisance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_possible_value().ok_or(fmt::Error)?.get_name().replace('-', " "))
    }
}

/// A nuisance that is under way. Its runs end with their cluster.
#[derive(Default)]
pub struct Neighbour {
    runs: Vec<RunId>,
    _unread: Vec<Response>,
    flood: Option<RequestFlood>,
}

impl Nuisance {
    pub fn floods(self) -> bool {
        matches!(self, Self::FloodingViewer | Self::FloodingRunner | Self::FloodingTool)
    }

    pub async fn start(self, api: &Api, crowd: usize) -> Result<Neighbour> {
        let long_log = "tool large;".repeat(LARGE_RESULTS) + "pace 20; say 1000000";
        let (runs, script) = match self {
            Self::StalledViewers | Self::FloodingViewer => (1, long_log),
            Self::StalledRunners => (crowd, "say 1; hang".into()),
            Self::StalledTools => (crowd, "say 1; tool stalled".into()),
            Self::FloodingRunner => (1, "say 1000000;".repeat(1000)),
            Self::FloodingTool => {
                (1, "say 1;".to_owned() + &"tool large; tool endless;".repeat(10_000))
            }
        };
        let runs = try_join_all((0..runs).map(|_| start_until_it_speaks(api, &script))).await?;
        let events = format!("/v1/runs/{}/events", runs[0]);
        let mut neighbour = Neighbour { runs, ..Neighbour::default() };
        match self {
            Self::StalledViewers => {
                let open = |_| api.send(Method::GET, &events, &Value::Null);
                neighbour._unread = try_join_all((0..crowd).map(open)).await?;
            }
            Self::StalledRunners => {
                try_join_all(neighbour.runs.iter().map(|run| freeze_and_steer(api, *run))).await?;
            }
            Self::FloodingViewer => {
                let request =
                    api.request(Method::GET, &(events + "?follow=false"), &Value::Null)?;
                neighbour.flood = Some(RequestFlood::start(request.build()?, crowd));
            }
            Self::StalledTools | Self::FloodingRunner | Self::FloodingTool => {}
        }
        Ok(neighbour)
    }
}

impl Neighbour {
    /// One that has given up would pass for one that does no harm.
    pub async fn has_lasted(mut self, api: &Api) -> Result<bool> {
        if let Some(Ok(error)) = self.flood.as_mut().map(|flood| flood.failure.try_recv()) {
            return Err(error.context("the flooding viewer failed"));
        }
        let show = async |run| api.get(&format!("/v1/runs/{run}")).await;
        let runs = try_join_all(self.runs.iter().map(show)).await?;
        Ok(runs.iter().all(|run| run["status"] == "running"))
    }
}

async fn start_until_it_speaks(api: &Api, script: &str) -> Result<RunId> {
    let run = api.start_run(&json!({ "agent": "nuisance", "prompt": script })).await?;
    Viewer::open(api, run, 1).await?.until("text").await?;
    Ok(run)
}

async fn freeze_and_steer(api: &Api, run: RunId) -> Result<()> {
    let shown = api.get(&format!("/v1/runs/{run}")).await?;
    let pid = shown["runner"]["pid"].as_i64().context("a run shows no Runner")?;
    kill(Pid::from_raw(pid.try_into()?), Signal::SIGSTOP)?;
    let steer = json!({ "text": "x".repeat(400_000) });
    for _ in 0..LARGE_STEERS {
        api.post(&format!("/v1/runs/{run}/steer"), &steer).await?;
    }
    Ok(())
}

/// It has a thread and a client of its own, so that it does not delay the one that keeps time.
struct RequestFlood {
    thread: ArbiterHandle,
    failure: oneshot::Receiver<anyhow::Error>,
}

impl RequestFlood {
    fn start(request: Request, at_once: usize) -> Self {
        let (thread, (failed, failure)) = (Arbiter::new().handle(), oneshot::channel());
        thread.spawn(async move {
            if let Err(error) = try_join_all((0..at_once).map(|_| repeat(&request))).await {
                let _ = failed.send(error);
            }
        });
        Self { thread, failure }
    }
}

impl Drop for RequestFlood {
    fn drop(&mut self) {
        self.thread.stop();
    }
}

async fn repeat(request: &Request) -> Result<Infallible> {
    let client = Client::builder().no_proxy().build()?;
    loop {
        let again = request.try_clone().context("the request cannot be repeated")?;
        let mut response = client.execute(again).await?.error_for_status()?;
        while response.chunk().await?.is_some() {}
    }
}

/// The nuisances' tools, on another thread than the bystanders'.
pub struct BadTools(Endpoint);

impl BadTools {
    pub fn start() -> Result<Self> {
        let records = vec![json!({ "id": 1, "text": "x".repeat(110) }); 15_000];
        let large = Bytes::from(serde_json::to_vec(&records)?);
        let endless = async || {
            let lot = Bytes::from(vec![b'x'; 64 * 1024]);
            HttpResponse::Ok().streaming(stream::repeat(Ok::<_, Infallible>(lot)))
        };
        let stalled =
            async || HttpResponse::Ok().streaming(stream::pending::<Result<_, Infallible>>());
        let endpoint = Endpoint::start(move |routes| {
            let large = large.clone();
            routes.route("/large", post().to(move || std::future::ready(large.clone())));
            routes.route("/endless", post().to(endless));
            routes.route("/stalled", post().to(stalled));
        })?;
        Ok(Self(endpoint))
    }

    /// With the agent that calls them.
    pub fn config(&self) -> String {
        let names = ["large", "endless", "stalled"];
        names.map(|name| self.0.tool(name, "timeout = '5m'")).concat()
            + &format!("[agents.nuisance]\nscripted = true\ntools = {names:?}\n")
    }
}
