//! What passes between Runners, servers and their clients.

pub mod frames;
mod paperclip_controller;
mod tls;
