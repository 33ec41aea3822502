//! Checks a server's certificate as libpq does. The web's rules are stricter, and would refuse
//! the certificates that the Postgres manual tells people to make.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate};

#[derive(Debug)]
pub(super) struct Trust {
    pub anchors: RootCertStore,
    /// The root file's own certificates: a self-signed server presents one of them.
    pub pinned: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without it, any certificate will do.
    pub trust: Option<Arc<Trust>>,
    pub check_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        if trust.pinned.contains(leaf) {
            check_dates(&fields(leaf)?, now)?;
        } else {
            let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &trust.anchors,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.check_name && !has_legacy_name(&fields(leaf)?, host) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the key alone, because rustls cannot read an X.509 version 1 certificate.
        let key = fields(leaf)?.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn check_dates(certificate: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < certificate.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > certificate.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// The matches that libpq makes and rustls does not: an address written as a DNS name, and the
/// Common Name when there is no alternative name of the host's kind.
fn has_legacy_name(certificate: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let Ok(alternatives) = certificate.get::<SubjectAltName>() else { return false };
    let text = host.to_str();
    let matches = |name: &[u8]| match (name.strip_prefix(b"*."), text.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent.as_bytes()),
        _ => name.eq_ignore_ascii_case(text.as_bytes()),
    };
    let mut superseded = false;
    for name in alternatives.iter().flat_map(|(_, names)| &names.0) {
        match (name, host) {
            (GeneralName::DnsName(name), ServerName::IpAddress(_)) if name.as_str() == text => {
                return true;
            }
            (GeneralName::DnsName(_), ServerName::DnsName(_))
            | (GeneralName::IpAddress(_), ServerName::IpAddress(_)) => superseded = true,
            _ => {}
        }
    }
    let mut subject = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = subject.find(|attribute| attribute.oid == COMMON_NAME);
    !superseded && common_name.is_some_and(|name| matches(name.value.value()))
}
