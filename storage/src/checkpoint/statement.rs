//! The fenced statement that writes a batch of checkpoints.

use postgres_types::Json;

use super::Checkpoint;
use crate::sql::{Column, columns, signed};
use crate::{RunId, ServerId};

/// The `items` of every checkpoint, each with its run.
fn with_run<'a, I: IntoIterator>(
    batch: &'a [&'a Checkpoint],
    items: impl Fn(&'a Checkpoint) -> I,
) -> impl Iterator<Item = (RunId, I::Item)> {
    batch.iter().flat_map(move |entry| items(entry).into_iter().map(|item| (entry.fence.run, item)))
}

/// Postgres spends more on starting a write than on one row of it, so a batch's statement has only
/// the writes that the batch needs. That makes at most 256 statements to prepare.
///
/// Joins say `= ANY (ARRAY[..])`, which only an index lookup can serve. With `=`, a plan that was
/// made while the table was small reads all of it for each batch, however it has grown since.
pub(super) struct Statement<'a> {
    pub sql: String,
    pub params: Vec<Column<'a>>,
}

impl<'a> Statement<'a> {
    /// Only heads that are locked here, with owner, generation and sequence as expected, are
    /// written. Locked rows are skipped, since waiting could deadlock with a claim.
    fn fenced(owner: ServerId, batch: &'a [&'a Checkpoint]) -> Self {
        let mut statement = Self { sql: String::new(), params: vec![Box::new(owner)] };
        let entries = statement.rows(
            "run uuid, generation int, seq bigint, source_seq bigint, marks bigint, text bigint, \
             controls_seen int, release bool, state bytea",
            columns!(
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
            ),
        );
        statement.sql = format!(
            "WITH locked AS (
                UPDATE heads h
                SET seq = e.seq, source_seq = e.source_seq, log_marks = e.marks, log_text = e.text,
                    controls_seen = e.controls_seen, state = coalesce(e.state, h.state),
                    owner = CASE WHEN NOT e.release THEN h.owner END
                FROM ({entries}) e, LATERAL (
                    SELECT run FROM heads
                    WHERE run = e.run AND owner = $1 AND generation = e.generation
                      AND seq = e.seq - 1
                    FOR NO KEY UPDATE SKIP LOCKED
                ) fence
                WHERE h.run = ANY (ARRAY[fence.run]) RETURNING h.run
            )"
        );
        statement
    }

    /// A query that zips `arrays`. In a select list, `unnest` copies nothing into a tuple store.
    fn rows(&mut self, columns: &str, arrays: impl IntoIterator<Item = Column<'a>>) -> String {
        let columns = columns.split(", ").filter_map(|column| column.split_once(' '));
        let unnested = columns.zip(arrays).map(|((name, kind), array)| {
            self.params.push(array);
            format!("unnest(${}::{kind}[]) AS {name}", self.params.len())
        });
        format!("SELECT {}", unnested.collect::<Vec<_>>().join(", "))
    }

    /// Adds `write`, in which `{ours}` stands for the rows of the runs that passed the fence.
    fn add(&mut self, write: &str, columns: &str, arrays: impl IntoIterator<Item = Column<'a>>) {
        let rows = self.rows(columns, arrays);
        let ours = format!("(SELECT * FROM ({rows}) e WHERE run = ANY (ARRAY(TABLE locked))) e");
        self.sql += &format!(", w{} AS ({})", self.params.len(), write.replace("{ours}", &ours));
    }
}

/// The statement gives a row for each run that passed the fence.
pub(super) fn for_batch<'a>(owner: ServerId, batch: &'a [&'a Checkpoint]) -> Statement<'a> {
    let mut statement = Statement::fenced(owner, batch);
    macro_rules! write_if_any {
        ($items:expr, $write:literal, $columns:literal, $($values:tt)+) => {
            let mut items = with_run(batch, $items).peekable();
            if items.peek().is_some() {
                statement.add($write, $columns, columns!(items, $($values)+));
            }
        };
    }
    write_if_any!(
        |entry| entry.log.as_ref().map(|body| (entry.cursors.log, body)),
        "INSERT INTO log (run, marks, text, body) SELECT * FROM {ours}",
        "run uuid, marks bigint, text bigint, body bytea",
        |(run, (end, body))| run,
        end.marks,
        end.text,
        body
    );
    write_if_any!(
        |entry| &entry.snapshot,
        "INSERT INTO snapshots (run, envelope, body) SELECT * FROM {ours}
         ON CONFLICT (run) DO UPDATE SET envelope = excluded.envelope, body = excluded.body",
        "run uuid, envelope text, body bytea",
        |(run, snapshot)| run,
        &snapshot.envelope,
        &snapshot.body
    );
    write_if_any!(
        |entry| &entry.added_parts,
        "INSERT INTO parts (run, part, body) SELECT * FROM {ours}",
        "run uuid, part int, body bytea",
        |(run, (part, body))| run,
        part,
        body
    );
    write_if_any!(
        |entry| &entry.removed_parts,
        "DELETE FROM parts p USING {ours} WHERE p.run = ANY (ARRAY[e.run]) AND p.part = e.part",
        "run uuid, part int",
        |(run, part)| run,
        part
    );
    write_if_any!(
        |entry| entry.view.as_deref(),
        "UPDATE runs r
         SET status = e.status, summary = e.summary, outcome = coalesce(e.outcome, r.outcome),
             tokens = e.tokens, cost_micros = e.cost_micros,
             started_at = (e.summary ->> 'started_at')::timestamptz,
             finished_at = CASE WHEN e.is_final THEN coalesce(r.finished_at, now()) END
         FROM {ours} WHERE r.id = ANY (ARRAY[e.run])",
        "run uuid, status text, is_final bool, summary jsonb, outcome bytea, tokens bigint, \
         cost_micros bigint",
        |(run, view)| run,
        view.status.as_str(),
        view.status.is_final(),
        Json(&view.summary),
        view.outcome.as_deref(),
        signed(view.summary.usage.counts.tokens()),
        signed(view.summary.usage.counts.cost_micros),
    );
    write_if_any!(
        |entry| &entry.receipts,
        "INSERT INTO usage_receipts (run, number, counts) SELECT * FROM {ours}",
        "run uuid, number bigint, counts jsonb",
        |(run, (number, counts))| run,
        number,
        Json(counts)
    );
    write_if_any!(
        |entry| &entry.decisions,
        "INSERT INTO decisions (run, id, request) SELECT * FROM {ours}",
        "run uuid, id uuid, request bytea",
        |(run, (id, request))| run,
        id,
        request
    );
    write_if_any!(
        |entry| &entry.withdrawn,
        "UPDATE decisions d SET withdrawn = true FROM {ours} WHERE d.id = ANY (ARRAY[e.id])",
        "run uuid, id uuid",
        |(run, id)| run,
        id
    );
    statement.sql += " SELECT run FROM locked";
    statement
}
