//! Telling the machine or container that a Runner is on from any other.

use std::path::Path;
use std::{fs, io};

use holdover_config::environment::{Environment, Kind};
use serde::{Deserialize, Serialize};

/// The kernel gives its first pid namespace this fixed number. A container has one of its own.
const FIRST_NAMESPACE: &str = "pid:[4026531836]";

/// A machine or a container: the scope in which a pid means something.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    /// Only for people: it can change while everything runs on.
    pub name: String,
    /// The kernel's boot and the pid namespace, or the name of a remote environment.
    pub scope: String,
    /// Whether a deploy replaces it along with its server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub container: bool,
}

impl Host {
    pub fn current() -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let namespace = fs::read_link("/proc/self/ns/pid")?;
        Ok(Self {
            name: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            scope: format!("{}/{}", boot.trim(), namespace.display()),
            container: namespace != Path::new(FIRST_NAMESPACE),
        })
    }

    /// Equal to no real host, so whatever is there is never taken for dead.
    pub(crate) fn unknown() -> Self {
        Self { name: "an unknown host".into(), scope: "unknown".into(), container: false }
    }

    /// Where an environment puts the Runners of a server on `here`.
    pub(crate) fn of(environment: &Environment, here: &Self) -> Self {
        let name = environment.name.clone();
        match &environment.kind {
            Kind::Local(local) => {
                Self { container: local.container.unwrap_or(here.container), ..here.clone() }
            }
            _ => Self { scope: format!("environment/{name}"), name, container: false },
        }
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.scope == other.scope
    }
}
