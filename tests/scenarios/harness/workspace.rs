//! The directory that all of a world's agents work in. Its files pace their scripts.

use std::fs;
use std::path::PathBuf;

use super::until;

#[derive(Clone)]
pub struct Workspace(pub PathBuf);

impl Workspace {
    /// Opens the gate of this name.
    pub fn touch(&self, name: &str) {
        fs::write(self.0.join(name), "").unwrap();
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// Waits for the step `touch NAME` and removes its file, so that a repeat of the step shows.
    pub async fn take(&self, name: &str) {
        until(&format!("the agent to touch {name}"), async || self.has(name)).await;
        fs::remove_file(self.0.join(name)).unwrap();
    }
}
