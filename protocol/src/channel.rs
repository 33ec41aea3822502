//! The encrypted channel that a handshake sets up. Each direction counts its frames from zero.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde::Deserialize;

use crate::credential::Credential;
use crate::encoding::parse;
use crate::{Limits, ProtocolError};

const SCHEMA: &str = "paperclip.runner.secure-frame.v1";

/// Which end of a connection this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Controller,
    Runner,
}

/// Both directions of one connection. The halves can be used apart.
#[derive(Debug)]
pub struct Channel {
    pub sealer: Sealer,
    pub opener: Opener,
}

impl Channel {
    pub(crate) fn new(end: End, credential: &Credential, binding: &[u8; 32]) -> Self {
        let direction = |key, prefix, name| {
            let key = UnboundKey::new(&AES_256_GCM, &credential.mac(key, &[binding]));
            Direction {
                key: LessSafeKey::new(key.expect("a SHA-256 MAC is an AES-256 key")),
                nonce_prefix: prefix,
                aad_prefix: format!("{SCHEMA}\0sha256:{}\0{name}\0", const_hex::encode(binding)),
                counter: 0,
            }
        };
        let down = direction("core-to-client-key", *b"P3S1", "core_to_client");
        let up = direction("client-to-core-key", *b"P3C1", "client_to_core");
        let (outgoing, incoming) = if end == End::Controller { (down, up) } else { (up, down) };
        let sealer = Sealer { direction: outgoing, frame_bytes: Limits::PAPERCLIP.frame_bytes };
        Self { sealer, opener: Opener(incoming) }
    }
}

#[derive(Debug)]
struct Direction {
    key: LessSafeKey,
    nonce_prefix: [u8; 4],
    aad_prefix: String,
    counter: u64,
}

impl Direction {
    fn nonce_and_aad(&self) -> (Nonce, Aad<String>) {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.nonce_prefix);
        nonce[4..].copy_from_slice(&self.counter.to_be_bytes());
        let aad = format!("{}{}", self.aad_prefix, self.counter);
        (Nonce::assume_unique_for_key(nonce), Aad::from(aad))
    }
}

#[derive(Debug)]
pub struct Sealer {
    direction: Direction,
    frame_bytes: usize,
}

impl Sealer {
    /// Until a welcome says more, a frame is kept to what Paperclip takes.
    pub fn keep_to(&mut self, limits: Limits) {
        self.frame_bytes = limits.frame_bytes;
    }

    /// Wraps a document as the next frame. One that is too large uses up no counter.
    pub fn seal(&mut self, plaintext: String) -> Result<String, ProtocolError> {
        let counter = self.direction.counter;
        let head = format!(r#"{{"schema":"{SCHEMA}","counter":{counter},"ciphertext":""#);
        let size = head.len() + 2 * (plaintext.len() + AES_256_GCM.tag_len()) + 2;
        if size > self.frame_bytes {
            return Err(ProtocolError::TooLarge(size));
        }
        let (nonce, aad) = self.direction.nonce_and_aad();
        let mut bytes = plaintext.into_bytes();
        let sealed = self.direction.key.seal_in_place_append_tag(nonce, aad, &mut bytes);
        sealed.map_err(|_| ProtocolError::TooLarge(size))?;
        self.direction.counter += 1;
        Ok([&head, &const_hex::encode(bytes), r#""}"#].concat())
    }
}

#[derive(Debug)]
pub struct Opener(Direction);

impl Opener {
    /// Unwraps the next frame. A replayed, reordered or altered one is an error.
    pub fn open(&mut self, frame: &str) -> Result<String, ProtocolError> {
        #[derive(Deserialize)]
        struct Frame<'a> {
            schema: &'a str,
            counter: u64,
            ciphertext: &'a str,
        }
        const MALFORMED: ProtocolError = ProtocolError::Malformed("secure frame");

        let frame: Frame = parse("secure frame", frame)?;
        if frame.schema != SCHEMA {
            return Err(MALFORMED);
        }
        if frame.counter != self.0.counter {
            return Err(ProtocolError::Counter { expected: self.0.counter, got: frame.counter });
        }
        let mut bytes = const_hex::decode(frame.ciphertext).map_err(|_| MALFORMED)?;
        let (nonce, aad) = self.0.nonce_and_aad();
        let opened = self.0.key.open_in_place(nonce, aad, &mut bytes);
        let length = opened.map_err(|_| ProtocolError::Forged)?.len();
        bytes.truncate(length);
        self.0.counter += 1;
        String::from_utf8(bytes).map_err(|_| MALFORMED)
    }
}
