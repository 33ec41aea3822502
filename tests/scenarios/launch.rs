//! A server that is killed at any step of a launch leaves at most one Runner.

use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use crate::harness::api::Reply;
use crate::harness::database::runs_a_statement;
use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    killed_before_each_statement,
    killed_after_each_statement,
    killed_at_many_moments_after_admission,
);

async fn killed_before_each_statement(world: World) {
    killed_at_each_statement(&world, false).await;
}

async fn killed_after_each_statement(world: World) {
    killed_at_each_statement(&world, true).await;
}

/// Catches the first statement from admission on, then the second, until the turn begins first.
/// The statement never arrives, or `commits` without the server hearing of it.
async fn killed_at_each_statement(world: &World, commits: bool) {
    for step in 1.. {
        let link = world.database.link();
        let server = world.serve_through(&link.url).await;
        let mut left = step;
        link.relay.stall_at(move |bytes| {
            left -= usize::from(runs_a_statement(bytes));
            (left == 0).then_some(if commits { bytes.len() } else { 0 })
        });
        let launch = Launch::new(world);
        let admission = tokio::spawn(launch.admission(&server).send());
        let has_begun = || world.workspace.has(&launch.name);
        until("a statement to catch", async || link.relay.is_stalled() || has_begun()).await;
        let was_last = has_begun();
        world.database.no_statement_running().await;

        server.kill().await;
        admission.abort();
        drop(link);
        launch.recover().await;
        if was_last {
            return assert!(step > 3, "a launch takes more statements than {step}");
        }
    }
}

/// Reaches the steps that lie between two statements: spawning, and the handshake.
async fn killed_at_many_moments_after_admission(world: World) {
    for delay in [0, 2, 4, 7, 11, 16, 25, 40, 70, 150, 400] {
        let server = world.serve().await;
        let launch = Launch::new(&world);
        Reply::of(launch.admission(&server)).await.expect(201);
        sleep(Duration::from_millis(delay)).await;
        server.kill().await;
        launch.recover().await;
    }
}

struct Launch<'a> {
    world: &'a World,
    /// Its idempotency key, and the file that its agent touches.
    name: String,
}

impl<'a> Launch<'a> {
    fn new(world: &'a World) -> Self {
        Self { world, name: Uuid::new_v4().to_string() }
    }

    fn admission(&self, api: &Api) -> reqwest::RequestBuilder {
        let script = format!("touch {0}; say 3; gate {0}-end; tool charge", self.name);
        api.admission(&script, json!({})).header("Idempotency-Key", &self.name)
    }

    /// The client retries on a new server, which must see the run through with one Runner.
    async fn recover(&self) {
        let world = self.world;
        let finish = async {
            let server = world.serve().await;
            let run = Run(Reply::of(self.admission(&server)).await.body);
            server.follow(&run).reads(&words(3)).await;
            world.workspace.take(&self.name).await;
            assert_eq!(world.runners(), [world.cast(&server, &run).await.runner]);
            world.workspace.touch(&format!("{}-end", self.name));
            server.succeeded(&run).await;

            world.expect_one_turn(&server, &run).await;
            assert_eq!(server.said(&run).await, [words(3)]);
            assert_eq!(world.tools.effects_of(&run).len(), 1);
            assert!(!world.workspace.has(&self.name), "the agent began its script twice");
            world.runners_exited().await;
            server.end(SIGTERM).await;
        };
        world.with_one_runner(finish).await;
    }
}
