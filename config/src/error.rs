use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    /// Only the position and the message: the line itself may hold a secret.
    #[error("{}, line {line}: {message}", path.display())]
    Syntax { path: PathBuf, line: usize, message: String },
    #[error("{}: {key}: {problem}", path.display())]
    Invalid { path: PathBuf, key: String, problem: String },
    #[error("{name} {problem}")]
    Variable { name: &'static str, problem: String },
}

/// A setting that parses but makes no sense.
#[derive(Debug)]
pub(crate) struct Invalid {
    pub key: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, problem: impl ToString) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }

    pub fn unless(holds: bool, key: &str, problem: impl ToString) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, problem)) }
    }

    pub fn under(self, table: &str, name: &str) -> Self {
        Self { key: format!("{table}.{name}.{}", self.key), ..self }
    }
}
