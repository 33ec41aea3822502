//! Every SQL statement, and the sealing of what they store.
//!
//! Writes are single autocommit statements: a client that stalls inside a transaction would keep
//! its row locks. Locks and clocks give progress; the [`Fence`] gives safety.

mod admission;
mod attempts;
mod checkpoint;
mod companies;
pub mod connect;
mod controls;
mod deliveries;
pub mod dev;
mod error;
mod examine;
mod head;
mod ids;
mod import;
mod listing;
mod lock;
mod log;
mod migrate;
mod notice;
mod ownership;
mod pool;
mod readiness;
mod retention;
mod rotation;
mod runs;
mod seal;
mod secrets;
mod servers;
mod sessions;
mod stops;
mod store;
mod summary;
mod tokens;
pub mod workload;

pub use admission::{Admitted, MAX_RUNS_PER_TASK, NewRun, SPEC_PART};
pub use attempts::{Attempt, AttemptState, Intent, Permission};
pub use checkpoint::{Checkpoint, Cursors, StoredSnapshot, Verdict, View};
pub use companies::{BY_BUDGET, Company, Pause, Spent};
pub use controls::{DecisionFilter, DecisionRecord, MAX_CONTROLS, Posted};
pub use deliveries::Delivery;
pub use error::{OpenError, RecordError, StorageError};
pub use examine::{Examination, examine};
pub use head::{Head, Inbox, Lineage};
pub use ids::{
    AttemptToken, CallId, DecisionId, Fence, Generation, RunId, ServerId, SessionId, TaskId,
    TokenId,
};
pub use import::{IMPORTED, ImportedRun, NewSession};
pub use lock::LockSession;
pub use log::Position;
pub use notice::Notice;
pub use readiness::{Header, Retained};
pub use retention::{Leftovers, Sweep};
pub use rotation::{KeyRecord, Rewrapped};
pub use runs::{Behind, Owner, RunFilter, RunRecord, StatusFilter, UsageReceipt};
pub use seal::{Keyring, RunKey, Slot};
pub use secrets::{MAX_SECRETS, SecretRecord};
pub use servers::{Peer, ServerRecord};
pub use sessions::Candidate;
pub use stops::StopRequest;
pub use store::{Store, StoreOptions};
pub use summary::{Counts, Hold, RunnerFacts, Status, Stop, Summary, Usage, UsageState, Waiting};
pub use tokens::{Access, TokenRecord};

/// This release's version.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
