//! Values that may be secret, and the file's ways to give one: as it is, or by where it is kept.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Invalid;
use crate::{Name, Variables, text};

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
    /// The directory of the configuration file.
    pub dir: &'a Path,
}

impl Context<'_> {
    /// A path on the server. A relative one lies beside the configuration file.
    pub fn path(self, key: &str, given: impl AsRef<Path>) -> Result<PathBuf, Invalid> {
        // It would be taken for a directory of that name.
        let rule = "~ is not expanded: give the whole path";
        Invalid::unless(!given.as_ref().starts_with("~"), key, rule)?;
        Ok(self.dir.join(given))
    }

    /// The text of the file at such a [`path`](Self::path).
    pub fn read(self, key: &str, given: impl AsRef<Path>) -> Result<String, Invalid> {
        let path = self.path(key, given)?;
        text::read(&path)
            .map_err(|error| Invalid::new(key, format!("cannot read {}: {error}", path.display())))
    }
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
    /// `key` names the setting in errors.
    pub fn resolve(self, key: &str, context: Context) -> Result<Secret, Invalid> {
        let invalid = |problem: String| Invalid::new(key, problem);
        let text = match self {
            Self::Literal(text) => text,
            Self::Variable { from_env: name } if RESERVED.contains(&name.as_str()) => {
                return Err(invalid(format!(
                    "{name} is the server's own secret and cannot be passed on"
                )));
            }
            Self::Variable { from_env: name } => (context.variables)(&name)
                .ok_or_else(|| invalid(format!("{name} is not set in the server's environment")))?,
            Self::File { from_file } => {
                context.read(key, from_file)?.trim_end_matches(['\r', '\n']).into()
            }
            Self::Company { .. } => {
                return Err(Invalid::new(key, "from_secret is only for an agent's env"));
            }
        };
        Secret::for_variable(text).map_err(|problem| Invalid::new(key, problem))
    }

    /// A bearer token, without the white space that comes along when one is pasted.
    pub fn resolve_token(self, key: &str, context: Context) -> Result<Secret, Invalid> {
        let token = self.resolve(key, context)?.0.trim().to_owned();
        Invalid::unless(!token.is_empty(), key, "must not be empty")?;
        Invalid::unless(!token.contains(char::is_control), key, "must be one line of text")?;
        Ok(Secret(token))
    }
}

/// Resolves each value of the table that stands under `key`.
pub(crate) fn resolve_table(
    key: &str,
    table: BTreeMap<String, Source>,
    context: Context,
) -> Result<BTreeMap<String, Secret>, Invalid> {
    let entry = |(name, source): (String, Source)| {
        source.resolve(&format!("{key}.{name}"), context).map(|value| (name, value))
    };
    table.into_iter().map(entry).collect()
}

/// Resolves an `env` table, whose keys name variables.
pub(crate) fn resolve_env(
    env: BTreeMap<String, Source>,
    context: Context,
) -> Result<BTreeMap<String, Secret>, Invalid> {
    env.keys().try_for_each(|name| check_variable(name))?;
    resolve_table("env", env, context)
}

pub(crate) fn check_variable(name: &str) -> Result<(), Invalid> {
    let portable = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let rule = "a variable's name has only letters, digits and _";
    Invalid::unless(portable, &format!("env.{name}"), rule)
}
