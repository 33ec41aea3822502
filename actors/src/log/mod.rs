//! The run log: what viewers follow and transcripts are made of.

mod entry;
mod feed;
mod follow;
mod history;
mod transcript;

pub(crate) use entry::append;
pub use entry::{Body, Cursor, Entry, Mark};
pub(crate) use feed::Feed;
pub use follow::{Follow, Update};
pub(crate) use history::history;
pub use transcript::{Message, Role, Transcript};
