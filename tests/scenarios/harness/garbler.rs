//! A faulty proxy, which damages one byte far into whatever each client sends.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// Past a Runner's handshake and first events.
pub const GARBLED_OFFSET: usize = 40_000;

pub struct Garbler {
    pub url: String,
    bits: Arc<AtomicU8>,
    _accepting: AbortOnDropHandle<()>,
}

impl Garbler {
    pub async fn start(backend: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, bits) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        let shared = Arc::clone(&bits);
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, backend, Arc::clone(&shared)));
            }
        });
        Self { url, bits, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Which bits of that byte to flip. With none, it is a sound proxy.
    pub fn flip(&self, bits: u8) {
        self.bits.store(bits, Ordering::SeqCst);
    }
}

async fn relay(mut client: TcpStream, backend: SocketAddr, bits: Arc<AtomicU8>) -> io::Result<u64> {
    let mut backend = TcpStream::connect(backend).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_backend, mut to_backend) = backend.split();
    let upward = async {
        copy(&mut (&mut from_client).take(GARBLED_OFFSET as u64), &mut to_backend).await?;
        let byte = from_client.read_u8().await?;
        to_backend.write_u8(byte ^ bits.load(Ordering::SeqCst)).await?;
        copy(&mut from_client, &mut to_backend).await
    };
    tokio::select! {
        ended = upward => ended,
        ended = copy(&mut from_backend, &mut to_client) => ended,
    }
}
