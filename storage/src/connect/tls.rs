//! From the URL's `ssl*` keys and libpq's default files to a rustls configuration.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};

use super::ConnectError;
use super::verify::{Trust, Verifier};

/// From the weakest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum SslMode {
    #[default]
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Roots {
    /// `~/.postgresql/root.crt`.
    #[default]
    Default,
    File(PathBuf),
    System,
}

/// The default is no TLS at all.
#[derive(Clone, Debug, Default)]
pub(super) struct Tls {
    pub mode: SslMode,
    pub roots: Roots,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub omit_sni: bool,
    pub only_1_3: bool,
}

impl Tls {
    pub fn client_config(&self) -> Result<ClientConfig, ConnectError> {
        #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            trust: self.trust()?,
            check_name: self.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let only_1_3 = [&rustls::version::TLS13];
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(if self.only_1_3 { &only_1_3 } else { rustls::ALL_VERSIONS })
            .map_err(ConnectError::Tls)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.file(self.certificate.as_deref(), "postgresql.crt") {
            None => builder.with_no_client_auth(),
            Some(certificate) => {
                let key = self.key.clone().unwrap_or_else(|| default_file("postgresql.key"));
                let identity = identity(&certificate, &key, builder.crypto_provider())?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        config.enable_sni = !self.omit_sni;
        // Postgres insists on this with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    /// As in libpq, a root certificate that exists is used in every mode.
    fn trust(&self) -> Result<Option<Arc<Trust>>, ConnectError> {
        let must_verify = self.mode >= SslMode::VerifyCa;
        let file = match &self.roots {
            Roots::System => None,
            Roots::Default => self.file(None, "root.crt"),
            Roots::File(path) if must_verify => Some(path.clone()),
            Roots::File(path) => self.file(Some(path), "root.crt"),
        };
        match file {
            Some(path) => trust_file(&path).map(Some),
            None if must_verify => trust_system().map(Some),
            None => Ok(None),
        }
    }

    /// The named file or else the default one, if TLS may be used and that file exists.
    fn file(&self, named: Option<&Path>, default: &str) -> Option<PathBuf> {
        if self.mode == SslMode::Disable {
            return None;
        }
        let Some(path) = named else {
            return Some(default_file(default)).filter(|path| path.exists());
        };
        if path.try_exists().is_ok_and(|exists| !exists) {
            tracing::warn!(path = %path.display(), "ignoring a missing file named in the database URL");
            return None;
        }
        Some(path.to_owned())
    }
}

fn default_file(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into()).join(".postgresql").join(name)
}

fn identity(
    certificate: &Path,
    path: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, ConnectError> {
    let chain = certificates("sslcert", certificate)?;
    let key = PrivateKeyDer::from_pem_file(path).map_err(unusable("sslkey", path))?;
    let key = provider.key_provider.load_private_key(key).map_err(unusable("sslkey", path))?;
    let identity = CertifiedKey::new(chain, key);
    // Any other failure is the server's to judge: it takes version 1 certificates, unlike rustls.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable("sslkey", path)("it is not the client certificate's key"));
    }
    Ok(identity)
}

fn trust_file(path: &Path) -> Result<Arc<Trust>, ConnectError> {
    let certificates = certificates("sslrootcert", path)?;
    let mut anchors = RootCertStore::empty();
    for certificate in &certificates {
        anchors.add(certificate.clone()).map_err(unusable("sslrootcert", path))?;
    }
    Ok(Arc::new(Trust { anchors, pinned: certificates }))
}

fn trust_system() -> Result<Arc<Trust>, ConnectError> {
    // Hundreds of files: too slow to read for each connection.
    static SYSTEM: LazyLock<Arc<Trust>> = LazyLock::new(|| {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(Trust { anchors, pinned: Vec::new() })
    });
    if SYSTEM.anchors.is_empty() { Err(ConnectError::NoSystemRoots) } else { Ok(SYSTEM.clone()) }
}

fn certificates(
    key: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(unusable(key, path))?;
    if found.is_empty() {
        return Err(unusable(key, path)("it holds no PEM certificate"));
    }
    Ok(found)
}

fn unusable<E: ToString>(key: &'static str, path: &Path) -> impl FnOnce(E) -> ConnectError {
    move |reason| ConnectError::TlsFile { key, path: path.to_owned(), reason: reason.to_string() }
}
