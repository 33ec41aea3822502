//! Dialling `wss`.

use std::sync::Arc;

use holdover_protocol::handshake::Hello;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tokio_tungstenite::tungstenite;

use crate::controller::Controller;
use crate::sandbox::{PATIENCE, ROOTS, Sandbox, eventually};

#[test]
fn only_a_certificate_under_the_systems_roots_is_trusted() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (trusted, stranger) = (certify(), certify());
    let (sandbox, mut controller) = (Sandbox::new(), Controller::new());
    std::fs::write(sandbox.path(ROOTS), trusted.cert.pem()).unwrap();
    controller.scheme = "wss";
    let _runner = sandbox.launch(&mut controller, &[]);

    let hello_under = |certified: &rcgen::CertifiedKey<rcgen::KeyPair>| {
        let key = PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
        #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![certified.cert.der().clone()], key).unwrap();
        let (stream, _) = eventually("a dial", || controller.listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let tls = StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream);
        let message = tungstenite::accept(tls).ok()?.read().ok()?;
        Some(Hello::decode(message.to_text().unwrap()).unwrap())
    };
    assert_eq!(hello_under(&stranger), None);
    assert_eq!(
        eventually("a hello", || hello_under(&trusted)).claims.identity,
        controller.identity
    );
}
