//! One connection: what comes in on it, what goes out and in which order, and its deadlines.

use std::collections::VecDeque;
use std::time::Duration;

use super::outbox::Outbox;
use super::{Failure, Fatal, Hangup, Now, Record, Runner, STEP_TIMEOUT, SocketAction, Transmit};
use crate::ProtocolError;
use crate::channel::Channel;
use crate::codec::Codec;
use crate::command::Command;
use crate::endpoint::Endpoint;
use crate::handshake::Hello;
use crate::message::{FromRunner, Pong, ToRunner};

/// The most commands and replies that may wait on one connection.
const MAX_WAITING_MESSAGES: usize = 1024;

/// How many WebSocket pings fit into the silence timeout.
const PINGS_PER_SILENCE: u32 = 4;

#[derive(Debug)]
pub(super) enum Link {
    Waiting,
    Opening,
    Greeting { unsent: Option<String>, hello: Box<Hello> },
    Proving { unsent: Option<String>, channel: Box<Channel> },
    Open(Box<Connection>),
}

impl Link {
    pub fn open(&mut self) -> Option<&mut Connection> {
        match self {
            Self::Open(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let Self::Open(connection) = self else { return None };
        Some(connection.ping_at.min(connection.answer_by.unwrap_or(Duration::MAX)))
    }
}

/// All of this is lost with the socket. The controller resends commands; the outbox is replayed.
#[derive(Debug)]
pub(super) struct Connection {
    channel: Channel,
    codec: Codec,
    /// The last event sent.
    sent: u64,
    pub inbox: VecDeque<Command>,
    replies: VecDeque<Reply>,
    /// The command under execution came on this connection.
    pub owes_result: bool,
    /// The result of a warm attach has been queued on this connection.
    pub offered: bool,
    answer_by: Option<Duration>,
    ping_at: Duration,
    ping_due: bool,
}

#[derive(Debug)]
struct Reply {
    /// The event that must be sent first.
    after: u64,
    message: FromRunner,
    needs_answer: bool,
}

impl Connection {
    pub fn new(channel: Channel, codec: Codec) -> Self {
        Self {
            channel,
            codec,
            sent: 0,
            inbox: VecDeque::new(),
            replies: VecDeque::new(),
            owes_result: false,
            offered: false,
            answer_by: None,
            ping_at: Duration::MAX,
            ping_due: false,
        }
    }

    /// Queues a message behind the events up to `after`, and ahead of later ones.
    pub fn reply(&mut self, after: u64, message: FromRunner) {
        self.replies.push_back(Reply { after, message, needs_answer: false });
    }

    /// As [`Self::reply`], for a message that must be answered within [`STEP_TIMEOUT`].
    pub fn request(&mut self, after: u64, message: FromRunner) {
        self.replies.push_back(Reply { after, message, needs_answer: true });
    }

    pub fn answered(&mut self) {
        self.answer_by = None;
    }

    fn next(&mut self, outbox: &Outbox, now: Now) -> Option<Result<Transmit, ProtocolError>> {
        if std::mem::take(&mut self.ping_due) {
            return Some(Ok(Transmit::Ping));
        }
        self.sent = self.sent.max(outbox.acked());
        let json = if let Some(reply) = self.replies.pop_front_if(|it| it.after <= self.sent) {
            if reply.needs_answer {
                self.answer_by = Some(now.steady + STEP_TIMEOUT);
            }
            self.codec.encode_from_runner(&reply.message)
        } else {
            let event = outbox.after(self.sent)?;
            self.sent = event.source_seq;
            self.codec.encode_event(event)
        };
        Some(self.channel.sealer.seal(json).map(Transmit::Text))
    }
}

impl Runner {
    /// Call this only when the socket can take a message. Until then the outbox is the buffer.
    pub fn poll_transmit(&mut self, now: Now) -> Option<Transmit> {
        if !self.may_act() {
            return None;
        }
        match &mut self.link {
            Link::Waiting | Link::Opening => None,
            Link::Greeting { unsent, .. } | Link::Proving { unsent, .. } => {
                unsent.take().map(Transmit::Text)
            }
            Link::Open(connection) => {
                let next = connection.next(&self.durable.outbox, now)?;
                next.map_err(|error| self.fail(Fatal::Protocol(error))).ok()
            }
        }
    }

    /// A WebSocket text message has come.
    pub fn handle_frame(&mut self, frame: &str, now: Now) {
        if self.exit.is_some() {
            return;
        }
        let handled = match std::mem::replace(&mut self.link, Link::Waiting) {
            Link::Greeting { hello, .. } => self.on_challenge(&hello, frame, now),
            Link::Proving { channel, .. } => self.on_welcome(*channel, frame, now),
            link => {
                self.link = link;
                self.on_message(frame, now)
            }
        };
        self.handle_heard(now);
        let handled = handled.and_then(|()| self.advance());
        self.act_on_failure(handled, now);
    }

    /// Some other sign of life has come, such as a WebSocket pong.
    pub fn handle_heard(&mut self, now: Now) {
        if let Some(connection) = self.link.open() {
            let silence = self.config.silence_timeout;
            self.link_deadline = now.steady.saturating_add(silence);
            connection.ping_at = now.steady.saturating_add(silence / PINGS_PER_SILENCE);
        }
    }

    pub(super) fn handle_link_timeout(&mut self, now: Now) {
        let may_renew = self.may_renew();
        let due = self.link_deadline <= now.steady;
        match &mut self.link {
            Link::Open(_) if due => self.hang_up(Hangup::Silent, now),
            Link::Open(connection) if connection.answer_by.is_some_and(|at| at <= now.steady) => {
                self.hang_up(Hangup::Late, now);
            }
            Link::Open(connection) => {
                if connection.ping_at <= now.steady {
                    let interval = self.config.silence_timeout / PINGS_PER_SILENCE;
                    (connection.ping_due, connection.ping_at) = (true, now.steady + interval);
                }
                let lease = self.lease.as_mut().filter(|_| may_renew);
                if let Some(renewal) = lease.and_then(|lease| lease.poll_renewal(now.wall)) {
                    // Ahead of any replay, which could outlast the lease.
                    let message = FromRunner::LeaseRenew(renewal);
                    connection.replies.push_front(Reply { after: 0, message, needs_answer: false });
                }
            }
            _ if !due => {}
            Link::Waiting => {
                let (action, deadline) = match self.config.endpoint.clone() {
                    Endpoint::Connect { connect_url, .. } => {
                        let patience =
                            self.redial.patience(now.steady).min(self.config.silence_timeout);
                        (SocketAction::Dial(connect_url), now.steady + patience.max(STEP_TIMEOUT))
                    }
                    Endpoint::Listen { listen_path, .. } => {
                        (SocketAction::Accept(listen_path), Duration::MAX)
                    }
                };
                self.socket_actions.push_back(action);
                (self.link, self.link_deadline) = (Link::Opening, deadline);
            }
            _ => self.hang_up(Hangup::Late, now),
        }
    }

    fn on_message(&mut self, frame: &str, now: Now) -> Result<(), Failure> {
        let Some(connection) = self.link.open() else { return Ok(()) };
        if connection.inbox.len() + connection.replies.len() >= MAX_WAITING_MESSAGES {
            return Err(Hangup::Flooded.into());
        }
        let json = connection.channel.opener.open(frame)?;
        match (connection.codec.decode_to_runner(&json)?, &mut self.lease) {
            (ToRunner::Command(command), _) => connection.inbox.push_back(command),
            (ToRunner::Ack(ack), _) => self.durable.outbox.acknowledge(ack.acked_source_seq)?,
            (ToRunner::Ping, _) => self.on_ping(),
            (ToRunner::LeaseRenewed(reply), Some(lease)) => lease.renewed(&reply, now.wall)?,
            (ToRunner::CommandResultAck(ack), _) => self.on_result_ack(&ack)?,
            (ToRunner::WarmTransitionActivatedAck(ack), _) => self.on_activated_ack(&ack)?,
            (ToRunner::Revoke(revoke), Some(lease)) if revoke.revocation_epoch > lease.epoch => {
                self.record(Record::Retired);
                self.exit = Some(Ok(()));
            }
            _ => return Err(Hangup::Lease.into()),
        }
        Ok(())
    }

    /// The pong follows every event so far, but waits for no command: a controller may hold back
    /// its ACK until the pong, and a command may be waiting for that ACK.
    fn on_ping(&mut self) {
        let outbox = &self.durable.outbox;
        let pong = Pong {
            lifecycle: if self.transition.is_some() { "warm_transition" } else { "ready" }.into(),
            acked_source_seq: self.transition.is_none().then_some(outbox.acked()),
            outbox_bytes: outbox.bytes(),
            streaming_window_bytes: Some(self.window()),
        };
        if let Some(connection) = self.link.open() {
            connection.reply(outbox.last(), FromRunner::Pong(pong));
        }
    }
}
