//! The WebSocket under the state machine. It reads and writes side by side, so a controller that
//! does only one of the two for a while blocks nothing.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::{FutureExt, SinkExt, StreamExt};
use holdover_protocol::fragments;
use holdover_protocol::runner::Transmit;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Bytes, Message, Utf8Bytes};

use crate::transport::{Opening, Stream};

pub enum Socket {
    Closed,
    Opening(Opening),
    Open {
        stream: Box<Stream>,
        blocked_since: Option<Instant>,
        /// What is left of a message that goes out in fragments.
        unsent: VecDeque<Message>,
    },
}

pub enum Input {
    Opened,
    Text(Utf8Bytes),
    /// A WebSocket ping or pong.
    Heard,
    Closed(String),
}

impl Socket {
    /// How long the controller has been taking nothing of what there is to write.
    pub fn blocked_for(&self) -> Option<Duration> {
        let Self::Open { blocked_since, .. } = self else { return None };
        blocked_since.map(|since| since.elapsed())
    }

    /// Writes what `next` gives for as long as the socket takes it, and reads one input.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        mut next: impl FnMut() -> Option<Transmit>,
    ) -> Poll<Input> {
        let (stream, blocked_since, unsent) = match self {
            Self::Closed => return Poll::Pending,
            Self::Open { stream, blocked_since, unsent } => (stream, blocked_since, unsent),
            Self::Opening(opening) => {
                return Poll::Ready(match ready!(opening.poll_unpin(cx)) {
                    Ok(stream) => {
                        *self = Self::Open {
                            stream: Box::new(stream),
                            blocked_since: None,
                            unsent: VecDeque::new(),
                        };
                        Input::Opened
                    }
                    Err(why) => Input::Closed(why),
                });
            }
        };
        let written = write(stream, blocked_since, cx, || {
            if unsent.is_empty() {
                *unsent = messages(next()?);
            }
            unsent.pop_front()
        });
        *blocked_since = written.is_pending().then(|| blocked_since.unwrap_or_else(Instant::now));
        // What the controller said before it closed counts, even if a write has failed since.
        Poll::Ready(match (stream.poll_next_unpin(cx), written) {
            (Poll::Ready(Some(Ok(Message::Text(text)))), _) => Input::Text(text),
            (Poll::Ready(Some(Ok(Message::Ping(_) | Message::Pong(_)))), _) => Input::Heard,
            (Poll::Ready(Some(Ok(Message::Close(_))) | None), _) => {
                Input::Closed("the controller closed it".into())
            }
            (Poll::Ready(Some(Ok(_))), _) => Input::Closed("a message was not text".into()),
            (Poll::Ready(Some(Err(error))), _) | (Poll::Pending, Poll::Ready(Err(error))) => {
                Input::Closed(error.to_string())
            }
            (Poll::Pending, _) => return Poll::Pending,
        })
    }
}

fn write(
    stream: &mut Stream,
    blocked_since: &mut Option<Instant>,
    cx: &mut Context,
    mut next: impl FnMut() -> Option<Message>,
) -> Poll<tungstenite::Result<()>> {
    // Until the last lot is out, nothing new is taken and no progress is counted.
    ready!(stream.poll_flush_unpin(cx))?;
    *blocked_since = None;
    loop {
        ready!(stream.poll_ready_unpin(cx))?;
        let Some(message) = next() else { return stream.poll_flush_unpin(cx) };
        stream.start_send_unpin(message)?;
    }
}

fn messages(transmit: Transmit) -> VecDeque<Message> {
    let ping = Message::Ping(Bytes::new());
    let text = match transmit {
        Transmit::Ping => return [ping].into(),
        Transmit::Text(text) if fragments(text.len()).next().is_some() => Bytes::from(text),
        Transmit::Text(text) => return [Message::text(text)].into(),
    };
    let fragments = fragments(text.len()).flat_map(|part| {
        let kind = if part.start == 0 { Data::Text } else { Data::Continue };
        let is_last = part.end == text.len();
        [
            Message::Frame(Frame::message(text.slice(part), OpCode::Data(kind), is_last)),
            ping.clone(),
        ]
    });
    fragments.collect()
}
