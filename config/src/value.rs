use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Name, Variables};

/// The server's own secrets, which no agent or tool may be given.
const RESERVED: [&str; 5] =
    ["HOLDOVER_KEY", "HOLDOVER_TOKEN", "HOLDOVER_TLS_KEY", "HOLDOVER_DATABASE_URL", "DATABASE_URL"];

/// Text that stays out of logs. It serializes, because a run's sealed settings include it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

/// Half of what Linux lets one variable of a process hold.
const MAX_VALUE_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a value has at most 64 KiB, and no NUL character")]
pub struct InvalidValue;

impl Secret {
    /// Text that a process can be given as a variable.
    pub fn for_variable(text: String) -> Result<Self, InvalidValue> {
        let fits = text.len() <= MAX_VALUE_BYTES && !text.contains('\0');
        fits.then_some(Self(text)).ok_or(InvalidValue)
    }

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

/// What the file's references are resolved against.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub variables: Variables<'a>,
    /// Where a relative path lies.
    pub beside: &'a Path,
}

/// A value as the file gives it.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a string, or a table with from_env, from_file or from_secret"
)]
pub(crate) enum Source {
    Literal(String),
    Variable {
        from_env: String,
    },
    File {
        from_file: PathBuf,
    },
    /// It differs from company to company, so it is looked up as each run is admitted.
    Company {
        from_secret: Name,
    },
}

impl Source {
    pub fn resolve(self, context: Context) -> Result<Secret, String> {
        let text = match self {
            Self::Literal(text) => text,
            Self::Variable { from_env: name } if RESERVED.contains(&name.as_str()) => {
                return Err(format!("{name} is the server's own secret and cannot be passed on"));
            }
            Self::Variable { from_env: name } => (context.variables)(&name)
                .ok_or_else(|| format!("{name} is not set in the server's environment"))?,
            Self::File { from_file } => {
                let path = context.beside.join(from_file);
                let text = std::fs::read_to_string(&path)
                    .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()
            }
            Self::Company { .. } => return Err("from_secret is only for an agent's env".into()),
        };
        Secret::for_variable(text).map_err(|problem| problem.to_string())
    }
}
