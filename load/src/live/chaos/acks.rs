//! Holds the ACKs in the Runners' journals against what Postgres has committed.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use holdover_protocol::runner::{Durable, Record};
use holdover_storage::RunId;
use holdover_storage::workload::Auditor;

use super::breach::{Breach, Findings};

#[derive(Default)]
pub struct Acks {
    journals: HashMap<PathBuf, Journal>,
    /// The furthest ACK of each run since the last audit.
    unaudited: HashMap<RunId, u64>,
    pub audited: usize,
}

impl Acks {
    /// Reads what is new in these journals, and in those that it has open.
    pub fn collect(&mut self, journals: impl Iterator<Item = PathBuf>) -> Result<()> {
        for path in journals {
            if !self.journals.contains_key(&path)
                && let Ok(file) = File::open(&path)
            {
                self.journals.insert(path, Journal { file, unread: Vec::new(), state: None });
            }
        }
        for (path, journal) in &mut self.journals {
            let read = journal.read_on(&mut self.unaudited);
            read.with_context(|| format!("cannot follow {}", path.display()))?;
        }
        // Replaced, or removed with its Runner.
        self.journals.retain(|_, journal| journal.file.metadata().is_ok_and(|it| it.nlink() > 0));
        Ok(())
    }

    /// After an error, the same ACKs wait for the next audit.
    pub async fn audit(&mut self, auditor: &Auditor, findings: &Findings) -> Result<()> {
        let runs: Vec<_> = self.unaudited.keys().copied().collect();
        for (run, committed) in runs.iter().zip(auditor.cursors(&runs).await?) {
            let acked = self.unaudited.remove(run).unwrap_or_default();
            self.audited += 1;
            if acked.cast_signed() > committed {
                let what =
                    format!("run {run} acknowledged event {acked}, and had committed {committed}");
                findings.breach(Breach::EventsAcknowledgedEarly, what);
            }
        }
        Ok(())
    }
}

struct Journal {
    file: File,
    unread: Vec<u8>,
    state: Option<Durable>,
}

impl Journal {
    /// After the format's line come the state and then records, each line a checksum and JSON.
    fn read_on(&mut self, acks: &mut HashMap<RunId, u64>) -> Result<()> {
        self.file.read_to_end(&mut self.unread)?;
        let whole = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let text = String::from_utf8(self.unread.drain(..whole).collect())?;
        for line in text.lines().filter(|line| !line.starts_with("holdover-runner ")) {
            let (_, json) = line.split_once(' ').context("a line has no checksum")?;
            let Some(state) = &mut self.state else {
                self.state = Some(serde_json::from_str(json)?);
                continue;
            };
            for record in serde_json::from_str::<Vec<Record>>(json)? {
                let before = state.acked();
                state.apply(record);
                if state.acked() > before {
                    let furthest = acks.entry(state.identity().run_id.parse()?).or_default();
                    *furthest = state.acked().max(*furthest);
                }
            }
        }
        Ok(())
    }
}
