//! Where an agent's Runners are started.

mod daytona;
mod external;
mod host;
mod ssh;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::daytona::Daytona;
pub use self::external::External;
pub use self::host::{HOST_TOKEN, HostService};
pub use self::ssh::Ssh;
use crate::error::{Invalid, explain, near_miss};
use crate::value::Context;
use crate::{Network, RunnerChoice, Timing, Variables};

/// The environment that always exists, and that an agent has unless it names another.
pub const LOCAL: &str = "local";
const KINDS: [&str; 5] = [LOCAL, "host", "ssh", "daytona", "external"];
const SYSTEM_STATE_DIR: &str = "/var/lib/holdover-runners";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub name: String,
    /// The Runners' disk, as their machine names it.
    pub state_dir: PathBuf,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Local(Local),
    Host(HostService),
    Ssh(Ssh),
    Daytona(Daytona),
    External(External),
}

/// The machine of whichever server launches the Runner.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {
    /// Whether a deploy ends the server's other processes too. By default, if it is in a container.
    pub container: Option<bool>,
}

impl Environment {
    /// Whether its Runners are on no server's machine, so that every server reaches them alike.
    pub fn is_remote(&self) -> bool {
        !matches!(self.kind, Kind::Local(_))
    }

    /// The port on which its Runners wait to be dialled. Otherwise they dial.
    pub fn listen_port(&self) -> Option<u16> {
        if let Kind::Daytona(daytona) = &self.kind { Some(daytona.port) } else { None }
    }

    /// Names the disk that a conversation lives on. An address or a credential can change under it.
    pub fn disk(&self) -> String {
        let dir = self.state_dir.display();
        if self.is_remote() { format!("{}:{dir}", self.name) } else { dir.to_string() }
    }

    /// Refuses an agent's Runner that cannot be started here.
    pub(crate) fn accepts(&self, runner: &RunnerChoice) -> Result<(), Invalid> {
        let is_paperclips = matches!(runner, RunnerChoice::Paperclip { .. });
        let fits = !is_paperclips || self.listen_port().is_none_or(|port| port == daytona::PORT);
        let rule = format!("Paperclip's Runner listens only on port {}", daytona::PORT);
        Invalid::unless(fits, "environment", rule)
    }
}

/// The file's `[environments]`.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct EnvironmentTables(BTreeMap<String, toml::Table>);

/// The keys that every kind has.
#[derive(Deserialize)]
struct Common {
    kind: Option<String>,
    state_dir: Option<PathBuf>,
}

impl EnvironmentTables {
    /// Always gives [`LOCAL`].
    pub fn resolve(
        mut self,
        timing: Timing,
        network: &Network,
        context: Context,
    ) -> Result<BTreeMap<String, Environment>, Invalid> {
        self.0.entry(LOCAL.into()).or_default();
        let named = |(name, table): (String, toml::Table)| {
            let environment = resolve(&name, table, timing, network, context);
            Ok((name.clone(), environment.map_err(|e| e.under("environments", &name))?))
        };
        self.0.into_iter().map(named).collect()
    }
}

fn resolve(
    name: &str,
    mut table: toml::Table,
    timing: Timing,
    network: &Network,
    context: Context,
) -> Result<Environment, Invalid> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    Invalid::unless(plain && !name.is_empty(), "", "a name has only letters, digits, _, - and .")?;
    let Common { kind, state_dir } = read(table.clone())?;
    table.retain(|key, _| !["kind", "state_dir"].contains(&key));

    let given = kind.as_deref().unwrap_or(name);
    Invalid::unless(name != LOCAL || given == LOCAL, "kind", "must be local under this name")?;
    let (kind, default_dir) = match given {
        LOCAL => (Kind::Local(read(table)?), None),
        "host" => {
            let host = read::<host::Table>(table)?.resolve(network, context)?;
            (Kind::Host(host), Some(SYSTEM_STATE_DIR))
        }
        "ssh" => (Kind::Ssh(read::<Ssh>(table)?.resolve(context)?), None),
        "daytona" => {
            let daytona = read::<daytona::Table>(table)?.resolve(timing, network, context)?;
            (Kind::Daytona(daytona), Some(daytona::STATE_DIR))
        }
        "external" => {
            let external = read::<external::Table>(table)?.resolve(context)?;
            (Kind::External(external), Some(SYSTEM_STATE_DIR))
        }
        _ => {
            let hint = near_miss(given, KINDS.into_iter()).unwrap_or_default();
            let problem = format!("must be one of {}{hint}", KINDS.join(", "));
            return Err(Invalid::new("kind", problem));
        }
    };
    let state_dir = match (&kind, state_dir) {
        (Kind::Local(_), Some(dir)) => context.path("state_dir", dir)?,
        (Kind::Local(_), None) => default_state_dir(context.variables),
        (_, given) => {
            let dir = given.or(default_dir.map(PathBuf::from)).filter(|dir| dir.is_absolute());
            let rule = "must be given, as an absolute path on the Runners' machine";
            dir.ok_or_else(|| Invalid::new("state_dir", rule))?
        }
    };
    Ok(Environment { name: name.into(), state_dir, kind })
}

/// A tagged enum would do this too, but its errors name no key.
fn read<T: DeserializeOwned>(table: toml::Table) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let key = error.path().to_string();
        Invalid::new(key.trim_start_matches('.'), explain(error.inner().message()))
    })
}

fn default_state_dir(variables: Variables) -> PathBuf {
    let absolute = |name| variables(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let home = || absolute("HOME").map(|home| home.join(".local/state"));
    let base = absolute("XDG_STATE_HOME").or_else(home);
    base.map_or(SYSTEM_STATE_DIR.into(), |base| base.join("holdover-runners"))
}

#[cfg(test)]
mod tests {
    use crate::Config;

    fn parse(text: &str) -> Result<Config, String> {
        let variables = |name: &str| (name == "HOLDOVER_HOST_TOKEN").then(|| "t".into());
        Config::parse(text, "/etc/holdover.toml".as_ref(), &variables).map_err(|e| e.to_string())
    }

    #[test]
    fn plain_http_reaches_a_host_only_on_loopback_or_a_private_network() {
        let host = |url| format!("environments.host.url = '{url}'");
        assert!(parse(&host("http://127.0.0.1:7421")).is_ok());
        assert!(parse(&host("https://runners.example")).is_ok());
        let plain = host("http://runners.example");
        assert!(parse(&plain).unwrap_err().contains("environments.host.url: http://runners"));
        assert!(parse(&format!("private_network = true\n{plain}")).is_ok());
    }

    #[test]
    fn errors_name_the_line_and_the_key() {
        for (text, expected) in [
            ("[environments.a]\nkind = 'shh'", "line 2: environments.a.kind: must be one of"),
            ("[environments.a]", "line 1: environments.a.kind: must be one of"),
            ("[environments.local]\nkind = 'ssh'", "kind: must be local"),
            ("[environments.host]", "line 1: environments.host: missing field `url`"),
            (
                "[environments.ssh]\ndestinaton = 'a'",
                "line 2: environments.ssh.destinaton: unknown field `destinaton`; did you mean",
            ),
            ("[environments.ssh]\ndestination = 'a'", "environments.ssh.state_dir: must be given"),
            ("[environments.ssh]\ndestination = '-V'", "line 2: environments.ssh.destination: "),
            (
                "[environments.external]\nlaunch = ['a']\nprobe = []\nstop = ['a']",
                "line 3: environments.external.probe: must begin with a program",
            ),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
