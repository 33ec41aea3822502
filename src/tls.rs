//! Terminating TLS on the listener.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use holdover_config::TlsIdentity;
use rustls::ServerConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// As long as a request's head may take.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The first byte of every TLS connection, and of no HTTP request.
const HANDSHAKE_RECORD: u8 = 22;

const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\
    content-type: text/plain\r\n\r\nThis port speaks TLS. Use https.\n";

/// A socket as it came, or with TLS on it. Boxed, so that a plain one takes no room for TLS.
pub(crate) type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A certificate and its key, ready for use.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Fails if the key is not the certificate's.
    pub fn new(TlsIdentity { chain, key }: &TlsIdentity) -> Result<Self, rustls::Error> {
        #[allow(deprecated)] // The other provider would need a C toolchain.
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key.clone_key())?;
        Ok(Self(Arc::new(config).into()))
    }

    /// A client on this machine may do without: no certificate names its loopback address.
    pub(crate) async fn accept(
        &self,
        mut socket: TcpStream,
        peer: SocketAddr,
    ) -> io::Result<Transport> {
        let accept = async {
            let mut first = [0];
            socket.peek(&mut first).await?;
            if first == [HANDSHAKE_RECORD] {
                Ok(Either::Right(Box::new(self.0.accept(socket).await?)))
            } else if peer.ip().to_canonical().is_loopback() {
                Ok(Either::Left(socket))
            } else {
                // Closing on unread bytes would reset the connection, and lose the answer.
                socket.write_all(USE_HTTPS).await?;
                socket.shutdown().await?;
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?;
                Err(io::ErrorKind::InvalidData.into())
            }
        };
        timeout(HANDSHAKE_TIMEOUT, Box::pin(accept)).await?
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn plain_http_is_taken_only_from_this_machine() {
        let made = rcgen::generate_simple_self_signed(["holdover.example".into()]).unwrap();
        let key = Arc::new(made.signing_key.serialize_der().try_into().unwrap());
        let tls = Tls::new(&TlsIdentity { chain: vec![made.cert.der().clone()], key }).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let said_to = async |peer: &str| {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
            client.shutdown().await.unwrap();
            let socket = listener.accept().await.unwrap().0;
            if let Ok(mut taken) = tls.accept(socket, peer.parse().unwrap()).await {
                let mut request = Vec::new();
                taken.read_to_end(&mut request).await.unwrap();
                taken.write_all(&request).await.unwrap();
            }
            let mut said = String::new();
            client.read_to_string(&mut said).await.unwrap();
            said
        };
        assert!(said_to("[::ffff:127.0.0.1]:1").await.starts_with("GET /"));
        assert!(said_to("192.0.2.1:1").await.ends_with("Use https.\n"));
    }
}
