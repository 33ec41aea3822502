//! The Runners' machine. It stands in for `environment::Site`, with its markers and directories.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use holdover_storage::RunId;

use super::World;
use super::executor::{now, sleep, timeout};
use super::incident::Incident;
use super::plan::Ordeal;
use super::runner::Process;
use super::witness::Blame;
use crate::environment::{self, Launch, Place, Presence};

/// Names one launch. Within a session, a later launch has a greater name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    session_dir: PathBuf,
    run_number: i32,
    launch: u32,
}

#[derive(Default)]
pub struct Site {
    /// A marker can be made only once. `None` says that the launch must not happen.
    markers: BTreeMap<Name, Option<Rc<Process>>>,
    directories: Vec<Name>,
}

fn name(place: &Place) -> Name {
    Name {
        session_dir: place.session_dir.clone(),
        run_number: place.run_number,
        launch: place.launch,
    }
}

impl Site {
    pub fn living(&self) -> Vec<Rc<Process>> {
        self.markers.values().flatten().filter(|it| !it.scope.has_ended()).cloned().collect()
    }

    /// The session's other launches that have directories.
    fn others(&self, name: &Name) -> Vec<Name> {
        self.directories
            .iter()
            .filter(|other| other.session_dir == name.session_dir && *other != name)
            .cloned()
            .collect()
    }

    fn end(&mut self, world: &World, name: &Name) {
        if let Some(process) = self.markers.entry(name.clone()).or_default() {
            process.end(world, Blame::Product);
        }
        self.directories.retain(|other| other != name);
    }
}

impl World {
    /// Whether a remote environment fails to take a request for `run`, or to answer it.
    pub fn environment_fails(&self, run: RunId) -> bool {
        let is_down = self.plan(run).ordeal == Some(Ordeal::EnvironmentDown)
            && now() < self.storm.ends + 2 * self.surroundings.timing.start_timeout;
        let fails = is_down || self.mishap(Incident::EnvironmentFailed);
        if fails {
            self.witness.borrow_mut().environment_failed(run);
        }
        fails
    }

    pub fn launch(self: &Rc<Self>, launch: Launch, may_start: bool) -> Presence {
        let (mut site, place) = (self.site.borrow_mut(), launch.place.clone());
        let name = name(&place);
        if !site.markers.contains_key(&name) {
            site.directories.push(name.clone());
            for earlier in 1..name.launch {
                site.markers.entry(Name { launch: earlier, ..name.clone() }).or_default();
            }
            let others = site.others(&name);
            if others.iter().any(|other| name < *other) {
                site.end(self, &name);
            } else {
                others.iter().for_each(|earlier| site.end(self, earlier));
                if !may_start {
                    return Presence::Exited { diagnostics: "The lease was lost.".into() };
                }
                let session = &launch.identity.normalized_session_id;
                let rivals = site.living().iter().filter(|it| it.session == *session).count();
                self.witness.borrow_mut().launched(launch.identity.run_id.parse().unwrap(), rivals);
                site.markers.insert(name, Some(Process::start(self, launch)));
            }
        }
        drop(site);
        self.verify(&place)
    }

    pub fn verify(&self, place: &Place) -> Presence {
        match self.site.borrow().markers.get(&name(place)) {
            None => Presence::Unknown,
            Some(Some(process)) if !process.scope.has_ended() => {
                Presence::Alive(environment::Process { pid: place.launch, start: 0 })
            }
            Some(_) => Presence::Exited { diagnostics: String::new() },
        }
    }

    pub async fn terminate(&self, place: &Place, patience: Duration) -> Presence {
        let exits = async {
            while let Presence::Alive(_) = self.verify(place) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(patience, exits).await;
        let (mut site, name) = (self.site.borrow_mut(), name(place));
        let earlier = site.others(&name).into_iter().filter(|other| *other < name);
        earlier.chain([name.clone()]).for_each(|name| site.end(self, &name));
        Presence::Removed
    }
}
