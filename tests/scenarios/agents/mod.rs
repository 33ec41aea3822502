//! Agents that speak the Agent Client Protocol: real ones, and a fake for what they will not do on cue.

mod calls;
pub mod fake;
mod faults;
mod permissions;
mod prepare;
pub mod real;
mod sessions;
