//! Stopping a tool's function at the moment when its server is to die.

use std::future::pending;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Builder;

/// When, in a tool call, the server dies. Its successor cannot tell the two apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    /// The intent is stored, and the function has not begun.
    Before,
    /// The function has returned, and its result is not stored.
    After,
}

#[derive(Default)]
pub(super) struct Trap(Mutex<Option<(Crash, oneshot::Sender<()>)>>);

/// Dropping it disarms the trap.
pub(super) struct Armed(Arc<Trap>);

impl Drop for Armed {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

impl Trap {
    /// The next call springs it.
    pub fn arm(self: &Arc<Self>, when: Crash) -> (Armed, oneshot::Receiver<()>) {
        let (spring, sprung) = oneshot::channel();
        *self.0.lock() = Some((when, spring));
        (Armed(self.clone()), sprung)
    }

    /// Wraps the function of each of the builder's tools.
    pub fn lay(self: &Arc<Self>, mut builder: Builder) -> Builder {
        for function in builder.tools.iter_mut().map(|tool| &mut tool.function) {
            let (trap, real) = (self.clone(), function.call.clone());
            function.call = Arc::new(move |call| {
                let (armed, real) = (trap.0.lock().take(), real.clone());
                let trapped = async move {
                    let Some((when, spring)) = armed else { return real(call).await };
                    if when == Crash::After {
                        drop(real(call).await);
                    }
                    let _ = spring.send(());
                    pending().await
                };
                trapped.boxed()
            });
        }
        builder
    }
}
