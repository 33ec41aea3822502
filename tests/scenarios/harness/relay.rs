//! A TCP relay: the round-robin load balancer, and a link to Postgres that can fail.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::BACKSTAGE;

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    accepting: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    stalled: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    backends: Vec<SocketAddr>,
    turn: usize,
    /// Ends the connections that are open now.
    cut: CancellationToken,
    trap: Option<Trap>,
    /// When bytes came from a client on a WebSocket.
    runner_reads: Vec<Instant>,
}

type Trap = Box<dyn FnMut(&[u8]) -> Option<usize> + Send>;

impl Relay {
    pub fn new(backends: Vec<SocketAddr>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared::default());
        shared.state.lock().backends = backends;
        let accepting = BACKSTAGE.spawn(shared.clone().accept(listener));
        Self { address, shared, accepting }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn add(&self, backend: SocketAddr) {
        self.shared.state.lock().backends.push(backend);
    }

    /// Sends it no new connection, as after a failed health check.
    pub fn remove(&self, backend: SocketAddr) {
        self.shared.state.lock().backends.retain(|other| *other != backend);
    }

    /// Closes every open connection at both ends.
    pub fn cut(&self) {
        std::mem::take(&mut self.shared.state.lock().cut).cancel();
    }

    /// Passes nothing on, and closes nothing, until [`resume`](Self::resume).
    pub fn stall(&self) {
        self.shared.stalled.send_replace(true);
    }

    pub fn resume(&self) {
        self.shared.stalled.send_replace(false);
    }

    pub fn is_stalled(&self) -> bool {
        *self.shared.stalled.borrow()
    }

    /// Shows `trap` each read from a client until it answers with a length. So much of that read
    /// is passed on, and then the relay stalls.
    pub fn stall_at(&self, trap: impl FnMut(&[u8]) -> Option<usize> + Send + 'static) {
        self.shared.state.lock().trap = Some(Box::new(trap));
    }

    /// When bytes came from a Runner, since the last call.
    pub fn take_runner_reads(&self) -> Vec<Instant> {
        std::mem::take(&mut self.shared.state.lock().runner_reads)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
        self.cut();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: std::net::TcpListener) {
        let listener = TcpListener::from_std(listener).unwrap();
        loop {
            let (client, _) = listener.accept().await.unwrap();
            let cut = self.state.lock().cut.clone();
            tokio::spawn(cut.run_until_cancelled_owned(self.clone().serve(client)));
        }
    }

    async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let backends = {
            let mut state = self.state.lock();
            state.turn += 1;
            let mut backends = state.backends.clone();
            let first = state.turn.checked_rem(backends.len()).unwrap_or(0);
            backends.rotate_left(first);
            backends
        };
        // This takes the first that accepts.
        let mut backend = TcpStream::connect(&backends[..]).await?;
        client.set_nodelay(true)?;
        backend.set_nodelay(true)?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_backend, mut to_backend) = backend.split();

        let upward = async {
            let (mut buffer, mut is_runner) = (vec![0; 64 << 10], false);
            loop {
                let length = from_client.read(&mut buffer).await.unwrap_or(0);
                self.flowing().await;
                if length == 0 {
                    return to_backend.shutdown().await;
                }
                let read = &buffer[..length];
                is_runner |= read.starts_with(b"GET /api/runner/");
                let (now, later) = read.split_at(self.inspect(read, is_runner));
                to_backend.write_all(now).await?;
                self.flowing().await;
                to_backend.write_all(later).await?;
            }
        };
        let downward = async {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let length = from_backend.read(&mut buffer).await.unwrap_or(0);
                self.flowing().await;
                if length == 0 {
                    return Ok(());
                }
                to_client.write_all(&buffer[..length]).await?;
            }
        };
        // What the backend sent before it closed must arrive, whatever became of the other way.
        let upward = async { (upward.await, std::future::pending::<()>().await).0 };
        let (upward, downward) = (std::pin::pin!(upward), std::pin::pin!(downward));
        futures::future::select(upward, downward).await.factor_first().0
    }

    /// How much of a client's read may be passed on at once.
    fn inspect(&self, read: &[u8], is_runner: bool) -> usize {
        let mut state = self.state.lock();
        if is_runner {
            state.runner_reads.push(Instant::now());
        }
        let Some(length) = state.trap.as_mut().and_then(|trap| trap(read)) else {
            return read.len();
        };
        state.trap = None;
        self.stalled.send_replace(true);
        length
    }

    async fn flowing(&self) {
        self.stalled.subscribe().wait_for(|stalled| !stalled).await.unwrap();
    }
}
