//! The console in a real Chromium, and its login.

mod browser;
mod session;
