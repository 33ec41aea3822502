//! Loading what a controller needs to drive a run, and the news that others have left for it.

use holdover_config::Budget;
use postgres_types::Json;
use tokio_postgres::Row;

use crate::stops::stop_in;
use crate::{
    Cursors, Fence, Generation, Position, RecordError, RunId, RunKey, ServerId, SessionId, Status,
    Stop, StorageError, Store, Summary,
};

/// A run's checkpoint, still sealed.
#[derive(Debug)]
pub struct Head {
    pub run: RunId,
    pub owner: Option<ServerId>,
    pub generation: Generation,
    /// It was ended without being read, and is not to be driven.
    pub abandoned: bool,
    /// How many checkpoints the run has committed.
    pub seq: i64,
    pub cursors: Cursors,
    pub lineage: Lineage,
    pub key: Result<RunKey, RecordError>,
    /// `None` before the first checkpoint.
    pub state: Option<Vec<u8>>,
    pub parts: Vec<(i32, Vec<u8>)>,
    pub status: Status,
    pub summary: Summary,
    pub inbox: Inbox,
}

impl Head {
    /// The fence of `owner`, who has just claimed the run.
    pub fn fence(&self, owner: ServerId) -> Fence {
        Fence { run: self.run, owner, generation: self.generation }
    }
}

/// Where a run stands on its task. Numbers count the task's runs from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lineage {
    pub session: SessionId,
    pub number: i32,
    /// The session's first run.
    pub first_run: i32,
    /// The task's first run since it was last reset.
    pub history_from: i32,
}

/// Everything that others may have decided about a run. It is read whole, at each claim and each
/// wake, so it does not matter which notices were lost.
#[derive(Debug, Clone, Default)]
pub struct Inbox {
    pub stop: Option<Stop>,
    pub paused: bool,
    pub company_budget: Budget,
    /// Sealed, in order, with their numbers.
    pub controls: Vec<(i32, Vec<u8>)>,
    /// The task's next run.
    pub next: Option<RunId>,
    /// The task has moved on to another session, or was reset.
    pub superseded: bool,
}

macro_rules! inbox_columns {
    () => {
        "h.run, stop.force, stop.requested_by, stop.reason, stop.requested_at,
         is_paused(r.company, r.agent) AS paused,
         (SELECT budget FROM companies WHERE name = r.company) AS company_budget,
         controls.control_numbers, controls.control_bodies,
         (SELECT run FROM heads WHERE task = h.task AND number > h.number ORDER BY number LIMIT 1)
             AS next,
         (SELECT session FROM tasks WHERE id = h.task) IS DISTINCT FROM r.session AS superseded"
    };
}

macro_rules! inbox_tables {
    () => {
        " FROM heads h JOIN runs r ON r.id = h.run LEFT JOIN stops stop ON stop.run = h.run
          CROSS JOIN LATERAL (
              SELECT array_agg(number ORDER BY number) AS control_numbers,
                     array_agg(body ORDER BY number) AS control_bodies
              FROM controls WHERE run = h.run AND number > h.controls_seen
          ) controls "
    };
}

macro_rules! select_heads {
    ($which:literal) => {
        concat!(
            "SELECT h.owner, h.generation, h.seq, h.source_seq, h.log_marks, h.log_text,
                 h.abandoned, h.controls_seen, h.state, h.number, r.company, r.session, r.status, r.summary,
                 s.first_run, s.history_from, s.key_id, s.wrapped_key,
                 parts.part_numbers, parts.part_bodies, ",
            inbox_columns!(),
            inbox_tables!(),
            "JOIN sessions s ON s.id = r.session
             CROSS JOIN LATERAL (
                 SELECT array_agg(part) AS part_numbers, array_agg(body) AS part_bodies
                 FROM parts WHERE run = h.run
             ) parts WHERE ",
            $which
        )
    };
}

impl Store {
    /// Loads runs that `me` has claimed. The claim must be a statement of its own before this one,
    /// or the last owner's last checkpoint could be missed.
    pub async fn load(&self, me: ServerId, runs: &[RunId]) -> Result<Vec<Head>, StorageError> {
        let sql = select_heads!("h.run = ANY ($1) AND h.owner = $2");
        self.requests.map(sql, &[&runs, &me], |row| self.head_in(row)).await
    }

    /// Reads a run's checkpoint without claiming it.
    pub async fn peek(&self, run: RunId) -> Result<Option<Head>, StorageError> {
        let sql = select_heads!("h.run = $1");
        Ok(self.requests.map(sql, &[&run], |row| self.head_in(row)).await?.pop())
    }

    /// For each of `runs`, reads the checkpoint of the run that is first in line on its task. That
    /// one has the task's Runner, even while the Runner still dials under an earlier run's name.
    pub async fn peek_all_active(
        &self,
        runs: &[RunId],
    ) -> Result<Vec<(RunId, Head)>, StorageError> {
        let sql = concat!(
            "SELECT asked, head.* FROM unnest($1::uuid[]) asked, LATERAL (",
            select_heads!(
                "NOT (h.parked OR h.abandoned) AND h.run = (
                    SELECT run FROM heads WHERE task = (SELECT task FROM runs WHERE id = asked)
                    ORDER BY number LIMIT 1
                )"
            ),
            " OFFSET 0) head"
        );
        let read = |row: &Row| Ok((row.try_get("asked")?, self.head_in(row)?));
        self.requests.map(sql, &[&runs], read).await
    }

    /// Those of `runs` for which [`Self::peek_all_active`] would find a checkpoint.
    pub async fn on_active_tasks(&self, runs: &[RunId]) -> Result<Vec<RunId>, StorageError> {
        let sql = "SELECT asked FROM unnest($1::uuid[]) asked, LATERAL (
                       SELECT parked, abandoned FROM heads
                       WHERE task = (SELECT task FROM runs WHERE id = asked) ORDER BY number LIMIT 1
                   ) head WHERE NOT (parked OR abandoned)";
        self.requests.map(sql, &[&runs], |row| Ok(row.try_get(0)?)).await
    }

    pub async fn inboxes(&self, runs: &[RunId]) -> Result<Vec<(RunId, Inbox)>, StorageError> {
        let sql = concat!("SELECT ", inbox_columns!(), inbox_tables!(), "WHERE h.run = ANY ($1)");
        self.requests.map(sql, &[&runs], |row| Ok((row.try_get("run")?, inbox_in(row)?))).await
    }

    fn head_in(&self, row: &Row) -> Result<Head, StorageError> {
        Ok(Head {
            run: row.try_get("run")?,
            owner: row.try_get("owner")?,
            generation: row.try_get("generation")?,
            abandoned: row.try_get("abandoned")?,
            seq: row.try_get("seq")?,
            cursors: Cursors {
                source_seq: row.try_get::<_, i64>("source_seq")?.unsigned_abs(),
                log: Position { marks: row.try_get("log_marks")?, text: row.try_get("log_text")? },
                controls_seen: row.try_get("controls_seen")?,
            },
            lineage: Lineage {
                session: row.try_get("session")?,
                number: row.try_get("number")?,
                first_run: row.try_get("first_run")?,
                history_from: row.try_get("history_from")?,
            },
            key: self.keyring.run_key_in(row)?,
            state: row.try_get("state")?,
            parts: numbered(row, "part_numbers", "part_bodies")?,
            status: row.try_get("status")?,
            summary: row.try_get::<_, Json<_>>("summary")?.0,
            inbox: inbox_in(row)?,
        })
    }
}

fn inbox_in(row: &Row) -> Result<Inbox, StorageError> {
    let budget: Option<Json<Budget>> = row.try_get("company_budget")?;
    Ok(Inbox {
        stop: stop_in(row)?,
        paused: row.try_get("paused")?,
        company_budget: budget.map(|budget| budget.0).unwrap_or_default(),
        controls: numbered(row, "control_numbers", "control_bodies")?,
        next: row.try_get("next")?,
        superseded: row.try_get("superseded")?,
    })
}

fn numbered(row: &Row, numbers: &str, bodies: &str) -> Result<Vec<(i32, Vec<u8>)>, StorageError> {
    let numbers: Option<Vec<i32>> = row.try_get(numbers)?;
    let bodies: Option<Vec<Vec<u8>>> = row.try_get(bodies)?;
    Ok(numbers.into_iter().flatten().zip(bodies.into_iter().flatten()).collect())
}
