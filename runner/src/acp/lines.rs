//! An agent's messages, one to a line, made fit to be parsed. One that could not be would be
//! dropped, and the agent would wait for its answer for ever.

use std::io;

use futures::{Stream, StreamExt};
use holdover_protocol::json::{empty_below, well_formed};
use tokio::io::AsyncRead;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

pub(super) const MAX_MESSAGE_BYTES: usize = 64 * 1024 * 1024;

/// Within what serde_json reads, and so far beyond what an event may carry that a call or a request
/// which has lost anything is refused.
const READABLE_DEPTH: usize = 120;

pub fn read(from_agent: impl AsyncRead) -> impl Stream<Item = io::Result<String>> {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_MESSAGE_BYTES);
    FramedRead::new(from_agent, codec).map(|line| {
        let mut line = line.map_err(io::Error::other)?.to_vec();
        empty_below(&mut line, READABLE_DEPTH);
        Ok(well_formed(line))
    })
}
