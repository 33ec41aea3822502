//! The settings of a `host` environment.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::Invalid;
use crate::value::{Context, Source};
use crate::{Network, Secret, urls};

/// The variable that `holdover host` takes its token from, as a server does by default.
pub const HOST_TOKEN: &str = "HOLDOVER_HOST_TOKEN";

/// A machine that runs `holdover host`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostService {
    pub url: Url,
    pub token: Secret,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    url: Url,
    token: Option<Source>,
}

impl Table {
    pub fn resolve(self, network: &Network, context: Context) -> Result<HostService, Invalid> {
        let Self { url, token } = self;
        urls::check_http("url", &url)?;
        Invalid::unless(urls::is_base(&url), "url", urls::BASE_RULE)?;
        network.admit(&url).map_err(|refused| Invalid::new("url", refused))?;
        let token = token.unwrap_or(Source::Variable { from_env: HOST_TOKEN.into() });
        Ok(HostService { url, token: token.resolve_token("token", context)? })
    }
}
