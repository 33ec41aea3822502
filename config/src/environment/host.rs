use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::Invalid;
use crate::value::{Context, Source};
use crate::{Network, Secret};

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
        let is_base = matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none();
        Invalid::unless(is_base, "url", "must look like https://host[:port][/prefix]")?;
        network.admit(&url).map_err(|refused| Invalid::new("url", refused))?;
        let token = token.unwrap_or(Source::Variable { from_env: HOST_TOKEN.into() });
        let token = token.resolve(context).map_err(|problem| Invalid::new("token", problem))?;
        let token = token.expose().trim();
        let fits_a_header = !token.is_empty() && !token.contains(char::is_control);
        Invalid::unless(fits_a_header, "token", "must be one line of text")?;
        Ok(HostService { url, token: token.to_owned().into() })
    }
}
