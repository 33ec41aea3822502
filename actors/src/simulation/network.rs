//! Connections, which keep their order and can be slow, partitioned, cut or left half open.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::World;
use super::executor::{Signal, chance, now, remember, sleep_until};
use super::incident::Incident;

/// A server's way to the database, or to the Runners. What is sent during a partition comes after it.
#[derive(Default)]
pub struct Route(Cell<Duration>);

impl Route {
    pub fn partition(&self, time: Duration) {
        self.0.update(|until| until.max(now() + time));
    }

    pub async fn open(&self) {
        sleep_until(|| self.0.get()).await;
    }
}

/// One direction of a connection.
pub struct Pipe<T> {
    route: Rc<Route>,
    queue: RefCell<VecDeque<(Duration, T)>>,
    closed: Cell<bool>,
    /// Nothing arrives any more, not even the close.
    silent: Cell<bool>,
    signal: Signal,
}

impl<T> Pipe<T> {
    pub fn new(route: &Rc<Route>) -> Self {
        let (queue, closed, silent, signal) = Default::default();
        Self { route: route.clone(), queue, closed, silent, signal }
    }

    pub fn send(&self, item: T, latency: Duration) {
        if !(self.closed.get() || self.silent.get()) {
            self.queue.borrow_mut().push_back((now() + latency, item));
            self.signal.raise();
        }
    }

    pub fn silence(&self) {
        self.silent.set(true);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    /// What was sent before still arrives.
    pub fn close(&self) {
        self.closed.set(true);
        self.signal.raise();
    }

    /// What is on its way is lost.
    pub fn cut(&self) {
        self.queue.take();
        self.silent.set(false);
        self.close();
    }

    pub fn arrived(&self) -> Option<T> {
        let is_due = |(due, _): &mut (Duration, T)| self.route.0.get().max(*due) <= now();
        self.queue.borrow_mut().pop_front_if(is_due).map(|(_, item)| item)
    }

    pub async fn receive(&self) -> Option<T> {
        let has_ended = || self.closed.get() && !self.silent.get();
        self.signal.until(|| !self.queue.borrow().is_empty() || has_ended()).await;
        let due = || self.queue.borrow().front().map(|(due, _)| *due).unwrap_or_default();
        sleep_until(|| due().max(self.route.0.get())).await;
        self.arrived()
    }
}

#[derive(Hash)]
pub enum Message {
    Text(String),
    Ping,
    Pong,
}

/// One end of a WebSocket.
pub struct Socket {
    world: Rc<World>,
    pub incoming: Rc<Pipe<Message>>,
    outgoing: Rc<Pipe<Message>>,
}

impl Socket {
    pub fn pair(world: &Rc<World>, route: &Rc<Route>) -> (Self, Self) {
        let (up, down) = (Rc::new(Pipe::new(route)), Rc::new(Pipe::new(route)));
        let end = |incoming, outgoing| Self { world: world.clone(), incoming, outgoing };
        (end(down.clone(), up.clone()), end(up, down))
    }

    pub fn send(&self, message: Message) {
        remember(&message);
        self.outgoing.send(message, self.world.latency());
        if self.world.mishap(Incident::SocketBroken) {
            let break_it = if chance(0.8) { Pipe::cut } else { Pipe::silence };
            [&self.incoming, &self.outgoing].into_iter().for_each(|pipe| break_it(pipe));
        }
    }

    pub async fn text(&self) -> Option<String> {
        let Message::Text(text) = self.incoming.receive().await? else { return None };
        Some(text)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.close();
    }
}
