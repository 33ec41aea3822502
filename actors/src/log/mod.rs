//! The run log: what viewers follow and transcripts are made of.

mod cursor;
mod entry;
mod feed;
mod follow;
mod history;
mod transcript;
mod turns;

pub use cursor::Cursor;
pub(crate) use entry::append;
pub use entry::{Body, Entry, Mark};
pub(crate) use feed::Feed;
pub use follow::{Follow, Update};
pub(crate) use history::history;
pub use transcript::{Message, Role, Transcript};
pub(crate) use turns::Turns;
