//! What is trusted on the way between servers and Runners.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use url::Url;

use crate::error::Invalid;
use crate::value::{Context, Source};
use crate::{ConfigError, Variables, is_loopback, text, trimmed_variable};

/// The file's `ca_bundle` and `private_network`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    /// Certificates in PEM, which servers and Runners trust beside their system's.
    pub ca_bundle: Option<Arc<str>>,
    /// The operator's word that nobody else can read or alter the traffic.
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{origin} has no TLS and is not a loopback address. Use https, or if the network is private, \
     say so with `private_network = true` at the top of the configuration file"
)]
pub struct PlainRefused {
    origin: String,
}

impl Network {
    /// Refuses a URL whose traffic would cross an open network in the clear.
    pub fn admit(&self, url: &Url) -> Result<(), PlainRefused> {
        let safe = self.private || matches!(url.scheme(), "https" | "wss") || is_loopback(url);
        safe.then_some(())
            .ok_or_else(|| PlainRefused { origin: url.origin().ascii_serialization() })
    }

    /// The certificates of [`Self::ca_bundle`].
    pub fn roots(&self) -> Vec<CertificateDer<'static>> {
        self.ca_bundle.as_deref().and_then(certificates).unwrap_or_default()
    }

    pub(crate) fn resolve(
        ca_bundle: Option<Source>,
        private: bool,
        context: Context,
    ) -> Result<Self, Invalid> {
        const KEY: &str = "ca_bundle";
        let read = |source| {
            let pem = match source {
                // A bundle may be longer than other values.
                Source::Literal(path) if !is_pem(&path) => context.read(KEY, path)?,
                other => other.resolve(KEY, context)?.expose().to_owned(),
            };
            // Written anew, so that a private key in the same file is not handed to Runners.
            let found = certificates(&pem).ok_or_else(|| Invalid::new(KEY, NO_CERTIFICATE))?;
            Ok::<_, Invalid>(found.iter().map(to_pem).collect::<String>().into())
        };
        Ok(Self { ca_bundle: ca_bundle.map(read).transpose()?, private })
    }
}

const NO_CERTIFICATE: &str = "must hold one or more certificates in PEM";

/// What a server that terminates TLS shows of itself.
#[derive(Debug, Clone)]
pub struct TlsIdentity {
    /// Its own certificate first.
    pub chain: Vec<CertificateDer<'static>>,
    /// Not `Clone` by itself.
    pub key: Arc<PrivateKeyDer<'static>>,
}

impl TlsIdentity {
    /// Each variable holds PEM, or the path of a file that does.
    pub fn from_variables(variables: Variables) -> Result<Option<Self>, ConfigError> {
        const CERTIFICATE: &str = "HOLDOVER_TLS_CERT";
        const KEY: &str = "HOLDOVER_TLS_KEY";
        let get = |name| trimmed_variable(variables, name);
        if get(CERTIFICATE).or_else(|| get(KEY)).is_none() {
            return Ok(None);
        }
        let wrong = |name, problem: &str| ConfigError::Variable { name, problem: problem.into() };
        let pem = |name| {
            let value = get(name)
                .ok_or_else(|| wrong(name, "is not set. TLS needs both a certificate and a key"))?;
            if is_pem(&value) {
                return Ok(value);
            }
            // The value is not quoted: it may be a key that has lost its first line.
            text::read(value).map_err(|error| {
                wrong(name, &format!("is neither PEM nor a file that can be read: {error}"))
            })
        };
        let chain =
            certificates(&pem(CERTIFICATE)?).ok_or_else(|| wrong(CERTIFICATE, NO_CERTIFICATE))?;
        let key = PrivateKeyDer::from_pem_slice(without_mark(&pem(KEY)?))
            .map_err(|_| wrong(KEY, "must hold a private key in PEM, with no passphrase"))?;
        Ok(Some(Self { chain, key: Arc::new(key) }))
    }
}

fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN ")
}

/// A variable that was filled from a file can still begin with its byte-order mark.
fn without_mark(text: &str) -> &[u8] {
    text.trim_start_matches('\u{feff}').as_bytes()
}

fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(pem)).collect();
    found.ok().filter(|found| !found.is_empty())
}

fn to_pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
