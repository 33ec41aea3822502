//! The statements of `holdover load`. No server sends any of them.

mod observer;

pub use observer::{Counters, Observer};
