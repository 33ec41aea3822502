//! Holdover keeps AI-agent runs alive while the server that supervises them is redeployed, scaled
//! out or killed.
//!
//! This crate is the HTTP API and the server around it. The controller is in `holdover-actors`.

mod api;
mod http;
mod listener;
mod server;

pub use server::{Server, StartError};
