//! Bringing the operator's skills to an agent's notice.

use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use holdover_protocol::acp::AcpSettings;

use super::known::KnownAgent;
use crate::files;
use crate::provider::{Environment, ProviderError};

/// Where in a home the known agents look.
const PLACES: [&str; 2] = [".agents/skills", ".claude/skills"];

pub struct Skills {
    /// One line for each.
    listing: String,
    linked: bool,
}

impl Skills {
    /// Links them into an isolated home. A shared one is the operator's, and is left as it is.
    pub fn install(
        settings: &AcpSettings,
        environment: &Environment,
    ) -> Result<Self, ProviderError> {
        let describe = |dir: &String| {
            let file = Path::new(dir).join("SKILL.md");
            let text = fs::read_to_string(&file).map_err(|error| {
                ProviderError::Refused(format!("cannot read the skill {}: {error}", file.display()))
            })?;
            let description = text.lines().find_map(|line| line.strip_prefix("description:"));
            Ok(format!("- {}:{}\n", file.display(), description.unwrap_or_default()))
        };
        let listing = settings.skills.iter().map(describe).collect::<Result<_, ProviderError>>()?;
        let home = environment.get(OsStr::new("HOME")).filter(|_| !settings.shared_home);
        for place in home.iter().flat_map(|home| PLACES.map(|place| Path::new(home).join(place))) {
            link(&place, &settings.skills).map_err(|error| {
                ProviderError::Refused(format!(
                    "cannot link the skills into {}: {error}",
                    place.display()
                ))
            })?;
        }
        let has_moved = environment.contains_key(OsStr::new("CLAUDE_CONFIG_DIR"));
        Ok(Self { listing, linked: home.is_some() && !has_moved })
    }

    /// What the agent has to be told, if it will not find them by itself.
    pub fn instructions(&self, agent: Option<KnownAgent>) -> Option<String> {
        let finds_them = self.linked && agent.is_some();
        (!finds_them && !self.listing.is_empty()).then(|| {
            format!(
                "You have these skills. When one fits the task, read its file and follow it.\n{}",
                self.listing
            )
        })
    }
}

/// Links from an earlier process go first, since the settings may have changed.
fn link(place: &Path, skills: &[String]) -> io::Result<()> {
    for entry in fs::read_dir(place).into_iter().flatten().flatten() {
        if entry.file_type()?.is_symlink() {
            fs::remove_file(entry.path())?;
        }
    }
    skills.iter().map(Path::new).try_for_each(|skill| {
        files::create_dir(place)?;
        std::os::unix::fs::symlink(skill, place.join(skill.file_name().unwrap_or_default()))
    })
}
