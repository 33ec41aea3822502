//! The fenced statement: many runs' checkpoints in one round trip and one commit.

use postgres_types::{Json, ToSql};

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
    pub added_parts: Vec<(i32, Vec<u8>)>,
    pub removed_parts: Vec<i32>,
    /// The entries that bring the run log to `cursors.log`.
    pub log: Option<Vec<u8>>,
    pub snapshot: Option<StoredSnapshot>,
    pub view: Option<Box<View>>,
    pub receipts: Vec<(i64, Counts)>,
    pub decisions: Vec<(DecisionId, Vec<u8>)>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Committed,
    /// Someone held the head's lock. Nothing was written; send it again.
    Busy,
    /// The run is no longer this owner's.
    Fenced,
}

/// Only heads that are locked here, with owner, generation and sequence as expected, are written.
/// Locked rows are skipped, since waiting could deadlock with a claim.
macro_rules! fenced_writes {
    () => {
        "WITH locked AS MATERIALIZED (
            SELECT e.*
            FROM unnest($2::uuid[], $3::int[], $4::bigint[], $5::bigint[], $6::bigint[],
                        $7::bigint[], $8::int[], $9::bool[], $10::bytea[], $11::bytea[],
                        $12::text[], $13::bytea[])
                AS e (run, generation, seq, source_seq, marks, text, controls_seen, release,
                      state, log, envelope, snapshot),
            LATERAL (
                SELECT FROM heads h
                WHERE h.run = e.run AND h.owner = $1 AND h.generation = e.generation
                  AND h.seq = e.seq - 1
                FOR NO KEY UPDATE SKIP LOCKED
            ) fence
        ), head AS (
            UPDATE heads h
            SET seq = e.seq, source_seq = e.source_seq, log_marks = e.marks, log_text = e.text,
                controls_seen = e.controls_seen, state = coalesce(e.state, h.state),
                owner = CASE WHEN NOT e.release THEN h.owner END
            FROM locked e WHERE h.run = e.run
        ), appended AS (
            INSERT INTO log SELECT run, marks, text, log FROM locked WHERE log IS NOT NULL
        ), snapshot AS (
            INSERT INTO snapshots
            SELECT run, envelope, snapshot FROM locked WHERE snapshot IS NOT NULL
            ON CONFLICT (run) DO UPDATE SET envelope = excluded.envelope, body = excluded.body
        ), ours AS MATERIALIZED (
            SELECT array_agg(run) AS runs FROM locked
        ), added AS (
            INSERT INTO parts
            SELECT p.* FROM unnest($14::uuid[], $15::int[], $16::bytea[]) AS p (run, part, body), ours
            WHERE p.run = ANY (ours.runs)
        ), removed AS (
            DELETE FROM parts p USING unnest($17::uuid[], $18::int[]) AS r (run, part), ours
            WHERE p.run = r.run AND p.part = r.part AND r.run = ANY (ours.runs)
        )"
    };
}

const LEAN: &str = concat!(fenced_writes!(), " SELECT run FROM locked");

/// Most batches change nothing that readers see, and are spared the cost of starting these too.
const FULL: &str = concat!(
    fenced_writes!(),
    ", shown AS (
        UPDATE runs r
        SET status = v.status, summary = v.summary, outcome = coalesce(v.outcome, r.outcome),
            tokens = v.tokens, cost_micros = v.cost_micros,
            started_at = (v.summary ->> 'started_at')::timestamptz,
            finished_at = CASE WHEN v.is_final THEN coalesce(r.finished_at, now()) END
        FROM unnest($19::uuid[], $20::text[], $21::bool[], $22::jsonb[], $23::bytea[],
                    $24::bigint[], $25::bigint[])
            AS v (run, status, is_final, summary, outcome, tokens, cost_micros), ours
        WHERE r.id = v.run AND v.run = ANY (ours.runs)
    ), receipt AS (
        INSERT INTO usage_receipts (run, number, counts)
        SELECT u.* FROM unnest($26::uuid[], $27::bigint[], $28::jsonb[]) AS u (run, number, counts),
            ours
        WHERE u.run = ANY (ours.runs)
    ), decision AS (
        INSERT INTO decisions (run, id, request)
        SELECT d.* FROM unnest($29::uuid[], $30::uuid[], $31::bytea[]) AS d (run, id, request), ours
        WHERE d.run = ANY (ours.runs)
    ) SELECT run FROM locked"
);

pub(crate) type Column<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// Turns rows into one array parameter for each expression.
macro_rules! columns {
    ($rows:expr, |$row:pat_param| $($value:expr),+ $(,)?) => {{
        let rows: Vec<_> = $rows.collect();
        [$(Box::new(
            rows.iter().map(|row| {
                #[allow(unused_variables)]
                let $row = *row;
                $value
            }).collect::<Vec<_>>()
        ) as Column),+]
    }};
}
pub(crate) use columns;

pub(crate) fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn with_run<'a, T: 'a, I: IntoIterator<Item = &'a T>>(
    batch: &'a [&'a Checkpoint],
    items: impl Fn(&'a Checkpoint) -> I,
) -> impl Iterator<Item = (RunId, &'a T)> {
    batch.iter().flat_map(move |entry| items(entry).into_iter().map(|item| (entry.fence.run, item)))
}

fn statement<'a>(owner: ServerId, batch: &'a [&'a Checkpoint]) -> (&'static str, Vec<Column<'a>>) {
    let mut params: Vec<Column> = vec![Box::new(owner)];
    params.extend(columns!(
        batch.iter().copied(),
        |entry| entry.fence.run,
        entry.fence.generation,
        entry.seq,
        signed(entry.cursors.source_seq),
        entry.cursors.log.marks,
        entry.cursors.log.text,
        entry.cursors.controls_seen,
        entry.release,
        entry.state.as_deref(),
        entry.log.as_deref(),
        entry.snapshot.as_ref().map(|snapshot| &snapshot.envelope),
        entry.snapshot.as_ref().map(|snapshot| &snapshot.body),
    ));
    let added = with_run(batch, |entry| &entry.added_parts);
    params.extend(columns!(added, |(run, (part, body))| run, part, body));
    params.extend(columns!(with_run(batch, |entry| &entry.removed_parts), |(run, part)| run, part));

    let lean = |entry: &&Checkpoint| {
        entry.view.is_none() && entry.receipts.is_empty() && entry.decisions.is_empty()
    };
    if batch.iter().all(lean) {
        return (LEAN, params);
    }
    params.extend(columns!(
        with_run(batch, |entry| entry.view.as_deref()),
        |(run, view)| run,
        view.status.as_str(),
        view.status.is_final(),
        Json(&view.summary),
        view.outcome.as_deref(),
        signed(view.summary.usage.counts.tokens()),
        signed(view.summary.usage.counts.cost_micros),
    ));
    let receipts = with_run(batch, |entry| &entry.receipts);
    params.extend(columns!(receipts, |(run, (number, counts))| run, number, Json(counts)));
    let decisions = with_run(batch, |entry| &entry.decisions);
    params.extend(columns!(decisions, |(run, (id, request))| run, id, request));
    (FULL, params)
}

impl Store {
    /// Commits a batch with at most one entry for each run, and gives a verdict on each. After an
    /// error the same entries can safely be sent again.
    pub async fn commit(
        &self,
        owner: ServerId,
        batch: &[&Checkpoint],
    ) -> Result<Vec<Verdict>, StorageError> {
        let (sql, columns) = statement(owner, batch);
        let params: Vec<&(dyn ToSql + Sync)> =
            columns.iter().map(|column| &**column as _).collect();
        let written: Vec<RunId> =
            self.checkpoints.map(sql, &params, |row| Ok(row.try_get(0)?)).await?;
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
