//! The settings of an `ssh` environment.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Invalid;
use crate::value::Context;

/// A machine that the server's own `ssh` can log in to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ssh {
    /// As `ssh` takes it.
    pub destination: String,
    /// Further arguments of `ssh`.
    #[serde(default)]
    pub options: Vec<String>,
    /// The `holdover` to copy there, as a file on the server. By default, the server's own.
    pub program: Option<PathBuf>,
}

impl Ssh {
    pub(super) fn resolve(self, context: Context) -> Result<Self, Invalid> {
        let is_one_word = !self.destination.is_empty()
            && !self.destination.starts_with('-')
            && !self.destination.contains(|c: char| c.is_whitespace() || c.is_control());
        let rule = "must be [user@]host, or a name from the ssh configuration";
        Invalid::unless(is_one_word, "destination", rule)?;
        let program = self.program.map(|it| context.path("program", it)).transpose()?;
        Ok(Self { program, ..self })
    }
}
