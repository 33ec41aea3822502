//! The Runner's half of the handshake: it checks the challenge, and proves itself.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Challenge, Hello, Proofs, Response, check_proof, decode, encode};
use crate::channel::{Channel, End};
use crate::credential::Credential;
use crate::{ProtocolError, VERSION};

/// A Runner that has verified its controller.
#[derive(Debug)]
pub struct Responded {
    /// The text to send back.
    pub response: String,
    pub channel: Channel,
    pub challenge: Challenge,
}

/// Checks the challenge that answered `hello`, and proves the Runner in turn.
pub fn respond(
    hello: &Hello,
    credential: &Credential,
    challenge: &str,
) -> Result<Responded, ProtocolError> {
    const MALFORMED: ProtocolError = ProtocolError::Malformed("auth_challenge");

    let mut fields: Map<String, Value> = decode("auth_challenge", challenge)?;
    let Some(Value::String(server_proof)) = fields.remove("serverProof") else {
        return Err(MALFORMED);
    };
    let fields = Value::Object(fields);
    let proofs = Proofs::new(credential, &fields);
    check_proof(&proofs.server, &server_proof)?;

    let challenge = Challenge::deserialize(fields).map_err(|_| MALFORMED)?;
    if challenge.claims != hello.claims {
        return Err(ProtocolError::Identity);
    }
    if challenge.selected_version != VERSION {
        return Err(ProtocolError::Version);
    }
    let response = Response {
        credential_id: credential.id.clone(),
        client_nonce: hello.claims.client_nonce.clone(),
        server_nonce: challenge.server_nonce.clone(),
        client_proof: proofs.client.clone(),
    };
    Ok(Responded {
        response: encode("auth_response", &response),
        channel: proofs.channel(End::Runner, credential),
        challenge,
    })
}
