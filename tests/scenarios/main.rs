//! Scenarios on real processes and real Postgres. `docs/testing.md` says how to run them.
#![cfg(target_os = "linux")]

mod harness;

mod admission;
mod agents;
mod cli;
mod console;
mod daytona;
mod demo;
mod embedding;
mod environments;
mod fleet;
mod frozen;
mod guards;
mod launch;
mod links;
mod load;
mod operator;
mod providers;
mod quiet;
mod receipts;
mod results;
mod secrecy;
mod sessions;
mod slow;
mod startup;
mod stop;
mod takeover;
mod web;
