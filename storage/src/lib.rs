//! Every SQL statement, and the sealing of what they store.
//!
//! No write leaves a transaction open between round trips: a client that stalled there would keep
//! its row locks. Locks and clocks give progress; the [`Fence`] gives safety.
//!
//! Start at [`Store`]. Most modules add one subject's statements to it, and `migrations/` has the
//! tables. A run goes through `admission`, `head`, `checkpoint` and `ownership`, and a takeover
//! begins in `lock` and `servers`.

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
mod filter;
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
mod sealed_text;
mod secrets;
mod servers;
mod sessions;
mod sql;
mod start_up;
mod stops;
mod store;
mod summary;
mod tokens;
pub mod workload;

pub use admission::{Admitted, MAX_RUNS_PER_TASK, NewRun, SPEC_PART};
pub use attempts::{Attempt, AttemptState, Intent, Permission};
pub use checkpoint::{Checkpoint, Cursors, StoredSnapshot, Verdict, View};
pub use companies::{BY_BUDGET, Company, Pause, Spent};
pub use controls::{DecisionFilter, DecisionRecord, Posted};
pub use deliveries::Delivery;
pub use error::{OpenError, RecordError, StorageError};
pub use examine::{Examination, examine};
pub use filter::{RunFilter, StatusFilter};
pub use head::{Head, Inbox, Lineage};
pub use ids::{
    AttemptToken, CallId, DecisionId, Fence, Generation, RunId, ServerId, SessionId, TaskId,
    TokenId,
};
pub use import::{ImportedRun, NewSession};
pub use lock::LockSession;
pub use log::{LogPage, Position};
pub use notice::Notice;
pub use readiness::{ActiveRun, RetainedSession};
pub use retention::{Leftovers, Sweep};
pub use rotation::{KeyRecord, Rewrapped};
pub use runs::{Behind, Owner, RunRecord, UsageReceipt};
pub use seal::{Keyring, RunKey, Slot};
pub use secrets::{MAX_SECRETS, SecretRecord};
pub use servers::{Peer, ServerRecord};
pub use sessions::Candidate;
pub use start_up::wait_for_database;
pub use stops::StopRequest;
pub use store::{Store, StoreOptions};
pub use summary::{Counts, Hold, RunnerFacts, Status, Stop, Summary, Usage, UsageState, Waiting};
pub use tokens::{Access, TokenRecord};

/// This release's version.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
