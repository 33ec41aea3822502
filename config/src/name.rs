//! The names that users choose.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_CHARACTERS: usize = 200;

/// The name of a company, a task or an agent. It is stored in the clear and shown in terminals, so
/// it has no control characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a name has 1 to {MAX_CHARACTERS} characters, none of them a control character")]
pub struct InvalidName;

crate::inline_schema!(Name, {
    "type": "string", "minLength": 1, "maxLength": MAX_CHARACTERS,
    "pattern": r"^[^\x00-\x1f\x7f-\x9f]+$",
});

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        let fits = (1..=MAX_CHARACTERS).contains(&name.chars().count());
        (fits && !name.contains(char::is_control)).then_some(Self(name)).ok_or(InvalidName)
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
