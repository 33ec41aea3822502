//! How much one message may carry. A frame is hex, so it takes twice the room of its JSON.

use std::ops::Range;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The longest WebSocket message from a peer that has not proved itself.
pub const MAX_HANDSHAKE_BYTES: usize = 16 * KIB;

/// A message that is too long for Paperclip goes out in WebSocket fragments of this size, each with
/// a ping behind it. So on a slow link neither end takes the other for silent.
const FRAGMENT_BYTES: usize = 64 * KIB;

/// The fragments of a message, or none if it is short enough to go whole.
pub fn fragments(message_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let length = if message_bytes > Limits::PAPERCLIP.frame_bytes { message_bytes } else { 0 };
    (0..length).step_by(FRAGMENT_BYTES).map(move |start| start..length.min(start + FRAGMENT_BYTES))
}

/// The sizes that both ends of a connection keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The longest WebSocket message.
    pub frame_bytes: usize,
    /// The most JSON in one command or event.
    pub payload_bytes: usize,
    /// The most JSON in a tool's input or result.
    pub content_bytes: usize,
}

impl Limits {
    /// Wherever one end is Paperclip's.
    pub const PAPERCLIP: Self =
        Self { frame_bytes: MIB, payload_bytes: 480 * KIB, content_bytes: 400 * KIB };

    /// Between the built-in Runner and Holdover's controller.
    pub const BUILT_IN: Self =
        Self { frame_bytes: 5 * MIB, payload_bytes: 2 * MIB + 256 * KIB, content_bytes: 2 * MIB };
}
