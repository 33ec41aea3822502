//! One server's way to Postgres, which can stall between a commit and its reply.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot, watch};

use super::relay::{Tap, Wire};
use super::statements::{Commit, StatementReader};
use super::traffic::Traffic;

const BIND_COMPLETE: &[u8] = b"2\0\0\0\x04";
/// Ready for a query, with no transaction open.
const IDLE: &[u8] = b"Z\0\0\0\x05I";

pub struct DatabaseRelay {
    pub wire: Wire,
    postgres: SocketAddr,
    traffic: Rc<Traffic>,
    /// The commits to stall after, and whom to tell.
    trap: RefCell<Option<(Vec<Commit>, oneshot::Sender<Commit>)>>,
    lock_barred: watch::Sender<bool>,
    /// Each connection that the server has open holds a clone.
    open: Rc<()>,
}

impl DatabaseRelay {
    pub fn new(postgres: SocketAddr, traffic: Rc<Traffic>) -> Self {
        let (wire, trap, lock_barred, open) = Default::default();
        Self { wire, postgres, traffic, trap, lock_barred, open }
    }

    /// Waits for Postgres to make one of these commits, and stalls before the server hears of it.
    pub async fn stall_after(&self, commits: Vec<Commit>) -> Option<Commit> {
        let (trap, sprung) = oneshot::channel();
        self.trap.replace(Some((commits, trap)));
        sprung.await.ok()
    }

    /// While it is barred, the server can have any connection but the one that holds its lock.
    pub fn bar_lock(&self, barred: bool) {
        self.lock_barred.send_replace(barred);
    }

    pub async fn serve(self: Rc<Self>, client: TcpStream) -> io::Result<()> {
        let (reader, last_commit, open, listens) = Default::default();
        let connection = Connection { relay: &self, reader, last_commit, open, listens };
        let barred = async {
            connection.listens.notified().await;
            drop(self.lock_barred.subscribe().wait_for(|barred| *barred).await);
        };
        tokio::select! {
            biased;
            () = barred => Ok(()),
            ended = self.wire.carry(client, self.postgres, &connection) => ended,
        }
    }
}

struct Connection<'a> {
    relay: &'a DatabaseRelay,
    reader: RefCell<StatementReader>,
    /// What the latest statement commits.
    last_commit: Cell<Option<Commit>>,
    open: Cell<Option<Rc<()>>>,
    /// It has sent `LISTEN`, as only the lock connection does.
    listens: Notify,
}

impl Tap for Connection<'_> {
    fn client_sent(&self, bytes: &[u8]) {
        let DatabaseRelay { open, traffic, .. } = self.relay;
        self.open.set((!bytes.is_empty()).then(|| open.clone()));
        traffic.peak_connections.update(|peak| peak.max(Rc::strong_count(open) - 1));
        for sql in self.reader.borrow_mut().read(bytes) {
            if sql.contains("LISTEN ") {
                self.listens.notify_one();
            }
            self.last_commit.set(Commit::of(&sql));
            traffic.note_statement(sql, self.last_commit.get());
        }
    }

    /// Postgres sends a short reply in one piece, after it has committed.
    fn backend_sent(&self, bytes: &[u8]) {
        let answered = bytes.starts_with(BIND_COMPLETE) && bytes.ends_with(IDLE);
        if let Some(commit) = self.last_commit.get().filter(|_| answered)
            && let Some((_, trap)) =
                self.relay.trap.borrow_mut().take_if(|(wanted, _)| wanted.contains(&commit))
            && trap.send(commit).is_ok()
        {
            self.relay.wire.stall();
        }
    }
}
