//! The server's HTTP clients, and whom they trust.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use holdover_config::Network;
use reqwest::Client;
use reqwest::redirect::Policy;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use url::Url;

/// The clients for tools, environments and peers. None follows a redirect.
pub(crate) struct Clients {
    pub pooled: Client,
    /// A kept connection can be closed just as a request goes out, and then nobody knows whether
    /// it arrived. A call that must not be repeated gets a connection of its own.
    pub unpooled: Client,
    pub peers: Client,
}

impl Clients {
    /// `certificate` is this server's own, if it terminates TLS.
    pub fn new(
        network: &Network,
        public_url: &Url,
        certificate: Option<CertificateDer<'static>>,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        // Built here because reqwest's own refuses a machine that has no root certificates.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        for root in network.roots() {
            roots.add(root).map_err(|error| format!("ca_bundle has a bad certificate: {error}"))?;
        }
        let roots = Arc::new(roots);
        #[allow(deprecated)] // The other provider would need a C toolchain.
        let provider = Arc::new(crypto::ring::default_provider());
        let public_name =
            public_url.host_str().map(|host| host.trim_matches(['[', ']']).to_owned());
        let verifier = PeerVerifier {
            own: certificate,
            public_name: public_name.and_then(|name| name.try_into().ok()),
            roots: roots.clone(),
            algorithms: provider.signature_verification_algorithms,
        };
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut peer_tls = tls.clone();
        peer_tls.dangerous().set_certificate_verifier(Arc::new(verifier));
        // A resumed session is not verified again, so the two must not share theirs.
        peer_tls.resumption = Default::default();

        let builder = |tls: &ClientConfig, connect_seconds| {
            Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .redirect(Policy::none())
                .connect_timeout(Duration::from_secs(connect_seconds))
                .user_agent(concat!("holdover/", env!("CARGO_PKG_VERSION")))
        };
        Ok(Self {
            pooled: builder(&tls, 5).build()?,
            unpooled: builder(&tls, 5).pool_max_idle_per_host(0).build()?,
            peers: builder(&peer_tls, 1).pool_max_idle_per_host(0).no_proxy().build()?,
        })
    }
}

/// A response's body, or `None` if it has more than `max_bytes`.
pub(crate) async fn read_at_most(
    mut response: reqwest::Response,
    max_bytes: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// Why a request failed, without its URL, which may hold a secret.
pub(crate) fn explain(error: reqwest::Error) -> String {
    causes(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
}

/// Whether nothing listens at the address.
pub(crate) fn is_refused(error: &reqwest::Error) -> bool {
    let mut io_errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    io_errors.any(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source())
}

/// A peer is dialled by an address that its certificate seldom names. So it may also show this
/// server's own certificate, or a valid one for the public URL, which any server answers for.
#[derive(Debug)]
struct PeerVerifier {
    own: Option<CertificateDer<'static>>,
    public_name: Option<ServerName<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.own.as_ref() != Some(leaf) {
            let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, chain, now, algorithms)?;
            if self.public_name.as_ref().is_none_or(|name| verify_server_name(&leaf, name).is_err())
            {
                verify_server_name(&leaf, dialled)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        by: &CertificateDer<'_>,
        with: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(signed, by, with, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        by: &CertificateDer<'_>,
        with: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(signed, by, with, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_needs_our_certificate_or_a_trusted_one_for_its_address_or_the_public_name() {
        let certify = |name: &str| {
            rcgen::generate_simple_self_signed([name.into()]).unwrap().cert.der().clone()
        };
        let [own, public, addressed, other, untrusted] =
            ["own", "public", "10.0.0.1", "other", "public"].map(certify);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates([&public, &addressed, &other].map(Clone::clone));
        #[allow(deprecated)] // As above.
        let verifier = PeerVerifier {
            own: Some(own.clone()),
            public_name: "public".try_into().ok(),
            roots: roots.into(),
            algorithms: crypto::ring::default_provider().signature_verification_algorithms,
        };
        let dialled = "10.0.0.1".try_into().unwrap();
        let passes =
            |leaf| verifier.verify_server_cert(&leaf, &[], &dialled, &[], UnixTime::now()).is_ok();
        assert_eq!(
            [own, public, addressed, other, untrusted].map(passes),
            [true, true, true, false, false]
        );
    }
}
