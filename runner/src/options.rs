use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use holdover_protocol::Identity;
use holdover_protocol::runner::{Config, is_valid_id};
use url::Url;

// The flags of Paperclip's Runner, so that one launcher starts either.
#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// The controller's ws:// or wss:// URL for this run
    #[arg(long, value_name = "URL", value_parser = connect_url)]
    pub connect_url: Url,
    /// Where to keep the outbox and the command journal
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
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
    #[arg(long, value_name = "MS", default_value_t = 0)]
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
}

impl Options {
    pub(crate) fn into_config(self) -> Config {
        Config {
            identity: Identity {
                runner_instance_id: self.runner_id,
                environment_lease_id: self.environment_lease_id,
                run_id: self.run_id,
                normalized_session_id: self.session_id,
                turn_id: self.turn_id,
                item_id: self.item_id,
            },
            connect_url: self.connect_url.into(),
            runner_version: self.runner_version,
            runner_digest: self.runner_digest,
            max_runtime: (self.max_runtime_ms > 0)
                .then(|| Duration::from_millis(self.max_runtime_ms)),
            reconnect_grace: Duration::from_millis(self.reconnect_grace_ms),
            silence_timeout: Duration::from_millis(self.silence_timeout_ms),
            max_outbox_bytes: self.max_outbox_bytes,
            seed: rand::random(),
        }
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
