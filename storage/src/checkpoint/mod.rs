//! Checkpoints, and the commit of many runs' checkpoints in one round trip.

mod statement;

use postgres_types::ToSql;

use self::statement::{Statement, for_batch};
use crate::{
    Counts, DecisionId, Fence, Generation, Position, RunId, ServerId, Status, StorageError, Store,
    Summary,
};

/// Everything that one run commits at once. Content arrives sealed.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub fence: Fence,
    /// One more than the head's.
    pub seq: i64,
    pub cursors: Cursors,
    /// `None` leaves the stored state as it is.
    pub state: Option<Vec<u8>>,
    /// Each with its number.
    pub added_parts: Vec<(i32, Vec<u8>)>,
    pub removed_parts: Vec<i32>,
    /// The entries that bring the run log to `cursors.log`.
    pub log: Option<Vec<u8>>,
    pub snapshot: Option<StoredSnapshot>,
    pub view: Option<Box<View>>,
    /// Reports of usage, each with its number.
    pub receipts: Vec<(i64, Counts)>,
    pub decisions: Vec<(DecisionId, Vec<u8>)>,
    /// Stored decisions that nobody waits for any more.
    pub withdrawn: Vec<DecisionId>,
    /// Gives the run up in the same statement.
    pub release: bool,
}

/// How far a run has read and written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursors {
    /// The Runner's last event that the checkpoint covers.
    pub source_seq: u64,
    pub log: Position,
    pub controls_seen: i32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredSnapshot {
    /// Clear JSON of at most 4 KiB.
    pub envelope: String,
    pub body: Vec<u8>,
}

/// What readers see of the run.
#[derive(Debug, Clone)]
pub struct View {
    pub status: Status,
    pub summary: Summary,
    pub outcome: Option<Vec<u8>>,
}

impl Checkpoint {
    /// Roughly what it adds to a statement.
    pub fn size(&self) -> usize {
        let whole = [&self.state, &self.log].into_iter().flatten();
        let parts = self.added_parts.iter().map(|(_, body)| body);
        let decisions = self.decisions.iter().map(|(_, body)| body);
        let snapshot = self.snapshot.iter().map(|snapshot| &snapshot.body);
        let outcome = self.view.iter().flat_map(|view| &view.outcome);
        whole.chain(parts).chain(decisions).chain(snapshot).chain(outcome).map(Vec::len).sum()
    }
}

/// What became of one checkpoint of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Committed,
    /// Someone held the head's lock. Nothing was written; send it again.
    Busy,
    /// The run is no longer this owner's.
    Fenced,
}

impl Store {
    /// Commits a batch with at most one entry for each run, and gives a verdict on each. After an
    /// error the same entries can safely be sent again.
    pub async fn commit(
        &self,
        owner: ServerId,
        batch: &[&Checkpoint],
    ) -> Result<Vec<Verdict>, StorageError> {
        let Statement { sql, params: columns } = for_batch(owner, batch);
        let params: Vec<&(dyn ToSql + Sync)> =
            columns.iter().map(|column| &**column as _).collect();
        let written: Vec<RunId> =
            self.checkpoints.map(&sql, &params, |row| Ok(row.try_get(0)?)).await?;
        if written.len() == batch.len() {
            return Ok(vec![Verdict::Committed; batch.len()]);
        }

        // The others were busy, fenced, or committed by an earlier try whose reply was lost.
        let runs = batch.iter().map(|entry| entry.fence.run);
        let others: Vec<_> = runs.filter(|run| !written.contains(run)).collect();
        let sql = "SELECT run, generation, seq FROM heads WHERE run = ANY ($1) AND owner = $2";
        let read = |row: &tokio_postgres::Row| -> Result<(RunId, Generation, i64), StorageError> {
            Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?))
        };
        let heads = self.checkpoints.map(sql, &[&others, &owner], read).await?;
        let verdict = |entry: &&Checkpoint| {
            let Fence { run, generation, .. } = entry.fence;
            if written.contains(&run) || heads.contains(&(run, generation, entry.seq)) {
                Verdict::Committed
            } else if heads.contains(&(run, generation, entry.seq - 1)) {
                Verdict::Busy
            } else {
                Verdict::Fenced
            }
        };
        Ok(batch.iter().map(verdict).collect())
    }
}
