//! The bytes of a sealed record.
//!
//! A sealed record is `HO`, a format byte, four bytes that name its place, a nonce, and the
//! AES-256-GCM ciphertext with its tag. The place is also the associated data.

use std::fmt;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::RecordError;

pub(super) const MAGIC: [u8; 2] = *b"HO";
const FORMAT: u8 = 1;
pub(super) const HEADER_LEN: usize = MAGIC.len() + 1 + 4 + NONCE_LEN;

pub(super) struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: &[u8]) -> Option<Self> {
        UnboundKey::new(&AES_256_GCM, key).ok().map(|key| Self(LessSafeKey::new(key)))
    }

    pub fn of(key: &[u8; 32]) -> Self {
        Self::new(key).expect("32 bytes are an AES-256 key")
    }

    /// `write` appends the plain text, which is then encrypted where it lies.
    pub fn seal(&self, place: &str, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut record = [&MAGIC[..], &[FORMAT], &place_tag(place), &nonce].concat();
        write(&mut record);
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from(place));
        let tag = self.0.seal_in_place_separate_tag(nonce, aad, &mut record[HEADER_LEN..]);
        record.extend_from_slice(tag.expect("a record is far below GCM's limit").as_ref());
        record
    }

    /// `what` names the record in an error.
    pub fn open(
        &self,
        place: &str,
        what: impl fmt::Display,
        record: &[u8],
    ) -> Result<Vec<u8>, RecordError> {
        let corrupt = || RecordError::Corrupt(what.to_string());
        let (format, rest) =
            record.strip_prefix(&MAGIC).and_then(<[u8]>::split_first).ok_or_else(corrupt)?;
        if *format != FORMAT {
            return Err(RecordError::Unsupported(what.to_string()));
        }
        let (tag, rest) = rest.split_first_chunk::<4>().ok_or_else(corrupt)?;
        let (nonce, ciphertext) = rest.split_first_chunk().ok_or_else(corrupt)?;
        let mut bytes = ciphertext.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        match self.0.open_in_place(nonce, Aad::from(place), &mut bytes).map(|plain| plain.len()) {
            Ok(length) => {
                bytes.truncate(length);
                Ok(bytes)
            }
            Err(_) if *tag == place_tag(place) => Err(corrupt()),
            Err(_) => Err(RecordError::Misplaced(what.to_string())),
        }
    }
}

/// Decides nothing about trust. It only tells a copied record from a damaged one.
fn place_tag(place: &str) -> [u8; 4] {
    let digest = Sha256::digest(place);
    [digest[0], digest[1], digest[2], digest[3]]
}

pub(super) fn write_json(record: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(record, value).expect("records have string keys");
}
