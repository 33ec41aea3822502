//! A Runner's flags.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use holdover_protocol::endpoint::{Endpoint, LISTEN_PORT};
use holdover_protocol::runner::Config;
use holdover_protocol::{Identity, is_valid_id};
use url::Url;

use crate::Error;
use crate::transport::Transport;

const IGNORED: [&str; 6] = [
    "fake-harness-script",
    "p0-reserve-bytes",
    "reconnect-delay-ms",
    "lifecycle-mode",
    "idle-timeout-ms",
    "diagnostics-directory",
];

// The flags of Paperclip's Runner, so that one launcher starts either.
#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// The controller's ws:// or wss:// URL for this run
    #[arg(long, value_name = "URL", value_parser = connect_url, required_unless_present = "listen_path")]
    pub connect_url: Option<Url>,
    /// Certificates in PEM to trust for wss://, beside the system's
    #[arg(long, value_name = "FILE", conflicts_with = "listen_path")]
    pub ca_bundle_path: Option<PathBuf>,
    /// Allow ws:// to an address that is not loopback
    #[arg(long)]
    pub private_network: bool,
    /// Do not dial, but wait for the controller to ask for this path
    #[arg(long, value_name = "PATH", conflicts_with = "connect_url")]
    pub listen_path: Option<String>,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::UNSPECIFIED.into(), conflicts_with = "connect_url")]
    pub listen_address: IpAddr,
    /// The port to listen on
    #[arg(long, value_name = "PORT", default_value_t = LISTEN_PORT, conflicts_with = "connect_url")]
    pub listen_port: u16,
    /// Where to keep the outbox and the command journal
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Where to keep what the session's later Runners need [default: the state directory]
    #[arg(long, value_name = "DIR")]
    pub session_dir: Option<PathBuf>,
    /// The id of this Runner
    #[arg(long, value_name = "ID", value_parser = id)]
    pub runner_id: String,
    /// The id of its environment's lease
    #[arg(long, value_name = "ID", value_parser = id)]
    pub environment_lease_id: String,
    /// The id of its first run
    #[arg(long, value_name = "ID", value_parser = id)]
    pub run_id: String,
    /// The id of its session
    #[arg(long, value_name = "ID", value_parser = id)]
    pub session_id: String,
    /// The id of the run's turn
    #[arg(long, value_name = "ID", value_parser = id)]
    pub turn_id: String,
    /// The id of the run's item
    #[arg(long, value_name = "ID", value_parser = id)]
    pub item_id: String,
    /// The version to state in the handshake
    #[arg(long, value_name = "VERSION")]
    pub runner_version: String,
    /// The digest to state in the handshake
    #[arg(long, value_name = "DIGEST")]
    pub runner_digest: String,
    /// Exit after this long, connected or not; 0 for no limit
    #[arg(long, alias = "max-lifetime-ms", value_name = "MS", default_value_t = 0)]
    pub max_runtime_ms: u64,
    /// Exit after this long without a controller
    #[arg(long, value_name = "MS", default_value_t = 420_000, value_parser = value_parser!(u64).range(1..))]
    pub reconnect_grace_ms: u64,
    /// Pause the agent when its unacknowledged events near this size
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20, value_parser = value_parser!(u64).range(4096..=1 << 40))]
    pub max_outbox_bytes: u64,
    /// Redial when the controller has been silent, or has read nothing, for this long
    #[arg(long, value_name = "MS", default_value_t = 20_000, value_parser = value_parser!(u64).range(10..))]
    pub silence_timeout_ms: u64,
    /// What else Paperclip's launcher passes. None of it has an effect here.
    #[arg(long = "fake-harness", hide = true, aliases = IGNORED)]
    ignored: Vec<String>,
}

impl Options {
    pub(crate) async fn into_parts(self) -> Result<(Config, Transport), Error> {
        let (listen_address, listen_port) = (self.listen_address, self.listen_port);
        let (transport, endpoint) = match self.connect_url {
            Some(url) => (
                Transport::dialling(&url, self.ca_bundle_path.as_deref(), self.private_network)?,
                Endpoint::Connect { connect_url: url.into(), ca_bundle_path: None },
            ),
            None => (
                Transport::listening((listen_address, listen_port).into()).await?,
                Endpoint::Listen {
                    listen_address,
                    listen_port,
                    listen_path: self.listen_path.unwrap_or_default(),
                },
            ),
        };
        let config = Config {
            identity: Identity {
                runner_instance_id: self.runner_id,
                environment_lease_id: self.environment_lease_id,
                run_id: self.run_id,
                normalized_session_id: self.session_id,
                turn_id: self.turn_id,
                item_id: self.item_id,
            },
            endpoint,
            runner_version: self.runner_version,
            runner_digest: self.runner_digest,
            max_runtime: (self.max_runtime_ms > 0)
                .then(|| Duration::from_millis(self.max_runtime_ms)),
            reconnect_grace: Duration::from_millis(self.reconnect_grace_ms),
            silence_timeout: Duration::from_millis(self.silence_timeout_ms),
            max_outbox_bytes: self.max_outbox_bytes,
            seed: rand::random(),
        };
        Ok((config, transport))
    }
}

fn connect_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    matches!(url.scheme(), "ws" | "wss").then_some(url).ok_or("use ws:// or wss://".into())
}

fn id(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 160 letters, digits and `._:-`, starting with a letter or digit";
    is_valid_id(text).then(|| text.to_owned()).ok_or(rule)
}
