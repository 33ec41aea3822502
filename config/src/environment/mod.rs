//! Where an agent's Runners are started.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Variables;
use crate::error::Invalid;
use crate::value::Context;

/// The environment that always exists, and that an agent has unless it names another.
pub const LOCAL: &str = "local";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// The Runners' disk.
    pub state_dir: PathBuf,
}

/// The file's `[environments]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct EnvironmentTables {
    local: Local,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Local {
    state_dir: Option<PathBuf>,
}

impl EnvironmentTables {
    /// Always gives [`LOCAL`].
    pub fn resolve(self, context: Context) -> Result<BTreeMap<String, Environment>, Invalid> {
        let state_dir = match self.local.state_dir {
            Some(dir) => context.beside.join(dir),
            None => default_state_dir(context.variables),
        };
        Ok([(LOCAL.into(), Environment { state_dir })].into())
    }
}

impl Environment {
    /// Refuses an agent's Runner that cannot be started here.
    pub(crate) fn accepts(&self, _runner: &crate::RunnerChoice) -> Result<(), Invalid> {
        Ok(())
    }
}

fn default_state_dir(variables: Variables) -> PathBuf {
    let absolute = |name| variables(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let home = || absolute("HOME").map(|home| home.join(".local/state"));
    let base = absolute("XDG_STATE_HOME").or_else(home);
    base.unwrap_or_else(|| "/var/lib".into()).join("holdover-runners")
}
