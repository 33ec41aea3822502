//! The stand-in for Daytona, as a process of a world.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use reqwest::{Certificate, Client, RequestBuilder};

use crate::cli::job::Job;
use crate::environments::stand_in_program;
use crate::harness::api::Reply;
use crate::harness::tls::{Authority, Certified};
use crate::harness::*;

pub const API_KEY: &str = "dtn_0123456789abcdef";

pub struct Daytona {
    pub url: String,
    pub authority: Authority,
    /// Sandboxes share this machine's network, so only one at a time can listen on it.
    pub port: u16,
    client: Client,
    /// Keeps other tests off `port`.
    _claim: TcpListener,
    _process: Job,
}

impl Daytona {
    /// Starts it, and makes it the environment of the world's agent. `None` is a reported skip.
    pub async fn start(world: &World) -> Option<Self> {
        peers::or_skip(which::which("node").ok(), "node")?;
        can_make_sandboxes()?;
        let (address, authority) = (world.address(), Authority::trusted(world));
        let Certified { certificate, key } = authority.certify(address.ip());
        let home = world.directory("sandboxes").join("home");
        let settings = json!({
            "listen": { "host": address.ip(), "port": address.port() },
            "tls": { "cert": certificate, "key": key },
            "apiKey": API_KEY,
            "disks": world.directory("sandboxes"),
            "home": home,
        });
        let process = Job::start(node(world, "stand-in.mjs").arg(settings.to_string()));
        process.printed("listening").await;

        let (url, (port, claim)) = (format!("https://{address}"), claim_port());
        let (state_dir, program) = (home.join(".holdover"), stand_in_program(world));
        world.configure(&format!(
            "agents.agent.environment = 'daytona'
             [environments.daytona]
             api_url = '{url}/api'
             api_key = '{API_KEY}'
             snapshot = 'agents'
             port = {port}
             state_dir = {state_dir:?}
             program = {program:?}"
        ));
        // The harness's own client installs the TLS provider.
        world.api();
        let root = Certificate::from_pem(&fs::read(&authority.bundle).unwrap()).unwrap();
        let client = Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([root]);
        let client = client.build().unwrap();
        Some(Self { url, authority, port, client, _claim: claim, _process: process })
    }

    /// Sets its faults, or puts its clock forward.
    pub async fn arrange(&self, wanted: Value) {
        self.ask(self.client.post(format!("{}/test", self.url)).json(&wanted)).await;
    }

    /// Its counts, and every sandbox that it has had.
    pub async fn seen(&self) -> Value {
        self.ask(self.client.get(format!("{}/test", self.url))).await
    }

    pub async fn states(&self) -> Vec<Value> {
        let seen = self.seen().await;
        seen["sandboxes"].as_array().unwrap().iter().map(|it| it["state"].clone()).collect()
    }

    /// The one sandbox that it has had.
    pub async fn sandbox(&self) -> Value {
        let seen = self.seen().await;
        let [sandbox] = &seen["sandboxes"].as_array().unwrap()[..] else { panic!("{seen:#}") };
        sandbox.clone()
    }

    pub async fn delete(&self, sandbox: &Value) {
        let id = sandbox["id"].as_str().unwrap();
        self.ask(self.client.delete(format!("{}/api/sandbox/{id}", self.url))).await;
    }

    pub async fn counted(&self, what: &str, count: u64) {
        until(&format!("{count} {what}"), async || self.seen().await[what].as_u64() >= Some(count))
            .await;
    }

    async fn ask(&self, request: RequestBuilder) -> Value {
        Reply::of(request.bearer_auth(API_KEY)).await.expect(200)
    }
}

/// A sandbox has no user namespace of its own, so this takes more than `can_confine` does.
fn can_make_sandboxes() -> Option<()> {
    let tried = Command::new("unshare").args(["--pid", "--fork", "--mount-proc", "true"]).output();
    let works = tried.is_ok_and(|output| output.status.success());
    peers::or_skip(works.then_some(()), "unshare, and root's right to make a pid namespace")
}

/// One of the scripts beside this file. The world cleans up whatever it starts.
pub fn node(world: &World, script: &str) -> Command {
    let mut node = Command::new(which::which("node").unwrap());
    node.env_clear().env("PATH", "/usr/bin:/bin").env("TMPDIR", world.directory("tmp"));
    node.current_dir(world.directory("tmp"));
    node.arg(
        PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios/daytona").join(script),
    );
    node
}

/// A free port below those that the kernel hands out. Holding the one after it is the claim.
fn claim_port() -> (u16, TcpListener) {
    let claim = |_| {
        let port = 2 * rand::random_range(10_000..15_000);
        let claim = TcpListener::bind((Ipv4Addr::LOCALHOST, port + 1)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, claim))
    };
    (0..100).find_map(claim).unwrap()
}
