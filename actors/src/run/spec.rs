//! What a run was admitted with. It is sealed with the run, so every owner drives it alike.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdover_config::{AcpAgent, Agent, Budget, Name, PaperclipProvider, RunnerChoice, Secret};
use holdover_protocol::canonical::Form;
use holdover_protocol::catalog::{Catalog, Operation};
use holdover_protocol::command::{CompletionContract, Preparation, Prepare, ProviderDescriptor};
use holdover_protocol::{Identity, JsonText, Limits};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::paperclip::Setup;
use super::result::Criterion;
use super::{acp, finish_tools};
use crate::environment::path_component;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub company: Name,
    pub task: Name,
    pub agent_name: Name,
    pub agent: Agent,
    pub prompt: String,
    pub criteria: Vec<Criterion>,
    pub metadata: Value,
    /// The stricter of the request's and the agent's.
    pub budget: Budget,
}

impl Spec {
    /// Covers what a conversation cannot outlive. Its inputs are listed one by one, so that a
    /// release which adds a setting resets no session.
    pub fn session_fingerprint(&self) -> String {
        let agent = &self.agent;
        let command = match &agent.runner {
            RunnerChoice::Scripted => None,
            RunnerChoice::Acp(AcpAgent { command, .. })
            | RunnerChoice::Paperclip { command, .. } => Some(command),
        };
        Form::Rust.digest(&json!([
            self.agent_name,
            command,
            agent.model,
            agent.instructions,
            self.workspace(),
            agent.environment.disk(),
            [agent.env.get("HOME"), agent.env.get("CODEX_HOME")],
            Catalog::new(self.operations().collect()).catalog_digest,
        ]))
    }

    /// Covers what a process cannot outlive. It hashes secrets, so it is only ever stored sealed.
    pub(crate) fn process_fingerprint(&self) -> String {
        let Agent { runner, env, keep_deltas, .. } = &self.agent;
        Form::Rust.digest(&json!([self.session_fingerprint(), runner, env, keep_deltas]))
    }

    pub(crate) fn workspace(&self) -> PathBuf {
        let company = path_component(self.company.as_str());
        let task = path_component(self.task.as_str());
        match &self.agent.workspace {
            // A component has no braces, so the first replacement cannot feed the second.
            Some(template) => {
                template.replace("{company}", &company).replace("{task}", &task).into()
            }
            None => self.agent.environment.state_dir.join("workspaces").join(company).join(task),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        if self.is_under_paperclip() { Limits::PAPERCLIP } else { Limits::BUILT_IN }
    }

    pub(crate) fn is_under_paperclip(&self) -> bool {
        self.paperclip_provider().is_some()
    }

    pub(crate) fn paperclip_provider(&self) -> Option<&PaperclipProvider> {
        match &self.agent.runner {
            RunnerChoice::Paperclip { provider, .. } => Some(provider),
            RunnerChoice::Scripted | RunnerChoice::Acp(_) => None,
        }
    }

    /// ACPX is the bridge through which Paperclip's Runner runs Claude.
    pub(crate) fn is_under_acpx(&self) -> bool {
        matches!(self.paperclip_provider(), Some(PaperclipProvider::Claude { .. }))
    }

    /// Whether a bridge of Paperclip's stands before the agent. It has finish tools of its own,
    /// which answer without asking us, and it counts usage by the turn.
    pub(crate) fn is_bridged(&self) -> bool {
        self.paperclip_provider().is_some_and(|provider| *provider != PaperclipProvider::Codex)
    }

    fn operations(&self) -> impl Iterator<Item = Operation> {
        let tools = self.agent.tools.iter();
        tools.map(|(name, tool)| Operation::new(name, &tool.description, tool.input_schema.clone()))
    }

    /// The run's tools and contract, which is all that a warm Runner needs to be told.
    pub(crate) fn authority(&self) -> Prepare {
        let for_results = finish_tools::operations().into_iter().filter(|_| !self.is_bridged());
        let operations = self.operations().chain(for_results);
        let criterion_ids = match self.criteria.as_slice() {
            [] => vec!["objective".into()],
            criteria => criteria.iter().map(|criterion| criterion.id.clone()).collect(),
        };
        Prepare {
            provider: None,
            // Without a contract Paperclip's Runner reports no end of the run.
            completion_contract: Some(CompletionContract { revision: "1".into(), criterion_ids }),
            authorized_tools: Some(Catalog::new(operations.collect())),
            paperclip_next_authority: None,
        }
    }

    /// The command of a Runner other than the built-in one, and any Runner's variables.
    pub(crate) fn launch(
        &self,
        identity: &Identity,
        home: &Path,
    ) -> (Option<Vec<String>>, BTreeMap<String, Secret>) {
        let mut env = self.agent.env.clone();
        let RunnerChoice::Paperclip { runner, command, provider } = &self.agent.runner else {
            return (None, env);
        };
        let setup = Setup { runner, command, provider, identity, home };
        env.extend(setup.variables().into_iter().map(|(name, value)| (name.into(), value.into())));
        (Some(setup.command_line()), env)
    }

    /// What a new Runner is told first. `home` is the session's, on the Runner's machine.
    pub(crate) fn prepare(
        &self,
        provider_session_id: Option<String>,
        identity: &Identity,
        home: &Path,
    ) -> Prepare {
        let common = ProviderDescriptor {
            cwd: self.workspace().to_string_lossy().into_owned(),
            instructions: self.agent.instructions.clone(),
            model: self.agent.model.clone(),
            // A session that is resumed was prepared when it began.
            preparation: self.preparation().filter(|_| provider_session_id.is_none()),
            provider_session_id,
            ..ProviderDescriptor::default()
        };
        let provider = match &self.agent.runner {
            RunnerChoice::Scripted => ProviderDescriptor {
                kind: "scripted".into(),
                provider: "scripted".into(),
                whole_messages: !self.agent.keep_deltas,
                ..common
            },
            RunnerChoice::Acp(agent) => ProviderDescriptor {
                kind: "acp".into(),
                provider: "acp".into(),
                command: agent.command.first().cloned().unwrap_or_default(),
                args: agent.command.iter().skip(1).cloned().collect(),
                whole_messages: !self.agent.keep_deltas,
                acp: Some(acp::settings(agent, self.agent.env.contains_key("HOME"))),
                ..common
            },
            RunnerChoice::Paperclip { runner, command, provider } => {
                Setup { runner, command, provider, identity, home }.descriptor(common)
            }
        };
        Prepare { provider: Some(provider), ..self.authority() }
    }

    /// The agent's `prepare` command, if it has one.
    fn preparation(&self) -> Option<Preparation> {
        let env = [
            ("HOLDOVER_COMPANY", self.company.to_string()),
            ("HOLDOVER_TASK", self.task.to_string()),
            ("HOLDOVER_METADATA", self.metadata.to_string()),
        ];
        let env = env.map(|(name, value)| (name.into(), value)).into();
        Some(Preparation { command: self.agent.prepare.clone()?, env })
    }

    /// The prompt, after a block with whatever else the agent has to know.
    ///
    /// JSON takes six bytes for a control character. A history of those can be too long for one
    /// command together with a long prompt, and then loses its older part.
    pub(crate) fn turn_text(&self, mut history: Option<&str>) -> String {
        /// For the other fields of the command's payload.
        const SPARE_BYTES: usize = 1024;
        loop {
            let text = self.prompt_in_context(history);
            let fits =
                || JsonText::of(&text).text().len() + SPARE_BYTES <= self.limits().payload_bytes;
            let Some(all) = history.filter(|_| !fits()) else { return text };
            let newer_half = &all[all.ceil_char_boundary(all.len().div_ceil(2))..];
            history = Some(newer_half).filter(|half| !half.is_empty());
        }
    }

    fn prompt_in_context(&self, history: Option<&str>) -> String {
        let history = history.map(|history| {
            format!("This continues an earlier conversation, which ended as follows.\n{history}")
        });
        let context: String =
            history.into_iter().chain(finish_tools::briefing(&self.criteria)).collect();
        match context.as_str() {
            "" => self.prompt.clone(),
            _ => {
                // History is agent text, which must not be able to close the block.
                let context = context.replace("</context>", "<\\/context>");
                format!("<context>\n{context}</context>\n{}", self.prompt)
            }
        }
    }
}
