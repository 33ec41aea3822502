//! Reading the run log. It is written only by checkpoints, and once at admission.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sql::Params;
use crate::{RunId, RunKey, Slot, StorageError, Store};

const PAGE_ROWS: i64 = 256;
/// A viewer that has stopped reading keeps its page in memory, so that is small.
const FORWARD_BYTES: i64 = 256 * 1024;
const BACKWARD_BYTES: i64 = 4 * 1024 * 1024;

/// A place in a run's log: so many entries other than text, and so many bytes of text.
///
/// Text reaches viewers before it is committed, and a takeover may log an entry ahead of text that
/// they have already seen. Counting the two apart keeps a position valid on every server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub marks: i64,
    pub text: i64,
}

pub struct LogPage<T> {
    pub commits: Vec<T>,
    /// As they are stored.
    pub bytes: usize,
}

impl Store {
    /// The next few commits that hold anything beyond `after`, oldest first.
    pub async fn log_after<T: DeserializeOwned>(
        &self,
        run: RunId,
        key: &RunKey,
        after: Position,
    ) -> Result<LogPage<T>, StorageError> {
        let sql = "SELECT marks, text, body FROM (
                       SELECT *, sum(length(body)) OVER (ORDER BY marks, text) - length(body) AS before
                       FROM log WHERE run = $1 AND (marks, text) > ($2, $3)
                       ORDER BY marks, text LIMIT $4
                   ) page WHERE before < $5";
        self.log_page(sql, run, key, after, FORWARD_BYTES).await
    }

    /// The last few commits that end at or before `before`, newest first.
    pub async fn log_before<T: DeserializeOwned>(
        &self,
        run: RunId,
        key: &RunKey,
        before: Position,
    ) -> Result<LogPage<T>, StorageError> {
        let sql = "SELECT marks, text, body FROM (
                       SELECT *, sum(length(body)) OVER (ORDER BY marks DESC, text DESC)
                           - length(body) AS before
                       FROM log WHERE run = $1 AND (marks, text) <= ($2, $3)
                       ORDER BY marks DESC, text DESC LIMIT $4
                   ) page WHERE before < $5";
        self.log_page(sql, run, key, before, BACKWARD_BYTES).await
    }

    async fn log_page<T: DeserializeOwned>(
        &self,
        sql: &str,
        run: RunId,
        key: &RunKey,
        from: Position,
        bytes: i64,
    ) -> Result<LogPage<T>, StorageError> {
        let read = |row: &tokio_postgres::Row| {
            let end = Position { marks: row.try_get(0)?, text: row.try_get(1)? };
            let body: &[u8] = row.try_get(2)?;
            Ok((key.open::<T>(Slot::Log(end), body)?, body.len()))
        };
        let params: Params = &[&run, &from.marks, &from.text, &PAGE_ROWS, &bytes];
        let rows = self.requests.map(sql, params, read).await?;
        let bytes = rows.iter().map(|(_, bytes)| bytes).sum();
        Ok(LogPage { commits: rows.into_iter().map(|(commit, _)| commit).collect(), bytes })
    }
}
