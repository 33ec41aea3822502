//! Every SQL statement, and the sealing of what they store.

pub mod connect;
pub mod dev;
