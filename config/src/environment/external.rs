//! The settings of an `external` environment.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::error::Invalid;
use crate::value::{Context, Source, resolve_env};

/// The operator's own commands, which the server runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct External {
    pub launch: Vec<String>,
    pub probe: Vec<String>,
    pub stop: Vec<String>,
    pub log: Option<Vec<String>>,
    pub prune: Option<Vec<String>>,
    /// For these commands, not for the agent.
    pub env: BTreeMap<String, Secret>,
    pub launch_timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    launch: Vec<String>,
    probe: Vec<String>,
    stop: Vec<String>,
    log: Option<Vec<String>>,
    prune: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, Source>,
    #[serde(default, with = "crate::duration")]
    launch_timeout: Option<Duration>,
}

impl Table {
    pub fn resolve(self, context: Context) -> Result<External, Invalid> {
        let command = |key, mut words: Vec<String>| {
            let program = words.first_mut().filter(|program| !program.is_empty());
            let program = program.ok_or_else(|| Invalid::new(key, "must begin with a program"))?;
            if program.contains('/') {
                *program = context.path(key, &program)?.to_string_lossy().into_owned();
            }
            Ok::<_, Invalid>(words)
        };
        Ok(External {
            launch: command("launch", self.launch)?,
            probe: command("probe", self.probe)?,
            stop: command("stop", self.stop)?,
            log: self.log.map(|words| command("log", words)).transpose()?,
            prune: self.prune.map(|words| command("prune", words)).transpose()?,
            env: resolve_env(self.env, context)?,
            launch_timeout: self.launch_timeout.unwrap_or(Duration::from_secs(300)),
        })
    }
}
