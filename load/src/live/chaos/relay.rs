//! Loopback connections that can be cut or stalled.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const READ_BYTES: usize = 16 << 10;

/// A free loopback port. Dropping it refuses new connections, and leaves the open ones.
pub struct Port {
    pub address: SocketAddr,
    _accepting: AbortOnDropHandle<()>,
}

impl Port {
    pub async fn open<F>(serve: impl Fn(TcpStream) -> F + 'static) -> io::Result<Self>
    where
        F: Future<Output = io::Result<()>> + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let accepting = spawn_local(async move {
            while let Ok((client, _)) = listener.accept().await {
                spawn_local(serve(client));
            }
        });
        Ok(Self { address, _accepting: AbortOnDropHandle::new(accepting) })
    }
}

/// Sees each read before it is passed on. The last is empty.
pub trait Tap {
    fn client_sent(&self, bytes: &[u8]);
    fn backend_sent(&self, bytes: &[u8]);
}

/// A stretch of network that any number of connections share.
#[derive(Default)]
pub struct Wire {
    stalled: watch::Sender<bool>,
    cut: RefCell<CancellationToken>,
}

impl Wire {
    /// Closes every open connection at both ends. What was held back is lost.
    pub fn cut(&self) {
        self.cut.take().cancel();
    }

    /// Passes nothing on, not even a close, until [`Self::resume`].
    pub fn stall(&self) {
        self.stalled.send_replace(true);
    }

    pub fn resume(&self) {
        self.stalled.send_replace(false);
    }

    pub async fn carry(
        &self,
        mut client: TcpStream,
        backend: SocketAddr,
        tap: &impl Tap,
    ) -> io::Result<()> {
        let cut = self.cut.borrow().clone();
        let mut backend = TcpStream::connect(backend).await?;
        client.set_nodelay(true)?;
        backend.set_nodelay(true)?;
        let ((from_client, to_client), (from_backend, to_backend)) =
            (client.split(), backend.split());
        // What the backend sent before it closed must arrive, whatever became of the other way.
        let upward = async {
            let _ = self.pump(from_client, to_backend, |bytes| tap.client_sent(bytes)).await;
            cut.cancelled().await;
        };
        tokio::select! {
            biased;
            () = cut.cancelled() => Ok(()),
            () = upward => Ok(()),
            ended = self.pump(from_backend, to_client, |bytes| tap.backend_sent(bytes)) => ended,
        }
    }

    /// It reads on during a stall, so that the tap sees a close when it happens.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        tap: impl Fn(&[u8]),
    ) -> io::Result<()> {
        let (mut buffer, mut held, mut open) = (vec![0; READ_BYTES], Vec::new(), true);
        let mut stalled = self.stalled.subscribe();
        loop {
            let flowing = async { drop(stalled.wait_for(|stalled| !stalled).await) };
            tokio::select! {
                biased;
                () = flowing, if !held.is_empty() || !open => {
                    to.write_all(&std::mem::take(&mut held)).await?;
                    if !open {
                        return to.shutdown().await;
                    }
                }
                read = from.read(&mut buffer), if open => {
                    let read = &buffer[..read.unwrap_or(0)];
                    tap(read);
                    held.extend_from_slice(read);
                    open = !read.is_empty();
                }
            }
        }
    }
}
