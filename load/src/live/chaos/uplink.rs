//! One server's way to Postgres. It reads enough of the protocol to know a commit when it sees one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use strum::VariantArray;
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot, watch};

use super::relay::{Tap, Wire};

const BIND_COMPLETE: &[u8] = b"2\0\0\0\x04";
/// Ready for a query, with no transaction open.
const IDLE: &[u8] = b"Z\0\0\0\x05I";

/// What a statement commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Commit {
    Checkpoint,
    Renewal,
    Admission,
    Claim,
    Intent,
    Receipt,
    Stop,
    Control,
    Close,
    Death,
}

impl Commit {
    fn of(sql: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|commit| sql.contains(commit.words()))
    }

    /// What only its statements say.
    fn words(self) -> &'static str {
        match self {
            Self::Checkpoint => "SET seq =",
            Self::Renewal => "SET busy = true",
            Self::Admission => "INTO runs",
            Self::Claim => "generation + 1",
            Self::Intent => "INTO attempts",
            Self::Receipt => "UPDATE attempts",
            Self::Stop => "INTO stops",
            Self::Control => "INTO controls",
            Self::Close => "DELETE FROM heads",
            Self::Death => "DELETE FROM servers",
        }
    }
}

pub struct Uplink {
    pub wire: Wire,
    postgres: SocketAddr,
    trap: RefCell<Option<(Vec<Commit>, oneshot::Sender<Commit>)>>,
    lock_barred: watch::Sender<bool>,
    /// Each connection that the server has open holds a clone.
    open: Rc<()>,
    /// The most that this or any other server has had open.
    peak: Rc<Cell<usize>>,
}

impl Uplink {
    pub fn new(postgres: SocketAddr, peak: Rc<Cell<usize>>) -> Self {
        let (wire, trap, lock_barred, open) = Default::default();
        Self { wire, postgres, trap, lock_barred, open, peak }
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
        let session = Session {
            uplink: &self,
            requests: RefCell::default(),
            open: Cell::new(None),
            listens: Notify::new(),
        };
        let barred = async {
            session.listens.notified().await;
            drop(self.lock_barred.subscribe().wait_for(|barred| *barred).await);
        };
        tokio::select! {
            biased;
            () = barred => Ok(()),
            ended = self.wire.carry(client, self.postgres, &session) => ended,
        }
    }
}

struct Session<'a> {
    uplink: &'a Uplink,
    requests: RefCell<Requests>,
    open: Cell<Option<Rc<()>>>,
    listens: Notify,
}

impl Tap for Session<'_> {
    fn client_sent(&self, bytes: &[u8]) {
        let Uplink { open, peak, .. } = self.uplink;
        self.open.set((!bytes.is_empty()).then(|| open.clone()));
        peak.set(peak.get().max(Rc::strong_count(open) - 1));
        let mut requests = self.requests.borrow_mut();
        requests.read(bytes);
        if requests.listens {
            self.listens.notify_one();
        }
    }

    /// Postgres sends a short reply in one piece, after it has committed.
    fn backend_sent(&self, bytes: &[u8]) {
        let answered = bytes.starts_with(BIND_COMPLETE) && bytes.ends_with(IDLE);
        if let Some(commit) = self.requests.borrow().bound.filter(|_| answered)
            && let Some((_, trap)) =
                self.uplink.trap.borrow_mut().take_if(|(on, _)| on.contains(&commit))
            && trap.send(commit).is_ok()
        {
            self.uplink.wire.stall();
        }
    }
}

/// The client's half of a connection without TLS.
#[derive(Default)]
struct Requests {
    unread: Vec<u8>,
    started: bool,
    prepared: HashMap<Vec<u8>, Commit>,
    /// What the last statement to be executed commits.
    bound: Option<Commit>,
    /// Only the lock connection does.
    listens: bool,
}

impl Requests {
    fn read(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        while let Some(message) = self.next_message() {
            if !std::mem::replace(&mut self.started, true) {
                continue;
            }
            let mut strings = message.get(5..).unwrap_or_default().split(|byte| *byte == 0);
            let (first, second) =
                (strings.next().unwrap_or_default(), strings.next().unwrap_or_default());
            match message[0] {
                b'P' => {
                    let commit = Commit::of(&String::from_utf8_lossy(second));
                    self.prepared.extend(commit.map(|commit| (first.to_vec(), commit)));
                }
                b'B' => self.bound = self.prepared.get(second).copied(),
                b'Q' => self.listens |= String::from_utf8_lossy(first).contains("LISTEN "),
                _ => {}
            }
        }
    }

    /// A type, which the first message lacks, and a length that counts itself.
    fn next_message(&mut self) -> Option<Vec<u8>> {
        let start = usize::from(self.started);
        let length = u32::from_be_bytes(*self.unread.get(start..)?.first_chunk()?).max(4);
        let end = start + length as usize;
        (self.unread.len() >= end).then(|| self.unread.drain(..end).collect())
    }
}
