//! A [`Driver`] for each kind of environment, and finding the one for a run.
//!
//! `local` and `external` are drivers of their own. `host`, `ssh` and `daytona` share the one in
//! `remote`, and differ in how a request travels: `host` posts it, and the other two each give a
//! shell to the transport in `shell`. `daytona` also keeps its sandbox running.

mod daytona;
mod external;
mod host;
mod local;
mod redact;
mod remote;
mod shell;
mod ssh;
mod subprocess;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Arc;

use holdover_config::Network;
use holdover_config::environment::{Environment, Kind};
use parking_lot::Mutex;
use reqwest::Client;

use self::daytona::DaytonaDriver;
use self::external::ExternalDriver;
use self::host::HostTransport;
use self::local::LocalDriver;
use self::remote::RemoteDriver;
use self::shell::{Program, ShellTransport};
use self::ssh::SshShell;
use super::{Driver, Site};

/// A server's drivers, each made when it is first needed.
pub(crate) struct Drivers {
    local: Arc<LocalDriver>,
    configured: BTreeMap<String, Environment>,
    network: Network,
    client: Client,
    /// One for each configured environment, and for each that only older runs still have.
    made: Mutex<Vec<(Environment, Arc<dyn Driver>)>>,
}

impl Drivers {
    pub fn new(
        local: Site,
        configured: BTreeMap<String, Environment>,
        network: Network,
        client: Client,
    ) -> Self {
        Self {
            local: Arc::new(LocalDriver(local)),
            configured,
            network,
            client,
            made: Mutex::default(),
        }
    }

    /// A run keeps the environment that it was admitted with, but goes by today's address and
    /// credentials for it if the configuration still has its name.
    pub fn of(&self, admitted: &Environment) -> Arc<dyn Driver> {
        if !admitted.is_remote() {
            return self.local.clone();
        }
        let alike =
            |today: &&Environment| discriminant(&today.kind) == discriminant(&admitted.kind);
        let environment = self.configured.get(&admitted.name).filter(alike).unwrap_or(admitted);
        let mut made = self.made.lock();
        if let Some((_, driver)) = made.iter().find(|(known, _)| known == environment) {
            return driver.clone();
        }
        let driver = self.make(environment);
        made.push((environment.clone(), driver.clone()));
        driver
    }

    fn make(&self, environment: &Environment) -> Arc<dyn Driver> {
        let (state_dir, client) = (&environment.state_dir, self.client.clone());
        match environment.kind.clone() {
            Kind::Local(_) => self.local.clone(),
            Kind::Host(settings) => Arc::new(RemoteDriver(HostTransport { settings, client })),
            Kind::Ssh(settings) => {
                let program = self.program(settings.program.clone());
                Arc::new(RemoteDriver(ShellTransport::new(
                    SshShell::new(settings),
                    program,
                    state_dir,
                )))
            }
            Kind::Daytona(settings) => {
                let (program, network) =
                    (self.program(settings.program.clone()), self.network.clone());
                Arc::new(DaytonaDriver::new(settings, program, state_dir.clone(), network, client))
            }
            Kind::External(settings) => Arc::new(ExternalDriver::new(settings, state_dir.clone())),
        }
    }

    /// The `holdover` to copy to other machines: by default the one that runs local Runners.
    fn program(&self, given: Option<PathBuf>) -> Arc<Program> {
        Program::new(given.or_else(|| match &*self.local.0.built_in {
            [program, verb] if verb == "runner" => Some(program.into()),
            _ => None,
        }))
    }
}
