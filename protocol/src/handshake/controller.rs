//! The controller's half of the handshake: it challenges a hello, and checks the Runner's proof.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Challenge, CredentialKind, Hello, Proofs, Response, check_proof, decode, encode};
use crate::channel::{Channel, End};
use crate::credential::Credential;
use crate::encoding::{iso_time, to_value};
use crate::{Identity, ProtocolError, VERSION};

/// A credential with its terms. Every challenge must state the expiry that the Runner holds, to
/// the millisecond.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub credential: Credential,
    /// Absent for a ticket.
    pub lease_id: Option<String>,
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub expires_at: Timestamp,
    pub revocation_epoch: u64,
}

impl Grant {
    pub fn kind(&self) -> CredentialKind {
        match self.lease_id {
            None => CredentialKind::Bootstrap,
            Some(_) => CredentialKind::Lease,
        }
    }

    /// Whether this hello may be challenged.
    pub fn admits(
        &self,
        hello: &Hello,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<(), ProtocolError> {
        let claims = &hello.claims;
        if claims.credential_id != self.credential.id
            || claims.credential_kind != self.kind()
            || now >= self.expires_at
        {
            Err(ProtocolError::Credential)
        } else if claims.identity != *identity {
            Err(ProtocolError::Identity)
        } else if !(hello.protocol_min..=hello.protocol_max).contains(&VERSION) {
            Err(ProtocolError::Version)
        } else {
            Ok(())
        }
    }
}

/// A controller that has sent its challenge and awaits the Runner's proof.
pub struct Challenged {
    credential: Credential,
    proofs: Proofs,
}

impl Challenged {
    /// Returns the text to send as well. Check [`Grant::admits`] first.
    pub fn new(hello: &Hello, grant: &Grant, server_nonce: String) -> (Self, String) {
        let mut challenge = to_value(&Challenge {
            claims: hello.claims.clone(),
            server_nonce,
            selected_version: VERSION,
            credential_lease_id: grant.lease_id.clone(),
            credential_expires_at: iso_time(grant.expires_at),
            credential_expires_at_unix_ms: grant.expires_at.as_millisecond(),
            revocation_epoch: grant.revocation_epoch,
        });
        let proofs = Proofs::new(&grant.credential, &challenge);
        challenge["serverProof"] = proofs.server.clone().into();
        let text = encode("auth_challenge", &challenge);
        (Self { credential: grant.credential.clone(), proofs }, text)
    }

    /// The proof covers both nonces and the credential, so their echoes need no check.
    pub fn verify(self, response: &str) -> Result<Channel, ProtocolError> {
        let response: Response = decode("auth_response", response)?;
        check_proof(&self.proofs.client, &response.client_proof)?;
        Ok(self.proofs.channel(End::Controller, &self.credential))
    }
}
