//! One thread, a virtual clock and one seeded source of chance, which also picks the next task.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::oneshot;
use tokio::time::Instant;

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::new(Executor::new(0));
    /// Only within [`digest_of`].
    static HISTORY: RefCell<Option<DefaultHasher>> = const { RefCell::new(None) };
}

struct Executor {
    now: Duration,
    rng: Xoshiro256PlusPlus,
    /// By [`TaskId`]. `None` once a task has ended, and while it is polled.
    tasks: Vec<Option<Task>>,
    ready: Vec<TaskId>,
    timers: BTreeMap<Timer, Waker>,
    timers_made: u64,
    /// A scope has ended, and its tasks are still to be dropped.
    has_ended_tasks: bool,
}

struct Task {
    scope: Rc<Scope>,
    waker: Waker,
    work: Pin<Box<dyn Future<Output = ()>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TaskId(usize);

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        with(|it| {
            if !it.ready.contains(&self) {
                it.ready.push(*self);
            }
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    due: Duration,
    number: u64,
}

impl Executor {
    fn new(seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            rng: SeedableRng::seed_from_u64(seed),
            tasks: Vec::new(),
            ready: Vec::new(),
            timers: BTreeMap::new(),
            timers_made: 0,
            has_ended_tasks: false,
        }
    }

    fn set_timer(&mut self, due: Duration, waker: &Waker) -> Timer {
        self.timers_made += 1;
        let timer = Timer { due, number: self.timers_made };
        self.timers.insert(timer, waker.clone());
        timer
    }

    fn take_ended_tasks(&mut self) -> Vec<Task> {
        if !std::mem::take(&mut self.has_ended_tasks) {
            return Vec::new();
        }
        let slots = self.tasks.iter_mut();
        slots.filter_map(|slot| slot.take_if(|task| task.scope.has_ended())).collect()
    }
}

/// Nothing may be woken or dropped inside `work`, since that comes back here.
fn with<T>(work: impl FnOnce(&mut Executor) -> T) -> T {
    EXECUTOR.with_borrow_mut(work)
}

/// Tasks that freeze and end together: a process, a boot or an actor.
#[derive(Default)]
pub struct Scope {
    parent: Option<Rc<Scope>>,
    ended: Cell<bool>,
    frozen_until: Cell<Duration>,
}

impl Scope {
    pub fn child(self: &Rc<Self>) -> Rc<Self> {
        Rc::new(Self { parent: Some(self.clone()), ..Self::default() })
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.lineage().any(|scope| std::ptr::eq(scope, other))
    }

    pub fn has_ended(&self) -> bool {
        self.lineage().any(|scope| scope.ended.get())
    }

    pub fn end(&self) {
        self.ended.set(true);
        with(|it| it.has_ended_tasks = true);
    }

    pub fn freeze(&self, time: Duration) {
        self.frozen_until.update(|until| until.max(now() + time));
    }

    pub fn is_frozen(&self) -> bool {
        now() < self.thaws_at()
    }

    fn thaws_at(&self) -> Duration {
        self.lineage().map(|scope| scope.frozen_until.get()).max().unwrap_or_default()
    }

    pub fn spawn(self: &Rc<Self>, work: impl Future<Output = ()> + 'static) {
        if self.has_ended() {
            return;
        }
        with(|it| {
            let id = TaskId(it.tasks.len());
            let waker = Arc::new(id).into();
            it.tasks.push(Some(Task { scope: self.clone(), waker, work: Box::pin(work) }));
            it.ready.push(id);
        });
    }

    /// `work` goes on if the caller gives up. `None` if the scope ends first.
    pub async fn run<T: 'static>(
        self: &Rc<Self>,
        work: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move { _ = sender.send(work.await) });
        receiver.await.ok()
    }
}

/// Drops whatever is left of the last schedule, and begins another.
pub fn reset(seed: u64) {
    while let Some(task) = with(|it| it.tasks.pop()) {
        drop(task);
    }
    with(|it| *it = Executor::new(seed));
}

/// Polls one task, moving the clock if none is ready, and gives its scope.
pub fn step() -> Rc<Scope> {
    loop {
        drop(with(Executor::take_ended_tasks));
        if with(|it| it.ready.is_empty()) {
            let (timer, waker) = with(|it| it.timers.pop_first()).expect("a deadlock");
            with(|it| it.now = timer.due);
            waker.wake();
        }
        let id = with(|it| it.ready.swap_remove(it.rng.random_range(0..it.ready.len())));
        let Some(mut task) = with(|it| it.tasks[id.0].take()) else { continue };
        let scope = task.scope.clone();
        remember((id, now()));
        if scope.is_frozen() {
            with(|it| it.set_timer(scope.thaws_at(), &task.waker));
        } else if task.work.as_mut().poll(&mut Context::from_waker(&task.waker)).is_ready() {
            return scope;
        }
        with(|it| it.tasks[id.0] = Some(task));
        return scope;
    }
}

/// Adds to the digest by which two plays of a seed are compared.
pub fn remember(fact: impl Hash) {
    HISTORY.with_borrow_mut(|history| history.iter_mut().for_each(|history| fact.hash(history)));
}

/// A digest of every step and every frame of `play`.
pub fn digest_of(play: impl FnOnce()) -> u64 {
    HISTORY.set(Some(DefaultHasher::new()));
    play();
    HISTORY.take().unwrap().finish()
}

pub fn now() -> Duration {
    with(|it| it.now)
}

/// The same moment, for code that takes the monotonic clock's.
pub fn instant() -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN + now()
}

/// The time of day on a clock that is `skew` milliseconds fast.
pub fn wall(skew: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + now().as_millis() as i64 + skew).unwrap()
}

pub fn chance(probability: f64) -> bool {
    with(|it| it.rng.random_bool(probability))
}

pub fn between(range: Range<i64>) -> i64 {
    with(|it| it.rng.random_range(range))
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[between(0..choices.len() as i64) as usize].clone()
}

/// Up to `limit`, and as often a small part of it as a large one.
pub fn up_to(limit: Duration) -> Duration {
    Duration::from_millis(between(0..limit.as_millis() as i64 + 1) as u64 >> pick(&[0, 0, 3, 7]))
}

pub fn seed() -> [u8; 32] {
    with(|it| it.rng.random())
}

/// [`Duration::MAX`] is for ever.
pub async fn sleep(time: Duration) {
    struct Alarm(Option<Timer>);

    impl Drop for Alarm {
        fn drop(&mut self) {
            self.0.inspect(|timer| _ = with(|it| it.timers.remove(timer)));
        }
    }

    let (due, mut alarm) = (now().saturating_add(time), Alarm(None));
    poll_fn(|context| {
        if due <= now() {
            return Poll::Ready(());
        } else if due < Duration::MAX && alarm.0.is_none() {
            alarm.0 = Some(with(|it| it.set_timer(due, context.waker())));
        }
        Poll::Pending
    })
    .await;
}

pub async fn sleep_until(moment: impl Fn() -> Duration) {
    while now() < moment() {
        sleep(moment() - now()).await;
    }
}

pub async fn timeout<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(time) => None,
    }
}

/// Wakes its waiters in a fixed order, which tokio's `watch` does not.
#[derive(Default)]
pub struct Signal {
    raised: Cell<u64>,
    waiters: RefCell<Vec<Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.update(|count| count + 1);
        self.waiters.take().into_iter().for_each(Waker::wake);
    }

    /// Ends once the signal is raised after this call.
    pub fn next(&self) -> impl Future<Output = ()> {
        let seen = self.raised.get();
        self.until(move || self.raised.get() != seen)
    }

    pub fn until(&self, holds: impl Fn() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if holds() {
                return Poll::Ready(());
            }
            let mut waiters = self.waiters.borrow_mut();
            if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                waiters.push(context.waker().clone());
            }
            Poll::Pending
        })
    }
}
