//! The Runner as a real process, against a small controller on a loopback WebSocket.

mod controller;
mod formats;
mod outages;
mod relaunch;
mod sandbox;
mod tls;
mod turns;
mod warm;
