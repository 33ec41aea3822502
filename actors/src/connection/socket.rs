//! A WebSocket to a Runner, whichever end opened it. Its buffers shrink after a long message.

use std::io::ErrorKind::InvalidData;
use std::time::Duration;

use actix_http::ws::{Codec, Frame};
use actix_ws::{Item, Message, MessageStream, Session};
use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use holdover_protocol::{MAX_HANDSHAKE_BYTES, ProtocolError, fragments};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;
use tokio_util::codec::Framed;

use super::{Ended, STEP};

const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// A buffer that has held a longer message than this is replaced.
const BUFFER_BYTES: usize = 8192;

const TOO_LONG: ProtocolError = ProtocolError::Unexpected("a frame within the size limit");
const NOT_TEXT: ProtocolError = ProtocolError::Unexpected("a text frame");

pub(super) struct Socket {
    wire: Wire,
    limit: usize,
    /// Of a message that has come in part.
    fragments: Vec<u8>,
}

enum Wire {
    /// The socket stays with an actix-web server, whose buffers take several times the room.
    Hosted {
        session: Session,
        stream: Box<MessageStream>,
    },
    Own(Box<Framed<Box<dyn Io>, Codec>>),
}

pub(super) trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Socket {
    pub fn hosted(session: Session, stream: MessageStream) -> Self {
        Self::unproven(Wire::Hosted { session, stream: Box::new(stream) })
    }

    /// `upgraded` has been through the HTTP handshake, and `codec` says at which end of it.
    pub fn own(upgraded: impl Io + 'static, codec: Codec) -> Self {
        let mut framed =
            Framed::with_capacity(Box::new(upgraded) as Box<dyn Io>, codec, BUFFER_BYTES);
        *framed.write_buffer_mut() = BytesMut::new();
        Self::unproven(Wire::Own(Box::new(framed)))
    }

    fn unproven(wire: Wire) -> Self {
        Self { wire, limit: 0, fragments: Vec::new() }.taking(MAX_HANDSHAKE_BYTES)
    }

    /// Sets the longest message that it reads.
    pub fn taking(self, limit: usize) -> Self {
        let wire = match self.wire {
            Wire::Hosted { session, stream } => {
                Wire::Hosted { session, stream: Box::new(stream.max_frame_size(limit)) }
            }
            Wire::Own(mut framed) => {
                *framed.codec_mut() = framed.codec().clone().max_size(limit);
                Wire::Own(framed)
            }
        };
        Self { wire, limit, ..self }
    }

    /// A whole text, a ping, or some other sign of life. Nothing is lost if this is dropped.
    pub async fn next(&mut self) -> Result<Message, Ended> {
        // One read can bring thousands of tiny frames, and other sockets share this thread.
        consume_budget().await;
        let (fragment, is_last) = match self.wire.next().await? {
            Message::Continuation(Item::FirstText(part) | Item::Continue(part)) => (part, false),
            Message::Continuation(Item::Last(part)) => (part, true),
            Message::Continuation(_) | Message::Binary(_) => return Err(NOT_TEXT.into()),
            Message::Close(_) => return Err(Ended::Closed),
            message => return Ok(message),
        };
        if self.fragments.len() + fragment.len() > self.limit {
            return Err(TOO_LONG.into());
        }
        self.fragments.extend_from_slice(&fragment);
        if is_last { text(std::mem::take(&mut self.fragments).into()) } else { Ok(Message::Nop) }
    }

    pub async fn next_text(&mut self) -> Result<String, Ended> {
        loop {
            if let Message::Text(text) = self.next().await? {
                return Ok(text.into());
            }
        }
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Ended> {
        match message {
            Message::Text(text) if fragments(text.len()).next().is_some() => {
                Box::pin(self.send_in_fragments(text.into_bytes())).await
            }
            message => self.write(message).await,
        }
    }

    async fn send_in_fragments(&mut self, text: Bytes) -> Result<(), Ended> {
        for part in fragments(text.len()) {
            let item = match part {
                _ if part.start == 0 => Item::FirstText,
                _ if part.end < text.len() => Item::Continue,
                _ => Item::Last,
            };
            self.write(Message::Continuation(item(text.slice(part)))).await?;
            self.write(Message::Ping(Bytes::new())).await?;
        }
        Ok(())
    }

    async fn write(&mut self, message: Message) -> Result<(), Ended> {
        let sent = timeout(WRITE_TIMEOUT, self.wire.send(message)).await;
        sent.map_err(|_| Ended::Late)?.ok_or(Ended::Closed)
    }

    /// Waits a little for the peer to close too: a socket that is dropped with bytes unread is
    /// reset, which can cost the peer our last messages.
    pub async fn close(mut self) {
        let closing = async {
            self.wire.send(Message::Close(None)).await;
            while self.next().await.is_ok() {}
        };
        let _ = timeout(STEP, Box::pin(closing)).await;
    }
}

impl Wire {
    async fn next(&mut self) -> Result<Message, Ended> {
        let framed = match self {
            Self::Hosted { stream, .. } => return received(stream.next().await),
            Self::Own(framed) => framed,
        };
        let frame = received(framed.next().await)?;
        if matches!(&frame, Frame::Text(text) if text.len() > BUFFER_BYTES)
            || matches!(frame, Frame::Continuation(Item::Last(_)))
        {
            let mut fresh = BytesMut::with_capacity(BUFFER_BYTES);
            fresh.extend_from_slice(framed.read_buffer());
            *framed.read_buffer_mut() = fresh;
        }
        Ok(match frame {
            Frame::Text(bytes) => text(bytes)?,
            Frame::Binary(bytes) => Message::Binary(bytes),
            Frame::Continuation(item) => Message::Continuation(item),
            Frame::Ping(bytes) => Message::Ping(bytes),
            Frame::Pong(bytes) => Message::Pong(bytes),
            Frame::Close(reason) => Message::Close(reason),
        })
    }

    async fn send(&mut self, message: Message) -> Option<()> {
        match (self, message) {
            (Self::Own(framed), message) => {
                let is_long = match &message {
                    Message::Text(text) => text.len() > BUFFER_BYTES,
                    other => matches!(other, Message::Continuation(_)),
                };
                framed.send(message).await.ok()?;
                if is_long {
                    *framed.write_buffer_mut() = BytesMut::new();
                }
                Some(())
            }
            (Self::Hosted { session, .. }, message) => match message {
                Message::Text(text) => session.text(text).await.ok(),
                Message::Continuation(item) => session.continuation(item).await.ok(),
                Message::Ping(bytes) => session.ping(&bytes).await.ok(),
                Message::Pong(bytes) => session.pong(&bytes).await.ok(),
                _ => session.clone().close(None).await.ok(),
            },
        }
    }
}

fn text(bytes: Bytes) -> Result<Message, Ended> {
    bytes.try_into().map(Message::Text).map_err(|_| NOT_TEXT.into())
}

fn received<T>(next: Option<Result<T, actix_ws::ProtocolError>>) -> Result<T, Ended> {
    next.ok_or(Ended::Closed)?.map_err(|error| match error {
        actix_ws::ProtocolError::Overflow => TOO_LONG.into(),
        actix_ws::ProtocolError::Io(error) if error.kind() != InvalidData => Ended::Closed,
        // Counted like any refusal, or a Runner that repeats it would come back for ever.
        _ => ProtocolError::Unexpected("a valid WebSocket frame").into(),
    })
}

#[cfg(test)]
mod tests {
    use holdover_protocol::Limits;

    use super::*;

    fn pair() -> (Socket, Socket) {
        let (near, far) = tokio::io::duplex(Limits::BUILT_IN.frame_bytes);
        (Socket::own(near, Codec::new()), Socket::own(far, Codec::new().client_mode()))
    }

    fn long(bytes: usize) -> Message {
        Message::Text("x".repeat(bytes).into())
    }

    #[tokio::test]
    async fn an_unproven_socket_takes_little_whole_or_in_fragments() {
        let half = || Bytes::from(vec![b'x'; MAX_HANDSHAKE_BYTES / 2 + 1]);
        let fragments = [Item::FirstText(half()), Item::Last(half())].map(Message::Continuation);
        for messages in [vec![long(MAX_HANDSHAKE_BYTES + 1)], fragments.into()] {
            let (mut socket, mut peer) = pair();
            for message in messages {
                peer.send(message).await.unwrap();
            }
            assert!(
                matches!(socket.next_text().await, Err(Ended::Refused(why)) if why == TOO_LONG)
            );
        }
    }

    #[tokio::test]
    async fn a_flood_of_empty_frames_leaves_the_thread_to_others_now_and_then() {
        let (mut socket, mut peer) = pair();
        for _ in 0..1000 {
            peer.send(Message::Pong(Bytes::new())).await.unwrap();
        }
        peer.send(long(3)).await.unwrap();
        tokio::task::yield_now().await;

        let mut text = std::pin::pin!(socket.next_text());
        assert!(futures::poll!(&mut text).is_pending());
        assert_eq!(text.await.unwrap(), "xxx");
    }

    #[tokio::test]
    async fn a_long_message_gives_signs_of_life_on_its_way() {
        let (socket, mut peer) = pair();
        let (mut socket, mut pings) = (socket.taking(Limits::BUILT_IN.frame_bytes), 0);
        let sent = "€".repeat(1 << 20);
        peer.send(Message::Text(sent.clone().into())).await.unwrap();
        let received = loop {
            match socket.next().await.unwrap() {
                Message::Text(text) => break text,
                other => pings += usize::from(matches!(other, Message::Ping(_))),
            }
        };
        assert!(received == sent);
        assert_eq!(pings, 47);
    }

    #[tokio::test]
    async fn no_room_is_kept_for_a_message_that_has_passed() {
        let (socket, mut peer) = pair();
        let mut socket = socket.taking(Limits::BUILT_IN.frame_bytes);
        peer.send(long(1 << 20)).await.unwrap();
        peer.send(long(3)).await.unwrap();
        let Ok(Message::Text(text)) = socket.next().await else { panic!("no text") };
        assert_eq!(text.len(), 1 << 20);
        assert!(text.into_bytes().is_unique(), "the socket shares the message's buffer");
        assert_eq!(socket.next_text().await.unwrap(), "xxx");

        let Wire::Own(mut framed) = peer.wire else { unreachable!() };
        assert!(!framed.write_buffer_mut().try_reclaim(BUFFER_BYTES));
    }
}
