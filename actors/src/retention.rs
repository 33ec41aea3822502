//! Pruning what no run can need any more, in the database and on the Runners' disk.

use std::collections::BTreeSet;
use std::time::Duration;

use holdover_config::environment::LOCAL;
use holdover_storage::{Leftovers, RunId, StorageError, Sweep};
use serde::Serialize;

use crate::Controller;
use crate::environment::{Place, Swept};
use crate::run::source::WINDOW;

/// How many runs one page looks at.
pub const PAGE: i64 = 200;
const START_UP_PAGES: usize = 5;

#[derive(Debug, Clone, Copy, Default)]
pub struct PruneOptions {
    pub dry_run: bool,
    /// Reset the tasks on which nothing has happened for the minimum age.
    pub reset_idle: bool,
    /// Delete whole runs too, once they are in no task's history.
    pub delete_runs: bool,
}

/// What one page removed, or would have.
#[derive(Debug, Clone, Default, Serialize, schemars::JsonSchema)]
pub struct Pruned {
    pub examined: usize,
    pub tasks_reset: usize,
    pub snapshots: usize,
    /// Runs whose steers, answers and resolutions went. The run log has its own copy.
    pub controls: usize,
    pub directories: usize,
    /// A Runner still lives in them, or they could not be reached or removed.
    pub directories_left: usize,
    pub runs: usize,
    pub next_cursor: Option<RunId>,
}

impl Controller {
    pub async fn prune(&self, sweep: Sweep, options: PruneOptions) -> Result<Pruned, StorageError> {
        let PruneOptions { dry_run, reset_idle, delete_runs } = options;
        let store = self.store();
        let reset = if reset_idle && !dry_run { store.reset_idle_tasks(sweep).await? } else { 0 };
        let found = store.leftovers(sweep, WINDOW, reset_idle && dry_run).await?;
        let count = |has: fn(&&Leftovers) -> bool| found.iter().filter(has).count();
        let mut pruned = Pruned {
            examined: found.len(),
            tasks_reset: reset + count(|it| it.awaits_reset),
            snapshots: count(|it| it.snapshot),
            controls: count(|it| it.controls),
            next_cursor: found
                .last()
                .filter(|_| found.len() as i64 == sweep.limit)
                .map(|it| it.run),
            ..Pruned::default()
        };

        // Directories go first, because only a session's last run leads to them.
        let (mut whole, mut silent) = (Vec::new(), BTreeSet::new());
        for leftovers in &found {
            let swept = match leftovers.ends_session {
                true => self.sweep_directory(leftovers, dry_run, &mut silent).await?,
                false => Swept::Absent,
            };
            pruned.directories += usize::from(swept == Swept::Removed);
            pruned.directories_left += usize::from(swept == Swept::Left);
            if delete_runs && leftovers.forgotten && swept != Swept::Left {
                whole.push(leftovers.run);
            }
        }
        pruned.runs = whole.len();
        if !dry_run {
            store.delete_leftovers(&found, &whole).await?;
        }
        Ok(pruned)
    }

    /// An environment that does not answer joins `silent`, and is not asked again for this page.
    async fn sweep_directory(
        &self,
        leftovers: &Leftovers,
        dry_run: bool,
        silent: &mut BTreeSet<String>,
    ) -> Result<Swept, StorageError> {
        let (node, environments) = (self.node(), &self.config().environments);
        let run = match environments.len() {
            1 => None,
            _ => self.store().run(leftovers.run, None).await?,
        };
        let environment = run.and_then(|run| node.environment_of(&run));
        let environment = environment.unwrap_or(&environments[LOCAL]);
        if silent.contains(&environment.name) {
            return Ok(Swept::Left);
        }
        let place = Place::of_session(&node.surroundings.host, environment, leftovers.session);
        let swept = node.drivers.of(environment).sweep(&place, dry_run).await.unwrap_or_else(|fault| {
            tracing::warn!(environment = environment.name, %fault, "sessions' directories are left");
            silent.insert(environment.name.clone());
            Swept::Left
        });
        // A local directory may be on another server's disk, and costs little to look for.
        if environment.is_remote() && !dry_run && matches!(swept, Swept::Removed | Swept::Absent) {
            self.store().mark_swept(leftovers.session).await?;
        }
        Ok(swept)
    }

    /// A few pages, from where the last start-up left off. It is not tried again if it fails.
    pub(crate) async fn prune_at_start(self, sweep: Sweep) {
        // Runners that are redialling come first.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let pass = async {
            let mut after = sweep.after;
            for _ in 0..START_UP_PAGES {
                after = self
                    .prune(Sweep { after, ..sweep }, PruneOptions::default())
                    .await?
                    .next_cursor;
                if after.is_none() {
                    break;
                }
            }
            if after != sweep.after {
                self.store().set_sweep_position(after).await?;
            }
            Ok::<_, StorageError>(after.is_none())
        };
        match pass.await {
            Ok(reached_end) => tracing::info!(reached_end, "the start-up prune is over"),
            Err(error) => tracing::warn!(%error, "the start-up prune failed"),
        }
    }
}
