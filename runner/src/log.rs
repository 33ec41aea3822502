//! A command's diagnostics, on their way to the Runner's stderr.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::redact::Redactor;

/// A log file that has grown to this size starts again, with the latest lines.
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const KEPT_BYTES: usize = 128 * 1024;
const MAX_LINE_BYTES: usize = 4096;
/// A line is redacted before it is cut, and this has room for the longest secret past the cut.
const READ_LINE_BYTES: u64 = 128 * 1024;
const LAST_DIAGNOSTICS_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Log {
    /// Begins each line.
    source: &'static str,
    redactor: Arc<Redactor>,
}

impl Log {
    pub fn new(source: &'static str, redactor: Redactor) -> Self {
        Self { source, redactor: Arc::new(redactor) }
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    /// Copies until the end of `diagnostics`, and gives the last of them.
    pub async fn copy(self, diagnostics: impl AsyncRead + Unpin) -> String {
        let mut diagnostics = BufReader::new(diagnostics);
        let mut latest = Latest::default();
        let (mut bytes, mut is_start) = (Vec::new(), true);
        while let Ok(1..) =
            (&mut diagnostics).take(READ_LINE_BYTES).read_until(b'\n', &mut bytes).await
        {
            if std::mem::replace(&mut is_start, bytes.ends_with(b"\n")) {
                latest.push(cut(
                    self.redact(String::from_utf8_lossy(&bytes).trim_end()),
                    MAX_LINE_BYTES,
                ));
                // A log that cannot be written is no reason to stop the agent.
                let _ = self.write_last(&latest.lines);
            }
            bytes.clear();
            // Lines that are already buffered would otherwise keep the Runner from its socket.
            tokio::task::coop::consume_budget().await;
        }
        let text = Vec::from(latest.lines).join("\n");
        text[text.ceil_char_boundary(text.len().saturating_sub(LAST_DIAGNOSTICS_BYTES))..].into()
    }

    /// The file is cut in place, since whoever launched the Runner holds it open and locked.
    fn write_last(&self, lines: &VecDeque<String>) -> io::Result<()> {
        let mut stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let mut first = lines.len() - 1;
        if stderr.metadata()?.len() >= MAX_FILE_BYTES {
            stderr.set_len(0)?;
            stderr.rewind()?;
            stderr.write_all(b"Earlier lines of this log were dropped.\n")?;
            first = 0;
        }
        let text: String =
            lines.range(first..).flat_map(|line| [self.source, ": ", line, "\n"]).collect();
        stderr.write_all(text.as_bytes())
    }
}

#[derive(Default)]
struct Latest {
    lines: VecDeque<String>,
    weight: usize,
}

impl Latest {
    fn push(&mut self, line: String) {
        let weight = |line: &String| line.len() + 16;
        self.weight += weight(&line);
        self.lines.push_back(line);
        while let Some(oldest) = self.lines.pop_front_if(|_| self.weight > KEPT_BYTES) {
            self.weight -= weight(&oldest);
        }
    }
}

/// For text that is only shown. An ellipsis says that there was more.
pub fn cut(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push('…');
    }
    text
}
