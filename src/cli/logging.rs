//! Where the log goes, and how it looks.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use super::terminal;

pub fn start(default_filter: &str) {
    let given = std::env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(given.as_deref().unwrap_or(default_filter)))
        .with_ansi(io::stderr().is_terminal() && terminal::wants_colour())
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .init();
}
