//! From an open socket to a welcome. Whatever goes wrong here costs only the attempt.

use rand::RngExt;

use super::connection::{Connection, Link};
use super::lease::Lease;
use super::{Failure, Hangup, Now, Runner, STEP_TIMEOUT};
use crate::channel::Channel;
use crate::codec::Codec;
use crate::credential::Credential;
use crate::handshake::{Claims, CredentialKind, Hello, Resume, respond};
use crate::{ProtocolError, VERSION};

impl Runner {
    /// The socket is open.
    pub fn handle_opened(&mut self, now: Now) {
        let outbox = &self.durable.outbox;
        let hello = Hello {
            claims: Claims {
                identity: self.durable.identity.clone(),
                credential_id: self.credential.id.clone(),
                credential_kind: match self.lease {
                    None => CredentialKind::Bootstrap,
                    Some(_) => CredentialKind::Lease,
                },
                client_nonce: const_hex::encode(self.rng.random::<[u8; 32]>()),
                runner_version: self.config.runner_version.clone(),
                runner_digest: self.config.runner_digest.clone(),
                warm_transition_version: Some(1),
                warm_transition_id: self.transition.as_ref().map(|warm| warm.id().to_owned()),
            },
            protocol_min: VERSION,
            protocol_max: VERSION,
            resume: Resume {
                acked_source_seq: outbox.acked(),
                next_source_event_seq: outbox.last() + 1,
                last_controller_command_seq: self.durable.journal.last_seq(),
            },
        };
        self.link = Link::Greeting { unsent: Some(hello.encode()), hello: Box::new(hello) };
        self.link_deadline = now.steady + STEP_TIMEOUT;
    }

    pub(super) fn on_challenge(
        &mut self,
        hello: &Hello,
        frame: &str,
        now: Now,
    ) -> Result<(), Failure> {
        let responded = respond(hello, &self.credential, frame)?;
        if let Some(lease) = &mut self.lease {
            lease.check_challenge(&responded.challenge, now.wall)?;
        }
        let channel = Box::new(responded.channel);
        self.link = Link::Proving { unsent: Some(responded.response), channel };
        self.link_deadline = now.steady + STEP_TIMEOUT;
        Ok(())
    }

    pub(super) fn on_welcome(
        &mut self,
        mut channel: Channel,
        frame: &str,
        now: Now,
    ) -> Result<(), Failure> {
        let json = channel.opener.open(frame)?;
        let (codec, welcome) = Codec::welcomed(self.durable.identity.clone(), &json)?;
        if welcome.selected_version != VERSION {
            return Err(ProtocolError::Version.into());
        }
        match (&self.lease, &welcome.connection_lease_token) {
            (Some(lease), _) => lease.check_welcome(&welcome)?,
            (None, Some(token)) => {
                self.credential = Credential::of(token);
                self.lease = Some(Lease::new(&welcome, now.wall));
            }
            (None, None) => return Err(Hangup::Lease.into()),
        }
        self.limits = welcome.limits();
        channel.sealer.keep_to(self.limits);
        let mut connection = Connection::new(channel, codec);
        if let Some(transition) = &self.transition {
            transition.on_welcome(&welcome, &mut connection)?;
        }
        if let Some(seq) = welcome.acked_source_seq {
            self.durable.outbox.acknowledge(seq)?;
        }
        connection.inbox = welcome.pending_commands.into();
        self.link = Link::Open(Box::new(connection));
        self.redial.welcomed(now.steady);
        Ok(())
    }
}
