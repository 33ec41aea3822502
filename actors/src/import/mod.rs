//! Taking over a turn from a file-backed Paperclip controller.

mod file;
mod refusal;

use std::sync::Arc;

use holdover_config::{Lifecycle, Name};
use holdover_protocol::canonical::Form;
use holdover_protocol::catalog::is_finish_tool;
use holdover_storage::{
    Fence, Generation, ImportedRun, Lineage, RunId, SPEC_PART, SessionId, Slot, StorageError,
};
use serde::Serialize;
use serde_json::json;

use self::file::File;
pub(crate) use self::file::{Evidence, Journalled};
pub use self::refusal::Refusal;
use crate::environment::{Host, Place, Process};
use crate::run::machine::Machine;
use crate::run::state::RunnerRecord;
use crate::run::{now, seal};
use crate::{Controller, KeptRequest, RequestError, RunRequest};

/// The most that Paperclip itself reads.
pub const MAX_FILE_BYTES: usize = 192 * 1024 * 1024;

pub struct ImportRequest {
    pub company: Name,
    /// Gives the run its tools and budget.
    pub agent: Name,
    pub task: Option<Name>,
}

pub struct Import {
    pub run: RunId,
    /// `None` if it had been imported before, and nothing was changed.
    pub findings: Option<Findings>,
}

/// Where the run falls short of one that began here.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Findings {
    /// Acknowledged, but no longer in the file.
    pub missing_events: u64,
    pub uncertain_calls: usize,
    /// The agent knows of these, and will be told that there is no such tool.
    pub missing_tools: Vec<String>,
    pub runner_verified: bool,
}

impl Controller {
    /// The controller that wrote `json` must have stopped for good.
    pub async fn import(
        &self,
        request: ImportRequest,
        json: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Import, RequestError> {
        let controller = self.clone();
        self.detached(async move {
            let read = blocking(move || {
                File::parse(json.as_ref()).map(|file| (Process::of_runner(&file.identity), file))
            });
            let (process, file) = read.await?;
            controller.import_file(request, file, process).await
        })
        .await
    }

    /// Importing one file twice, even at once, makes one run.
    async fn import_file(
        &self,
        request: ImportRequest,
        file: File,
        process: Option<Process>,
    ) -> Result<Import, RequestError> {
        let (foreign_run, binding) =
            (file.identity.run_id.clone(), Form::Rust.digest(&json!(file.identity)));
        let earlier = async || match self.store().imported(&foreign_run).await? {
            Some((run, other)) if other != binding => {
                Err(Refusal::OtherRun(run.to_string()).into())
            }
            found => Ok::<_, RequestError>(found.map(|(run, _)| Import { run, findings: None })),
        };
        if let Some(import) = earlier().await? {
            // Even freeing it takes a while.
            tokio::task::spawn_blocking(move || drop(file));
            return Ok(import);
        }
        let evidence = blocking(move || file.check(now())).await?;
        match self.store_evidence(request, evidence, &binding, process).await {
            Err(RequestError::Storage(StorageError::Conflict)) => {
                earlier().await?.ok_or(Refusal::TaskExists.into())
            }
            stored => stored,
        }
    }

    async fn store_evidence(
        &self,
        ImportRequest { company, agent, task }: ImportRequest,
        evidence: Evidence,
        binding: &str,
        process: Option<Process>,
    ) -> Result<Import, RequestError> {
        let (node, run) = (self.node(), RunId::generate());
        let foreign_run = &evidence.identity.run_id.clone();
        let request = RunRequest {
            agent,
            task,
            // It has been sent already, so the limits on a prompt do not apply.
            prompt: "imported".into(),
            metadata: json!({ "paperclip_run": foreign_run }),
            company: None,
            criteria: None,
            budget: None,
        };
        let mut spec = self.specify(run, company, &request)?;
        self.authorize_start(&spec, "operator").await?;
        // No later run can use this Runner, and the file's text is all there is of it.
        spec.agent.lifecycle = Lifecycle::PerTurn;
        spec.agent.keep_deltas = true;
        if spec.agent.environment.is_remote() {
            // That environment did not launch it, and so knows nothing of it.
            spec.agent.environment =
                node.config.environments[holdover_config::environment::LOCAL].clone();
        }
        let spec = Arc::new(spec);

        let lineage =
            Lineage { session: SessionId::generate(), number: 1, first_run: 1, history_from: 1 };
        let session = node.store.new_session(spec.company.as_str(), lineage.session, run).await?;
        let session = session.ok_or(RequestError::BudgetSpent)?;
        let unavailable = || StorageError::Unavailable("this server has lost its lease".into());
        let boot = self.boot().ok_or_else(unavailable)?;
        // The earlier controller's was the first generation.
        let fence = Fence { run, owner: boot.id, generation: Generation(1) };

        let host = process.map_or_else(Host::unknown, |_| node.surroundings.host.clone());
        let runner = evidence.runner.clone().map(|(build, lease)| RunnerRecord {
            identity: evidence.identity.clone(),
            place: Place::new(&host, &spec.agent.environment, lineage, None),
            process,
            process_fingerprint: String::new(),
            version: build.runner_version,
            digest: build.runner_digest,
            grace: node.config.timing.reconnect_grace,
            has_ca_bundle: false,
            ticket: None,
            lease: Some(lease),
            arriving: None,
            agent_pid: None,
            provider_session: None,
            away_since: None,
            refusals: 0,
            dismissed: false,
        });
        let lacks = |tool: &&String| !is_finish_tool(tool) && !spec.agent.tools.contains_key(*tool);
        let missing_tools = evidence.catalog.iter().filter(lacks).cloned().collect();
        let missing_events = evidence.acked - evidence.events.len() as u64;

        let key = &session.key;
        let replay = {
            let (spec, here, key) = (spec.clone(), node.surroundings.clone(), key.clone());
            blocking(move || {
                let (writes, uncertain_calls) =
                    Machine::import(fence, lineage, spec, runner, &evidence, here, now())?;
                Ok((seal(writes, &key, fence, lineage.session, 1), uncertain_calls))
            })
        };
        let (mut checkpoint, uncertain_calls) = replay.await?;
        let findings = Findings {
            missing_events,
            uncertain_calls: uncertain_calls.len(),
            missing_tools,
            runner_verified: process.is_some(),
        };
        checkpoint.added_parts.push((SPEC_PART, key.seal(Slot::Part(SPEC_PART), &spec)));
        let kept = KeptRequest { metadata: spec.metadata.clone(), digest: binding.into() };
        let imported = ImportedRun {
            foreign_run,
            binding,
            task: spec.task.as_str(),
            agent: spec.agent_name.as_str(),
            webhooks: &self.webhooks_for(&spec.company, &spec.agent_name),
            session: &session,
            request: key.seal(Slot::Request, &kept),
            checkpoint,
            uncertain_calls,
        };
        node.store.import(&imported).await?;
        // Otherwise the server that its Runner reaches takes it, or whichever hears the notice.
        let _ = boot.claim(run).await;
        boot.enforce_budget(spec.company.as_str());
        Ok(Import { run, findings: Some(findings) })
    }
}

/// Works on a file on another thread. This one renews the lease and writes every run's checkpoints.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, RequestError> {
    let done = tokio::task::spawn_blocking(work).await;
    Ok(done.map_err(|error| StorageError::Unavailable(error.to_string()))??)
}
