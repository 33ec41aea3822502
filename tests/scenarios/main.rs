//! Scenarios on real processes and real Postgres. `docs/testing.md` says how to run them.
#![cfg(target_os = "linux")]

mod harness;

mod admission;
mod cli;
mod demo;
mod fleet;
mod frozen;
mod launch;
mod load;
mod operator;
mod quiet;
mod receipts;
mod results;
mod secrecy;
mod sessions;
mod slow;
mod startup;
mod stop;
mod takeover;
