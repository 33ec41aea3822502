//! Choosing what a run continues: the snapshots that runs leave, and their envelopes.

use holdover_storage::{
    Candidate, Lineage, RELEASE, RecordError, RunId, RunKey, SessionId, Slot, StorageError, Store,
    StoredSnapshot,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::state::{Conversation, RunnerRecord};
use crate::hold::{HoldCode, Reason};
use crate::log::history;

/// How many of a session's earlier runs are looked at.
pub(crate) const WINDOW: i64 = 32;

pub(crate) const ENVELOPE_SCHEMA: &str = "holdover.recovery.v1";

/// What a run leaves for its session's next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub conversation: Conversation,
    /// A warm Runner, on its way to the next run.
    pub handoff: Option<RunnerRecord>,
}

/// Says in the clear what a snapshot is, so that it can be judged without being loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub schema: String,
    /// The release that wrote it.
    pub release: String,
    pub run: RunId,
    pub session: SessionId,
    pub snapshot_sha256: String,
}

impl Snapshot {
    pub fn seal(&self, key: &RunKey, run: RunId, session: SessionId) -> StoredSnapshot {
        let body = key.seal(Slot::Snapshot, self);
        let envelope = Envelope {
            schema: ENVELOPE_SCHEMA.into(),
            release: RELEASE.into(),
            run,
            session,
            snapshot_sha256: sha256(&body),
        };
        StoredSnapshot { envelope: serde_json::json!(envelope).to_string(), body }
    }
}

impl Envelope {
    /// Reads the envelope of `run`'s snapshot, and checks that it is that run's in `session`.
    fn check(text: &str, run: RunId, session: SessionId) -> Result<Self, Reason> {
        let snapshot = format!("snapshot of run {run}");
        let fields: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let release = fields["release"].as_str().unwrap_or_default();
        let error = match Self::deserialize(&fields) {
            _ if fields["schema"].as_str().is_some_and(|schema| schema != ENVELOPE_SCHEMA) => {
                RecordError::Unsupported(snapshot)
            }
            Ok(envelope) if (envelope.run, envelope.session) == (run, session) => {
                return Ok(envelope);
            }
            Ok(_) => RecordError::Misplaced(snapshot),
            Err(_) => RecordError::Corrupt(snapshot),
        };
        Err(Reason::unreadable(&error, release))
    }
}

fn sha256(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

/// What a run has to continue from.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Recoverable(Box<Snapshot>),
    /// Proven: no earlier run of the session reached a turn. Earlier sessions may have.
    NoPriorExecution {
        history: Option<String>,
    },
    /// Missing evidence, an unsupported format, or a record that cannot be opened.
    Blocked(Reason),
}

/// Picks the newest snapshot from `candidates`, which are newest first. An older one is never a
/// fallback: the provider's session has moved on since.
pub(crate) fn select(
    candidates: &[Candidate],
    lineage: Lineage,
) -> Result<Option<Envelope>, Reason> {
    let mut expected = lineage.number - 1;
    for candidate in candidates {
        match &candidate.envelope {
            _ if candidate.number != expected => break,
            Some(text) => return Envelope::check(text, candidate.run, lineage.session).map(Some),
            None if candidate.progressed => {
                return Err(missing(format!(
                    "Run {} made progress but has no snapshot.",
                    candidate.run
                )));
            }
            None => expected -= 1,
        }
    }
    if expected < lineage.first_run {
        return Ok(None);
    }
    Err(missing(format!(
        "The task's run number {expected} may have made progress, but it is gone or is not among \
         the session's {WINDOW} newest."
    )))
}

fn missing(message: String) -> Reason {
    Reason::new(HoldCode::SessionEvidenceMissing, message)
}

/// Only the chosen run's payload is loaded. With `fresh`, none is.
pub(super) async fn find(
    store: &Store,
    run: RunId,
    lineage: Lineage,
    key: &RunKey,
    fresh: bool,
) -> Result<Source, StorageError> {
    if !fresh {
        match select(&store.candidates(run, lineage.first_run, WINDOW).await?, lineage) {
            Ok(Some(envelope)) => {
                return Ok(open(&envelope, key, store.snapshot(envelope.run).await?));
            }
            Ok(None) => {}
            Err(reason) => return Ok(Source::Blocked(reason)),
        }
    }
    Ok(match history(store, run, lineage.history_from).await {
        Ok(history) => Source::NoPriorExecution { history },
        Err(StorageError::Record(_)) if fresh => Source::NoPriorExecution { history: None },
        Err(StorageError::Record(error)) => Source::Blocked(Reason::unreadable(&error, "")),
        Err(error) => return Err(error),
    })
}

fn open(envelope: &Envelope, key: &RunKey, body: Option<Vec<u8>>) -> Source {
    let Some(body) = body else {
        return Source::Blocked(missing(format!("The snapshot of run {} is gone.", envelope.run)));
    };
    match key.for_run(envelope.run).open(Slot::Snapshot, &body) {
        Err(error) => Source::Blocked(Reason::unreadable(&error, &envelope.release)),
        Ok(_) if sha256(&body) != envelope.snapshot_sha256 => Source::Blocked(missing(format!(
            "The snapshot of run {} is not the one that its envelope names.",
            envelope.run
        ))),
        Ok(snapshot) => Source::Recoverable(snapshot),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `runs` are a session's, newest first: `S` has a snapshot, `P` progressed without one, and
    /// `-` is untouched. Gives the index of the chosen one.
    fn choose(runs: &str, schema: &str) -> Result<Option<usize>, HoldCode> {
        let (session, count) = (SessionId::generate(), runs.len() as i32);
        let candidate = |(kind, number)| {
            let run = RunId::generate();
            let envelope = serde_json::json!({
                "schema": schema, "release": "9.0.0", "run": run, "session": session,
                "snapshot_sha256": "",
            });
            let envelope = (kind == 'S').then(|| envelope.to_string());
            Candidate { run, number, progressed: kind != '-', envelope }
        };
        let numbered = runs.chars().zip((1..=count).rev());
        let candidates: Vec<_> = numbered.take(WINDOW as usize).map(candidate).collect();
        let lineage = Lineage { session, number: count + 1, first_run: 1, history_from: 1 };
        let chosen = select(&candidates, lineage).map_err(|reason| reason.code)?;
        Ok(chosen.and_then(|chosen| candidates.iter().position(|c| c.run == chosen.run)))
    }

    #[test]
    fn the_newest_snapshot_is_the_only_candidate() {
        let missing = Err(HoldCode::SessionEvidenceMissing);
        assert_eq!(choose("--SS", ENVELOPE_SCHEMA), Ok(Some(2)));
        assert_eq!(choose("-PS", ENVELOPE_SCHEMA), missing);
        assert_eq!(choose("S", "holdover.recovery.v2"), Err(HoldCode::FormatUnsupported));
        assert_eq!(choose(&"-".repeat(32), ENVELOPE_SCHEMA), Ok(None));
        assert_eq!(choose(&"-".repeat(33), ENVELOPE_SCHEMA), missing);
    }
}
