use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Variables;

/// The server's own secrets, which no agent or tool may be given.
const RESERVED: [&str; 4] =
    ["HOLDOVER_KEY", "HOLDOVER_TOKEN", "HOLDOVER_DATABASE_URL", "DATABASE_URL"];

/// Text that stays out of logs. It serializes, because a run's sealed settings include it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A value as the file gives it.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string or { from_env = \"NAME\" }")]
pub(crate) enum Source {
    Literal(String),
    Variable { from_env: String },
}

impl Source {
    pub fn resolve(self, variables: Variables) -> Result<Secret, String> {
        match self {
            Self::Literal(text) => Ok(text.into()),
            Self::Variable { from_env: name } if RESERVED.contains(&name.as_str()) => {
                Err(format!("{name} is the server's own secret and cannot be passed on"))
            }
            Self::Variable { from_env: name } => variables(&name)
                .map(Secret)
                .ok_or_else(|| format!("{name} is not set in the server's environment")),
        }
    }
}
