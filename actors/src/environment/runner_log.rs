//! Fetching the log of a run's Runner. It is found by the run's summary, which outlasts its
//! checkpoint.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use holdover_config::Name;
use holdover_config::environment::{Environment, LOCAL};
use holdover_storage::{RunRecord, RunnerFacts};

use super::{Fault, Place};
use crate::Controller;
use crate::controller::Node;

impl Node {
    /// The configured environment that a run had or, if it launched nothing, that its agent has.
    pub(crate) fn environment_of(&self, run: &RunRecord) -> Option<&Environment> {
        let environments = &self.config.environments;
        match run.summary.runner.as_ref().filter(|facts| !facts.environment.is_empty()) {
            Some(facts) => environments.get(&facts.environment),
            None => {
                let agent =
                    run.agent.parse::<Name>().ok().and_then(|name| self.config.agents.get(&name));
                agent.map(|agent| &agent.environment).or(environments.get(LOCAL))
            }
        }
    }
}

impl Controller {
    /// The end of the log of a run's last Runner, with its agent's stderr. `None` if none is kept.
    pub async fn runner_log(&self, run: &RunRecord) -> Result<Option<String>, Fault> {
        let (node, found) = (self.node(), self.runner_log_here(run).await?);
        let is_local = node.environment_of(run).is_some_and(|it| !it.is_remote());
        let wanted = found.is_none() && is_local && run.summary.runner.is_some();
        let Some(me) = self.server().filter(|_| wanted) else { return Ok(found) };
        // A local Runner's log is on the disk of whichever server launched it.
        let (path, peers) = (format!("runs/{}/log", run.id), node.store.peers(me).await);
        let peers = peers.map_err(Fault::new)?;
        let asked = peers.iter().map(|peer| node.read_from_peer(peer.id, &peer.address, &path));
        let mut answers: FuturesUnordered<_> = asked.collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return Ok(answer);
            }
        }
        Ok(None)
    }

    /// The same, without asking other servers.
    pub async fn runner_log_here(&self, run: &RunRecord) -> Result<Option<String>, Fault> {
        let node = self.node();
        let Some(RunnerFacts { environment: name, launch, .. }) = &run.summary.runner else {
            return Ok(None);
        };
        let unknown = || Fault::new(format!("this server has no environment named {name}"));
        let environment = node.environment_of(run).ok_or_else(unknown)?;
        match Place::of_session(&node.surroundings.host, environment, run.session).labelled(launch)
        {
            Some(place) => node.drivers.of(environment).log(&place).await,
            None => Ok(None),
        }
    }
}
