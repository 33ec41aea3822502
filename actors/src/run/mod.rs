//! One run: its state machine, the records that it is stored as, and the actor that drives it.
//!
//! Start at [`machine`], which decides everything. [`Spec`] is what the run was admitted with, and
//! [`state`] is what its checkpoints hold. `actor` feeds the machine and commits its writes, which
//! `record` seals, and `effects` carries out what was committed.

mod acp;
mod actor;
mod effects;
mod finish_tools;
pub mod machine;
mod paperclip;
mod record;
pub mod result;
pub mod source;
mod spec;
pub mod state;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::actor::{
    AnswerHello, Attach, Exit, ForMachine, Frames, Mail, ReleaseUnlinked, RunActor,
};
pub use self::record::seal;
pub(crate) use self::record::{Opened, open_spec, open_state, state_in};
pub use self::spec::Spec;

/// `time + delay`, in the whole milliseconds that the wire and the stored records keep.
pub(crate) fn later(time: Timestamp, delay: Duration) -> Timestamp {
    let delay = i64::try_from(delay.as_millis()).unwrap_or(i64::MAX);
    let far_future = Timestamp::constant(32_503_680_000, 0);
    let sum = Timestamp::from_millisecond(time.as_millisecond().saturating_add(delay));
    sum.map_or(far_future, |sum| sum.min(far_future))
}

/// In whole milliseconds, like [`later`].
pub(crate) fn now() -> Timestamp {
    later(Timestamp::now(), Duration::ZERO)
}
