//! Errors that name the line and the key of a bad setting.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use crate::text::line_at;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    /// Only the position and the message: the line itself may hold a secret.
    #[error("{}, line {line}: {message}", path.display())]
    Syntax { path: PathBuf, line: usize, message: String },
    #[error("{}, line {line}: {key}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, key: String, problem: String },
    #[error("the tool function {name:?}: {problem}")]
    Function { name: String, problem: String },
    #[error("{name} {problem}")]
    Variable { name: &'static str, problem: String },
}

/// The text of a file, to place errors in.
pub(crate) struct FileText<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl FileText<'_> {
    pub fn syntax(&self, error: &toml::de::Error) -> ConfigError {
        let line = line_at(self.text, error.span().unwrap_or_default().start);
        ConfigError::Syntax { path: self.path.into(), line, message: error.message().into() }
    }

    /// A key or a value that is not of the expected kind.
    pub fn unexpected(&self, error: &serde_path_to_error::Error<toml::de::Error>) -> ConfigError {
        let problem = explain(error.inner().message());
        let line = line_at(self.text, error.inner().span().unwrap_or_default().start);
        ConfigError::Invalid {
            path: self.path.into(),
            line,
            key: error.path().to_string(),
            problem,
        }
    }

    pub fn invalid(&self, Invalid { key, problem }: Invalid) -> ConfigError {
        let document = DeTable::parse(self.text).ok();
        let offset = document.and_then(|table| offset_of(table.get_ref(), &key));
        let line = line_at(self.text, offset.unwrap_or_default());
        ConfigError::Invalid { path: self.path.into(), line, key, problem }
    }
}

/// Serde's message, for people: a misspelt word gets the likeliest in place of a list of all.
pub(crate) fn explain(message: &str) -> String {
    // It quotes the unknown word, and then each known one.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| message.starts_with("unknown "));
    match unknown.and_then(|word| near_miss(word, quoted)) {
        Some(hint) => format!("{}{hint}", message.split(", expected").next().unwrap_or(message)),
        None => message.replace("expected usize", "expected a whole number"),
    }
}

/// Where a dotted key stands or, if it is missing, the table that lacks it. A name may have dots.
fn offset_of(table: &DeTable, dotted: &str) -> Option<usize> {
    let within = table.iter().filter_map(|(key, value)| {
        let rest = dotted.strip_prefix(key.get_ref().as_ref())?;
        let rest = rest.strip_prefix('.').or(rest.is_empty().then_some(rest))?;
        Some((key, value, rest))
    });
    let (key, value, rest) = within.min_by_key(|(_, _, rest)| rest.len())?;
    let deeper = value.get_ref().as_table().and_then(|table| offset_of(table, rest));
    Some(deeper.unwrap_or(key.span().start))
}

/// The end of a sentence that suggests the likeliest of `known`, if one is close.
pub(crate) fn near_miss<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let scored = known.map(|word| (strsim::jaro(&given.to_lowercase(), word), word));
    let (_, word) = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("; did you mean `{word}`?"))
}

/// A setting that parses but makes no sense.
#[derive(Debug)]
pub(crate) struct Invalid {
    /// Empty for the table as a whole.
    pub key: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, problem: impl ToString) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }

    /// An error unless `holds`.
    pub fn unless(holds: bool, key: &str, problem: impl ToString) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, problem)) }
    }

    /// The same error, with its key under `[table.name]`.
    pub fn under(self, table: &str, name: &str) -> Self {
        let dot = if self.key.is_empty() { "" } else { "." };
        Self { key: format!("{table}.{name}{dot}{}", self.key), ..self }
    }
}
