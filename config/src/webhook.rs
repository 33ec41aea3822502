//! Where finished runs are announced, and the secret that signs what a server sends.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::{Invalid, near_miss};
use crate::urls::check_http;
use crate::value::{Context, Secret, Source};
use crate::{Agent, Name};

/// A secret as Standard Webhooks writes them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SigningSecret(Secret);

impl SigningSecret {
    pub(crate) fn resolve(source: Source, context: Context) -> Result<Self, Invalid> {
        let secret = Self(source.resolve("secret", context)?);
        let rule = "must be whsec_ and then at least 24 bytes in base64; \
                    `holdover keygen --webhook` makes one";
        Invalid::unless(secret.key().len() >= 24, "secret", rule).map(|()| secret)
    }

    pub fn key(&self) -> Vec<u8> {
        let secret = self.0.expose().trim();
        STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Webhook {
    pub url: Url,
    pub secret: SigningSecret,
    /// For each attempt.
    pub timeout: Duration,
    agents: Option<Vec<Name>>,
    companies: Option<Vec<Name>>,
}

impl Webhook {
    /// Whether a run of this company and agent is announced here.
    pub fn wants(&self, company: &Name, agent: &Name) -> bool {
        let admits = |only: &Option<Vec<Name>>, name| only.iter().all(|only| only.contains(name));
        admits(&self.companies, company) && admits(&self.agents, agent)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookTable {
    url: Url,
    secret: Source,
    #[serde(default, with = "crate::duration")]
    timeout: Option<Duration>,
    agents: Option<Vec<Name>>,
    companies: Option<Vec<Name>>,
}

impl WebhookTable {
    pub fn resolve(
        self,
        known: &BTreeMap<Name, Agent>,
        context: Context,
    ) -> Result<Webhook, Invalid> {
        let Self { url, secret, timeout, agents, companies } = self;
        check_http("url", &url)?;
        let timeout = timeout.unwrap_or(Duration::from_secs(10));
        let range = Duration::from_secs(1)..=Duration::from_secs(60);
        Invalid::unless(range.contains(&timeout), "timeout", "must be between 1s and 1m")?;
        if let Some(agent) = agents.iter().flatten().find(|agent| !known.contains_key(agent)) {
            let hint = near_miss(agent.as_str(), known.keys().map(Name::as_str));
            let problem = format!("there is no [agents.{agent}]{}", hint.unwrap_or_default());
            return Err(Invalid::new("agents", problem));
        }
        let secret = SigningSecret::resolve(secret, context)?;
        Ok(Webhook { url, secret, timeout, agents, companies })
    }
}
