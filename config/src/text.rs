//! The text of a file that a person has saved.

use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not {encoding}. Save it as UTF-8")]
pub struct NotText {
    pub line: usize,
    pub encoding: &'static str,
}

/// UTF-8, or UTF-16 with a byte-order mark, as Windows PowerShell writes it. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if !malformed {
        return Ok(text);
    }
    let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
    Err(NotText { line: line_at(&text, offset), encoding: encoding.name() })
}

/// The number of the line that has the byte at `offset`, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    decode(&fs::read(path)?).map(Cow::into_owned).map_err(invalid)
}
