//! Tickets and lease tokens, and the keys and proofs derived from them.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A ticket, good for one welcome, or the lease token which that welcome hands out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(String);

impl Token {
    pub fn generate() -> Self {
        Self(nonce())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Token {
    fn from(token: String) -> Self {
        Self(token)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What a controller keeps of a token: enough to check its holder.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub id: String,
    #[serde(with = "const_hex")]
    pub auth_key: [u8; 32],
}

impl Credential {
    pub fn of(token: &Token) -> Self {
        let token = [token.0.as_bytes()];
        Self {
            id: format!("sha256:{}", const_hex::encode(digest("credential-id", &token))),
            auth_key: digest("auth-key", &token),
        }
    }

    pub(crate) fn mac(&self, domain: &str, parts: &[&[u8]]) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(&self.auth_key).expect("HMAC takes any key");
        mac.chain_update(framed(domain, parts)).finalize().into_bytes().into()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential(..)")
    }
}

/// 256 random bits in hex.
pub fn nonce() -> String {
    const_hex::encode(rand::random::<[u8; 32]>())
}

pub(crate) fn digest(domain: &str, parts: &[&[u8]]) -> [u8; 32] {
    Sha256::digest(framed(domain, parts)).into()
}

fn framed(domain: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = format!("paperclip-runner-{domain}-v1\0").into_bytes();
    for part in parts {
        bytes.extend_from_slice(&(part.len() as u64).to_be_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}
