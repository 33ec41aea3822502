//! The settings of a `daytona` environment.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::Invalid;
use crate::urls::check_http;
use crate::value::{Context, Source};
use crate::{Network, Secret, Timing};

const API_URL: &str = "https://app.daytona.io/api";
const API_KEY: &str = "DAYTONA_API_KEY";
/// In the home directory of the user that Daytona's own snapshots have.
pub(super) const STATE_DIR: &str = "/home/daytona/.holdover";
/// The only one that Paperclip's Runner takes.
pub(super) const PORT: u16 = 43127;
const MINUTE: Duration = Duration::from_secs(60);
/// Daytona's own default.
const AUTO_STOP: Duration = Duration::from_secs(15 * 60);

/// One sandbox for each session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Daytona {
    pub api_url: Url,
    pub api_key: Secret,
    pub snapshot: Option<String>,
    /// The region.
    pub target: Option<String>,
    /// Longer than `keep_awake_every` and the reconnect grace together.
    pub auto_stop_minutes: u64,
    pub keep_awake_every: Duration,
    /// Where the Runner listens.
    pub port: u16,
    /// The `holdover` to copy there, as a file on the server. By default, the server's own.
    pub program: Option<PathBuf>,
    /// Whether a prune deletes an ended session's sandbox, and so its workspace.
    pub delete_when_pruned: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    api_url: Option<Url>,
    api_key: Option<Source>,
    snapshot: Option<String>,
    target: Option<String>,
    #[serde(default, with = "crate::duration")]
    auto_stop: Option<Duration>,
    port: Option<std::num::NonZeroU16>,
    program: Option<PathBuf>,
    #[serde(default)]
    delete_when_pruned: bool,
}

impl Table {
    pub fn resolve(
        self,
        timing: Timing,
        network: &Network,
        context: Context,
    ) -> Result<Daytona, Invalid> {
        let api_url = self.api_url.unwrap_or_else(|| API_URL.parse().expect("it is a URL"));
        check_http("api_url", &api_url)?;
        network.admit(&api_url).map_err(|refused| Invalid::new("api_url", refused))?;
        let api_key = self.api_key.unwrap_or_else(|| Source::Variable { from_env: API_KEY.into() });
        let api_key = api_key.resolve_token("api_key", context)?;

        // An outage can begin just before the next sign of life was due.
        let keep_awake_every = timing.lease.min(MINUTE);
        let shortest = (timing.reconnect_grace + keep_awake_every).as_secs() / MINUTE.as_secs() + 1;
        let minutes = self.auto_stop.unwrap_or(AUTO_STOP).as_secs().div_ceil(MINUTE.as_secs());
        let rule = format!(
            "must be at least {shortest}m, or Daytona could stop a Runner within its reconnect_grace"
        );
        Invalid::unless(minutes >= shortest || self.auto_stop.is_none(), "auto_stop", rule)?;
        Ok(Daytona {
            api_url,
            api_key,
            snapshot: self.snapshot,
            target: self.target,
            auto_stop_minutes: minutes.max(shortest),
            keep_awake_every,
            port: self.port.map_or(PORT, u16::from),
            program: self.program.map(|it| context.path("program", it)).transpose()?,
            delete_when_pruned: self.delete_when_pruned,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;
    use crate::environment::Kind;

    fn auto_stop(top: &str, table: &str) -> Result<u64, String> {
        let variables = |name: &str| (name == super::API_KEY).then(|| "key\r\n".into());
        let text = format!("{top}\n[environments.daytona]\n{table}");
        let config = Config::parse(&text, "/holdover.toml".as_ref(), &variables);
        match &config.map_err(|error| error.to_string())?.environments["daytona"].kind {
            Kind::Daytona(daytona) => Ok(daytona.auto_stop_minutes),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_auto_stop_within_the_reconnect_grace_is_refused() {
        for short in ["0s", "5m", "7m", "8m"] {
            let error = auto_stop("", &format!("auto_stop = '{short}'")).unwrap_err();
            assert!(error.contains("line 3: environments.daytona.auto_stop: must be at least 9m"));
        }
        assert_eq!(auto_stop("", "auto_stop = '9m'"), Ok(9));
        assert_eq!(auto_stop("", ""), Ok(15));
        assert_eq!(auto_stop("reconnect_grace = '1h'", ""), Ok(62));
    }

    #[test]
    fn the_key_is_not_sent_in_the_clear() {
        let error = auto_stop("", "api_url = 'http://daytona.example/api'").unwrap_err();
        assert!(error.contains("environments.daytona.api_url: http://daytona.example has no TLS"));
    }
}
