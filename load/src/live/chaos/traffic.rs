//! What the relays of all servers have carried.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::relay::Tap;
use super::statements::Commit;

#[derive(Default)]
pub struct Traffic {
    /// The most database connections that any one server has had open.
    pub peak_connections: Cell<usize>,
    pub statements: Cell<usize>,
    /// The kinds that were recognised. A fault cannot be aimed at any other.
    pub commits: RefCell<HashSet<Commit>>,
    latest: watch::Sender<String>,
}

impl Traffic {
    pub fn note_statement(&self, sql: String, commit: Option<Commit>) {
        self.statements.update(|count| count + 1);
        self.commits.borrow_mut().extend(commit);
        self.latest.send_replace(sql);
    }

    /// Ends once nothing has passed for so long, counting from now.
    pub async fn silence(&self, length: Duration) {
        let mut latest = self.latest.subscribe();
        while timeout(length, latest.changed()).await.is_ok() {}
    }

    pub fn latest(&self) -> String {
        self.latest.borrow().clone()
    }
}

/// On the sockets of Runners and peers.
impl Tap for Traffic {
    fn client_sent(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.latest.send_replace("a message between a server and a peer or a Runner".into());
        }
    }

    fn backend_sent(&self, bytes: &[u8]) {
        self.client_sent(bytes);
    }
}
