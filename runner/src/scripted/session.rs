//! The scripted agent's memory: one file for each session, under `$HOME` like a real agent's.

use std::io;
use std::path::{Path, PathBuf};

use holdover_protocol::event::Tokens;
use holdover_protocol::is_valid_id;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::provider::ProviderError;

const KEPT_PROMPTS: usize = 1000;

#[derive(Clone)]
pub struct Session {
    dir: PathBuf,
    id: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    prompts: Vec<String>,
    usage: Tokens,
}

impl Session {
    /// Resumes the session `id`, which must exist, or starts one if there is no id.
    pub fn open(home: &Path, id: Option<String>) -> Result<Self, ProviderError> {
        let dir = home.join(".holdover/scripted");
        let Some(id) = id else {
            let session = Self { dir, id: format!("scripted-{}", uuid::Uuid::new_v4().simple()) };
            let made = files::create_dir(&session.dir);
            made.and_then(|()| session.write(&Memory::default()))
                .map_err(|error| session.failure("start", &error))?;
            return Ok(session);
        };
        if !is_valid_id(&id) {
            return Err(ProviderError::Failed(
                "the id of the session to resume is not valid".into(),
            ));
        }
        let session = Self { dir, id };
        session.read().map_err(|error| session.failure("resume", &error))?;
        Ok(session)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the earlier prompts.
    pub fn add_prompt(&self, prompt: String) -> Result<Vec<String>, ProviderError> {
        self.update(|memory| {
            memory.prompts.drain(..memory.prompts.len().saturating_sub(KEPT_PROMPTS));
            let earlier = memory.prompts.clone();
            memory.prompts.push(prompt);
            earlier
        })
    }

    /// Returns the session's total.
    pub fn add_usage(&self, used: Tokens) -> Result<Tokens, ProviderError> {
        self.update(|Memory { usage, .. }| {
            usage.add(used);
            *usage
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Memory) -> T) -> Result<T, ProviderError> {
        let updated = self.read().and_then(|mut memory| {
            let value = change(&mut memory);
            self.write(&memory).map(|()| value)
        });
        updated.map_err(|error| self.failure("save", &error))
    }

    fn read(&self) -> io::Result<Memory> {
        let json = std::fs::read(self.dir.join(self.file_name()))?;
        serde_json::from_slice(&json).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    fn write(&self, memory: &Memory) -> io::Result<()> {
        files::replace(&self.dir, &self.file_name(), &serde_json::to_vec(memory)?).map(drop)
    }

    fn file_name(&self) -> String {
        format!("{}.json", self.id)
    }

    fn failure(&self, verb: &str, error: &io::Error) -> ProviderError {
        let path = self.dir.join(self.file_name());
        ProviderError::Failed(format!("cannot {verb} the session in {}: {error}", path.display()))
    }
}
