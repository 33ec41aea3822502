//! The master keys, as `HOLDOVER_KEY` gives them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// A key that wraps sessions' data keys.
#[derive(Clone, PartialEq, Eq)]
pub struct MasterKey([u8; 32]);

impl MasterKey {
    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The form that `HOLDOVER_KEY` takes.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(self.0)
    }
}

impl From<[u8; 32]> for MasterKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}

/// Reads one key, or several with commas between them. `None` if any is not 32 bytes in base64.
pub fn parse_keys(text: &str) -> Option<Vec<MasterKey>> {
    let parse = |key: &str| STANDARD.decode(key.trim()).ok()?.try_into().ok().map(MasterKey);
    text.split(',').map(parse).collect()
}
