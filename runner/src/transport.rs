//! Opening the WebSocket: by dialling the controller, or by waiting for it to dial.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use holdover_protocol::Limits;
use holdover_protocol::runner::STEP_TIMEOUT;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request};
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, accept_hdr_async_with_config,
    connect_async_tls_with_config,
};
use url::{Host, Url};

use crate::Error;

/// The most sockets that may be asking for their upgrade at once.
const MAX_CALLERS: usize = 16;

pub type Stream = WebSocketStream<MaybeTlsStream<TcpStream>>;
pub type Opening = BoxFuture<'static, Result<Stream, String>>;

/// How a Runner reaches its controller. The address comes with each attempt.
#[derive(Default)]
pub struct Transport {
    /// Absent where the system's roots will do.
    tls: Option<Arc<ClientConfig>>,
    private_network: bool,
    listener: Option<Arc<TcpListener>>,
}

impl Transport {
    pub fn dialling(
        url: &Url,
        ca_bundle: Option<&Path>,
        private_network: bool,
    ) -> Result<Self, Error> {
        let trust = |path: &Path| {
            trusting(path).map_err(|cause| Error::CaBundle { path: path.into(), cause })
        };
        let transport =
            Self { tls: ca_bundle.map(trust).transpose()?, private_network, listener: None };
        transport.admit(url).map(|()| transport)
    }

    pub async fn listening(address: SocketAddr) -> Result<Self, Error> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self { listener: Some(Arc::new(listener)), ..Self::default() })
    }

    /// Resolves the host anew, since a deploy may have moved it.
    pub fn dial(&self, url: String) -> Opening {
        // A warm attach may have named another host.
        let admitted = Url::parse(&url).map_or(Ok(()), |url| self.admit(&url));
        let connector = self.tls.clone().map(Connector::Rustls);
        Box::pin(async move {
            admitted.map_err(|error| error.to_string())?;
            let no_delay = true;
            let connected = connect_async_tls_with_config(url, Some(config()), no_delay, connector);
            Ok(connected.await.map_err(|error| error.to_string())?.0)
        })
    }

    /// Gives the first caller that asks for `path`. One that says nothing holds up no other.
    pub fn accept(&self, path: String) -> Opening {
        let listener = self.listener.clone();
        let first = async move {
            let listener = listener.ok_or(io::ErrorKind::Unsupported)?;
            let mut callers = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(upgraded) = callers.next() => if let Ok(Some(stream)) = upgraded {
                        return io::Result::Ok(stream);
                    },
                    caller = listener.accept(), if callers.len() < MAX_CALLERS => {
                        callers.push(timeout(STEP_TIMEOUT, upgrade(caller?.0, &path)));
                    }
                }
            }
        };
        first.map(|first| first.map_err(|error| error.to_string())).boxed()
    }

    fn admit(&self, url: &Url) -> Result<(), Error> {
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        if url.scheme() == "wss" || is_loopback || self.private_network {
            return Ok(());
        }
        Err(Error::Plain(url.origin().ascii_serialization()))
    }
}

async fn upgrade(socket: TcpStream, path: &str) -> Option<Stream> {
    socket.set_nodelay(true).ok()?;
    #[allow(clippy::result_large_err)] // The library chooses the type.
    let check = |request: &Request, response| {
        if request.uri().path() == path {
            return Ok(response);
        }
        let mut refusal = ErrorResponse::default();
        *refusal.status_mut() = StatusCode::NOT_FOUND;
        Err(refusal)
    };
    accept_hdr_async_with_config(MaybeTlsStream::Plain(socket), check, Some(config())).await.ok()
}

fn config() -> WebSocketConfig {
    let limit = Some(Limits::BUILT_IN.frame_bytes);
    // Each read first zeroes its buffer. A controller mostly says little.
    WebSocketConfig::default().max_message_size(limit).max_frame_size(limit).read_buffer_size(4096)
}

fn trusting(bundle: &Path) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(bundle)? {
        roots.add(certificate?)?;
    }
    if roots.is_empty() {
        return Err("it holds no certificate in PEM".into());
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(Arc::new(
        config
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    ))
}
