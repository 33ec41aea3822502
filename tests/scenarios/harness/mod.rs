//! Real servers, Runners and Postgres, and witnesses that take nothing on the product's word.
//!
//! A scenario gets a [`World`], starts [`Server`]s in it and asks them for runs of its one agent,
//! whose prompts are scripts. Dropping the world ends all that it started.

pub mod api;
pub mod bank;
pub mod daemons;
pub mod database;
pub mod garbler;
pub mod model;
pub mod peers;
pub mod process;
pub mod relay;
pub mod server;
pub mod tls;
pub mod tools;
pub mod trial;
pub mod viewer;
pub mod web;
pub mod wiretap;
pub mod workspace;
pub mod world;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use api::{Api, Run};
pub use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
pub use serde_json::{Value, json};
pub use server::Server;
use tokio::runtime::Runtime;
pub use trial::Trial;
pub use world::{AGENT, Runner, World};

/// The limit of every wait. It is there to end a failed test, and is no timing target.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Runs the relays and stand-ins, so that they go on while a test blocks its own thread.
static BACKSTAGE: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Makes the tests `NAME::built_in` and `NAME::paperclip` of each `async fn NAME(World)`.
#[macro_export]
macro_rules! on_both_runners {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::harness::World;

            #[tokio::test]
            async fn built_in() {
                super::$scenario(World::new().await).await;
            }

            #[tokio::test]
            #[ignore = "needs the peers that tests/run installs"]
            async fn paperclip() {
                let Some(world) = World::with_paperclip().await else { return };
                super::$scenario(world).await;
            }
        }
    )+};
}

/// Asks until `probe` has a value. `what` completes "gave up waiting for".
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// The text of `say N`.
pub fn words(count: usize) -> String {
    (0..count).map(|index| format!("w{index} ")).collect()
}
