//! The console in a real Chromium, metrics and logs, and the Compose recipe.

mod browser;
mod compose;
mod metrics;
mod session;
