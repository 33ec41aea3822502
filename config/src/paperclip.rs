//! The settings of an agent under Paperclip's Runner.

use serde::{Deserialize, Serialize};

use crate::RunnerChoice;
use crate::agent::check_command;
use crate::error::Invalid;

/// What Paperclip's Runner is to start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PaperclipProvider {
    #[default]
    Codex,
}

/// An agent's `paperclip` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PaperclipTable {
    provider: PaperclipProvider,
}

impl PaperclipTable {
    pub fn resolve(
        self,
        runner: Vec<String>,
        command: Option<Vec<String>>,
        _model: Option<&str>,
    ) -> Result<RunnerChoice, Invalid> {
        let command = command.ok_or_else(|| Invalid::new("command", "is missing"))?;
        check_command("paperclip_runner", &runner)?;
        check_command("command", &command)?;
        Ok(RunnerChoice::Paperclip { runner, command, provider: self.provider })
    }
}
