//! Identifiers, and the fence that is made of them.

use jiff::Timestamp;
use postgres_types::{FromSql, ToSql};
use serde::{Deserialize, Serialize};
use uuid::{Builder, Uuid};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $generate:path) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, ToSql, FromSql)]
        #[postgres(transparent)]
        pub struct $name(Uuid);

        holdover_config::inline_schema!($name, { "type": "string", "format": "uuid" });

        impl $name {
            pub fn generate() -> Self {
                Self($generate())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, uuid::Error> {
                text.parse().map(Self)
            }
        }
    };
}

id!(
    /// Sorts by time of admission.
    RunId, Uuid::now_v7
);
id!(SessionId, Uuid::now_v7);
id!(TaskId, Uuid::now_v7);
id!(DecisionId, Uuid::now_v7);
id!(TokenId, Uuid::now_v7);
id!(
    /// Names a tool call across all its attempts.
    CallId, Uuid::new_v4
);
id!(
    /// Names one attempt to the server that makes it.
    AttemptToken, Uuid::new_v4
);
id!(
    /// One boot of a server. A server that loses its lease returns under a new one.
    ServerId, Uuid::new_v4
);

impl CallId {
    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(Builder::from_random_bytes(bytes).into_uuid())
    }
}

impl DecisionId {
    /// Sorts by `time`, and within a millisecond by `rest`.
    pub fn at(time: Timestamp, rest: [u8; 10]) -> Self {
        let millis = time.as_millisecond().unsigned_abs();
        Self(Builder::from_unix_timestamp_millis(millis, &rest).into_uuid())
    }
}

impl ServerId {
    pub(crate) fn lock_key(self) -> i64 {
        self.0.as_u64_pair().1.cast_signed()
    }

    /// Marks this boot's database sessions, so that a peer can end them.
    pub(crate) fn application_name(self) -> String {
        format!("holdover:{self}")
    }
}

/// How many times a run has been claimed.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSql, FromSql,
)]
#[postgres(transparent)]
pub struct Generation(pub i32);
holdover_config::inline_schema!(Generation, { "type": "integer", "minimum": 0 });

/// The right to write for a run. Every write checks it under a row lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence {
    pub run: RunId,
    pub owner: ServerId,
    pub generation: Generation,
}
