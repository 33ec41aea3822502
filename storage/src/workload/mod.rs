//! The statements of `holdover load`. No server sends any of them.

mod observer;
mod witness;

pub use observer::{Counters, Observer};
pub use witness::{Committed, Witness};
