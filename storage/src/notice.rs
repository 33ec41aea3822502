//! The notices that servers send each other through Postgres.

use serde::{Deserialize, Serialize};

use crate::{RunId, ServerId, StorageError, Store, TokenId};

/// What servers tell each other through NOTIFY. A notice is only ever a hint to read the tables,
/// so one that is lost delays something and breaks nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Notice {
    /// A server has work, and its lease has this long to go.
    Busy {
        server: ServerId,
        address: String,
        lease_ms: u64,
    },
    Idle {
        server: ServerId,
    },
    /// A server has left or was marked dead.
    Gone {
        server: ServerId,
    },
    /// Some runs have no owner.
    Unowned,
    /// This run's Runner has reached a server that is not its owner.
    Release {
        run: RunId,
        asker: ServerId,
    },
    /// There is news for this run.
    Wake {
        run: RunId,
    },
    /// There may be news for any run.
    WakeAll,
    /// What webhooks are owed has changed.
    Deliveries,
    Revoked {
        token: TokenId,
    },
}

impl Notice {
    pub(crate) fn payload(&self) -> String {
        serde_json::to_string(self).expect("a notice is plain JSON")
    }
}

/// An expression that sends [`Notice::Wake`] for the run in `column`.
macro_rules! wake {
    ($column:literal) => {
        concat!(
            "pg_notify(current_schema(), json_build_object('kind', 'wake', 'run', ",
            $column,
            ")::text)"
        )
    };
}
pub(crate) use wake;

impl Store {
    pub async fn notify(&self, notice: Notice) -> Result<(), StorageError> {
        self.notify_all([notice]).await
    }

    pub async fn notify_all(
        &self,
        notices: impl IntoIterator<Item = Notice>,
    ) -> Result<(), StorageError> {
        let sql = "SELECT pg_notify(current_schema(), payload) FROM unnest($1::text[]) payload";
        let payloads: Vec<_> = notices.into_iter().map(|notice| notice.payload()).collect();
        self.requests.query(sql, &[&payloads]).await.map(drop)
    }
}
