//! Reads the statements out of what a server sends to Postgres, and knows which of them commit what.

use std::collections::HashMap;

use strum::VariantArray;

/// What a statement commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Commit {
    Checkpoint,
    Renewal,
    Admission,
    Claim,
    Intent,
    Receipt,
    Stop,
    Control,
    Close,
    Death,
}

impl Commit {
    pub fn of(sql: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|commit| sql.contains(commit.words()))
    }

    /// What only its statements say. A test fails if a campaign no longer meets each.
    fn words(self) -> &'static str {
        match self {
            Self::Checkpoint => "SET seq =",
            Self::Renewal => "SET busy = true",
            Self::Admission => "INTO runs",
            Self::Claim => "generation + 1",
            Self::Intent => "INTO attempts",
            Self::Receipt => "UPDATE attempts",
            Self::Stop => "INTO stops",
            Self::Control => "INTO controls",
            Self::Close => "DELETE FROM heads",
            Self::Death => "DELETE FROM servers",
        }
    }
}

/// The client's half of a connection without TLS.
#[derive(Default)]
pub struct StatementReader {
    unread: Vec<u8>,
    started: bool,
    /// SQL by the name of its statement.
    prepared: HashMap<String, String>,
}

impl StatementReader {
    /// The SQL of each statement that these bytes execute. They may be cut anywhere.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<String> {
        self.unread.extend_from_slice(bytes);
        let mut executed = Vec::new();
        while let Some(message) = self.next_message() {
            if !std::mem::replace(&mut self.started, true) {
                continue;
            }
            let mut strings = message[5..].split(|byte| *byte == 0).map(String::from_utf8_lossy);
            let [first, second] = [(); 2].map(|()| strings.next().unwrap_or_default().into_owned());
            // Parse, Bind, Query, and Close, which puts an `S` before a statement's name.
            match message[0] {
                b'P' => _ = self.prepared.insert(first, second),
                b'B' => executed.push(self.prepared.get(&second).cloned().unwrap_or_default()),
                b'Q' => executed.push(first),
                b'C' => _ = first.strip_prefix('S').map(|name| self.prepared.remove(name)),
                _ => {}
            }
        }
        executed
    }

    /// A type, which the first message lacks, and a length that counts itself.
    fn next_message(&mut self) -> Option<Vec<u8>> {
        let start = usize::from(self.started);
        let length = u32::from_be_bytes(*self.unread.get(start..)?.first_chunk()?).max(4);
        let end = start + length as usize;
        (self.unread.len() >= end).then(|| self.unread.drain(..end).collect())
    }
}
