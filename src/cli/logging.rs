//! Where the log goes, and how it looks.

use std::io;

use holdover_config::{process_variable, trimmed_variable};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use super::terminal;

const FORMAT: &str = "HOLDOVER_LOG_FORMAT";

pub fn start(default_filter: &str) {
    let variable = |name| trimmed_variable(&process_variable, name);
    let wanted = EnvFilter::new(variable("RUST_LOG").as_deref().unwrap_or(default_filter));
    // Below a warning, libraries quote what passes through them: headers, frames and prompts.
    let discreet = Targets::new().with_target("holdover", Level::TRACE).with_default(Level::WARN);
    let log = tracing_subscriber::registry().with(wanted).with(discreet);
    // It would report a closed stderr on stderr, and panic.
    let lines = fmt::layer().log_internal_errors(false).with_writer(io::stderr);

    let format = variable(FORMAT).map(|format| format.to_lowercase());
    if format.as_deref() == Some("json") {
        return log.with(lines.json().flatten_event(true).with_span_list(false)).init();
    }
    log.with(lines.with_ansi(terminal::wants_colour(io::stderr()))).init();
    if format.is_some_and(|format| format != "text") {
        tracing::warn!("{FORMAT} must be text or json");
    }
}
