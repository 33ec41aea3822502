//! The variables that a server starts from.

use url::Url;

use crate::{ConfigError, MasterKey, Secret, TlsIdentity, Variables, parse_keys, urls};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7420";
pub const DEFAULT_SCHEMA: &str = "holdover";

/// What a server takes from its environment.
#[derive(Debug, Clone)]
pub struct ServerSettings {
    pub database_url: Secret,
    /// The Postgres schema that holds everything.
    pub schema: String,
    /// At least one. The database says which of them wraps new data keys.
    pub keys: Vec<MasterKey>,
    pub operator_token: Secret,
    /// `host:port`.
    pub listen: String,
    /// With this, the listener terminates TLS.
    pub tls: Option<TlsIdentity>,
    /// Where Runners reach any server. By default, this server's own address.
    pub public_url: Option<Url>,
    /// Where peers reach this server. By default, worked out from the listener.
    pub advertise_url: Option<Url>,
}

impl ServerSettings {
    pub fn from_variables(variables: Variables) -> Result<Self, ConfigError> {
        let get = |name: &str| trimmed_variable(variables, name);
        let wrong = |name, problem: &str| ConfigError::Variable { name, problem: problem.into() };
        let url = |name| {
            let parse = |text: String| {
                let is_web = |url: &Url| matches!(url.scheme(), "http" | "https" | "ws" | "wss");
                let url = Url::parse(&text).ok().filter(is_web).filter(urls::is_base);
                url.ok_or_else(|| wrong(name, urls::BASE_RULE))
            };
            get(name).map(parse).transpose()
        };

        let keys = get("HOLDOVER_KEY").ok_or_else(|| {
            let problem = "is not set. Give the key that this database is used with, \
                           or for a new database make one with `holdover keygen`";
            wrong("HOLDOVER_KEY", problem)
        })?;
        let keys = parse_keys(&keys).ok_or_else(|| {
            wrong("HOLDOVER_KEY", "must be 32 bytes in base64, as `holdover keygen` prints them")
        })?;
        let database_url = get("HOLDOVER_DATABASE_URL")
            .or_else(|| get("DATABASE_URL"))
            .ok_or_else(|| wrong("HOLDOVER_DATABASE_URL", "is not set, nor is DATABASE_URL"))?;
        let operator_token = get("HOLDOVER_TOKEN").ok_or_else(|| {
            wrong("HOLDOVER_TOKEN", "is not set. `holdover keygen` prints a value that will do")
        })?;
        let listen = listen_address(variables)?.unwrap_or_else(|| DEFAULT_LISTEN.into());
        Ok(Self {
            database_url: database_url.into(),
            schema: get("HOLDOVER_SCHEMA").unwrap_or_else(|| DEFAULT_SCHEMA.into()),
            keys,
            operator_token: operator_token.into(),
            listen,
            tls: TlsIdentity::from_variables(variables)?,
            public_url: url("HOLDOVER_PUBLIC_URL")?,
            advertise_url: url("HOLDOVER_ADVERTISE_URL")?,
        })
    }
}

/// A variable's value, unless it is blank. Dashboards and `.env` files leave empty values and stray
/// line ends behind.
pub fn trimmed_variable(variables: Variables, name: &str) -> Option<String> {
    variables(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `host:port`, if `HOLDOVER_LISTEN` or `PORT` gives one.
pub fn listen_address(variables: Variables) -> Result<Option<String>, ConfigError> {
    let on_all_interfaces = |port: String| match port.parse::<u16>() {
        Ok(port) => Ok(format!("[::]:{port}")),
        Err(_) => Err(ConfigError::Variable {
            name: "PORT",
            problem: "must be a number up to 65535".into(),
        }),
    };
    match trimmed_variable(variables, "HOLDOVER_LISTEN") {
        None => trimmed_variable(variables, "PORT").map(on_all_interfaces).transpose(),
        given => Ok(given),
    }
}
