//! What each of libpq's connection keywords means.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation, TargetSessionAttrs};

use super::tls::{Roots, SslMode, Tls};
use super::uri::Parameters;
use super::{Endpoint, Target, UrlError};

const CONNECT_TIMEOUT_SECONDS: u32 = 5;
const KEEPALIVE_IDLE_SECONDS: u32 = 30;
const KEEPALIVE_INTERVAL_SECONDS: u32 = 5;
const KEEPALIVE_COUNT: u32 = 3;
/// Linux lets this override the keepalive count, so the two agree.
const TCP_USER_TIMEOUT_MS: u32 =
    1000 * (KEEPALIVE_IDLE_SECONDS + KEEPALIVE_COUNT * KEEPALIVE_INTERVAL_SECONDS);

/// Keys that change nothing for us: our own name and encoding always apply, and the rest are
/// hints that providers add for other drivers.
const IGNORED: &[&str] = &[
    "application_name",
    "client_encoding",
    "connection_limit",
    "fallback_application_name",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

pub(super) fn interpret(parameters: Parameters) -> Result<Target, UrlError> {
    let mut keys = Keys(parameters);
    let endpoints = keys.endpoints()?;
    let tls = keys.tls()?;
    let timeout = keys.duration("connect_timeout", CONNECT_TIMEOUT_SECONDS, Duration::from_secs)?;
    let mut config = Config::new();
    keys.login(&mut config, tls.mode)?;
    keys.keepalives(&mut config)?;
    match keys.0.into_keys().find(|key| !IGNORED.contains(&key.as_str())) {
        Some(key) => Err(UrlError::Unsupported(key)),
        None => Ok(Target { endpoints, config, tls, timeout }),
    }
}

/// The parameters that nothing has read yet.
struct Keys(Parameters);

impl Keys {
    fn endpoints(&mut self) -> Result<Vec<Endpoint>, UrlError> {
        let hosts: Vec<Option<String>> = self.list("host", "a host name")?;
        let addresses: Vec<Option<IpAddr>> = self.list("hostaddr", "an IP address")?;
        let ports: Vec<Option<std::num::NonZeroU16>> = self.list("port", "from 1 to 65535")?;
        let count = hosts.len().max(addresses.len()).max(1);
        if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
            return Err(UrlError::Invalid { key: "hostaddr", expected: "one address per host" });
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(UrlError::Invalid { key: "port", expected: "one port, or one per host" });
        }
        let endpoint = |index: usize| {
            let address = addresses.get(index).copied().flatten();
            let host = hosts.get(index).cloned().flatten();
            let port = ports.get(index).or(ports.first()).copied().flatten();
            Endpoint {
                host: host.or(address.map(|ip| ip.to_string())).unwrap_or_else(default_socket_dir),
                address,
                port: port.map_or(5432, Into::into),
            }
        };
        Ok((0..count).map(endpoint).collect())
    }

    fn tls(&mut self) -> Result<Tls, UrlError> {
        let roots = match self.0.remove("sslrootcert") {
            None => Roots::Default,
            Some(name) if name == "system" => Roots::System,
            Some(path) => Roots::File(path.into()),
        };
        let modes = "disable, allow, prefer, require, verify-ca or verify-full";
        let mode = match (self.parsed("sslmode", modes)?, &roots) {
            (None | Some(SslMode::VerifyFull), Roots::System) => SslMode::VerifyFull,
            (Some(_), Roots::System) => {
                let expected = "verify-full when sslrootcert=system";
                return Err(UrlError::Invalid { key: "sslmode", expected });
            }
            (mode, _) => mode.unwrap_or(SslMode::Prefer),
        };
        // rustls speaks nothing older than 1.2, which meets any lower minimum.
        let minimums =
            [("TLSv1", false), ("TLSv1.1", false), ("TLSv1.2", false), ("TLSv1.3", true)];
        let only_1_3 = self.one_of("ssl_min_protocol_version", "TLSv1.2 or TLSv1.3", &minimums)?;
        Ok(Tls {
            mode,
            roots,
            certificate: self.0.remove("sslcert").map(PathBuf::from),
            key: self.0.remove("sslkey").map(PathBuf::from),
            omit_sni: self.one_of("sslsni", "0 or 1", &[("0", true), ("1", false)])? == Some(true),
            only_1_3: only_1_3 == Some(true),
        })
    }

    fn login(&mut self, config: &mut Config, mode: SslMode) -> Result<(), UrlError> {
        self.0.remove("user").map(|user| config.user(user));
        self.0.remove("password").map(|password| config.password(password));
        self.0.remove("dbname").map(|name| config.dbname(name));
        self.0.remove("options").map(|options| config.options(options));

        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        if let Some(binding) =
            self.one_of("channel_binding", "disable, prefer or require", &bindings)?
        {
            config.channel_binding(binding);
        }
        let writable = TargetSessionAttrs::ReadWrite;
        let sessions =
            [("any", TargetSessionAttrs::Any), ("read-write", writable), ("primary", writable)];
        if let Some(session) =
            self.one_of("target_session_attrs", "any, read-write or primary", &sessions)?
        {
            config.target_session_attrs(session);
        }
        let negotiations = [("postgres", false), ("direct", true)];
        if self.one_of("sslnegotiation", "postgres or direct", &negotiations)? == Some(true) {
            if mode < SslMode::Require {
                let expected = "require or stricter when sslnegotiation=direct";
                return Err(UrlError::Invalid { key: "sslmode", expected });
            }
            config.ssl_negotiation(SslNegotiation::Direct);
        }
        self.one_of("gssencmode", "disable or prefer", &[("disable", ()), ("prefer", ())])?;
        self.one_of("load_balance_hosts", "disable", &[("disable", ())])?;
        Ok(())
    }

    fn keepalives(&mut self, config: &mut Config) -> Result<(), UrlError> {
        let seconds = Duration::from_secs;
        config.keepalives(self.number("keepalives", 1)?.is_some());
        if let Some(idle) = self.duration("keepalives_idle", KEEPALIVE_IDLE_SECONDS, seconds)? {
            config.keepalives_idle(idle);
        }
        if let Some(gap) =
            self.duration("keepalives_interval", KEEPALIVE_INTERVAL_SECONDS, seconds)?
        {
            config.keepalives_interval(gap);
        }
        if let Some(count) = self.number("keepalives_count", KEEPALIVE_COUNT)? {
            config.keepalives_retries(count);
        }
        if let Some(limit) =
            self.duration("tcp_user_timeout", TCP_USER_TIMEOUT_MS, Duration::from_millis)?
        {
            config.tcp_user_timeout(limit);
        }
        Ok(())
    }

    fn parsed<T: FromStr>(
        &mut self,
        key: &'static str,
        expected: &'static str,
    ) -> Result<Option<T>, UrlError> {
        let value = self.0.remove(key).map(|value| value.parse());
        value.transpose().map_err(|_| UrlError::Invalid { key, expected })
    }

    /// `None` for zero or less, which libpq reads as "off" or "the system's default".
    fn number(&mut self, key: &'static str, default: u32) -> Result<Option<u32>, UrlError> {
        let given: Option<i32> = self.parsed(key, "a whole number")?;
        Ok(given
            .map_or(Some(default), |number| number.try_into().ok())
            .filter(|&number| number > 0))
    }

    fn duration(
        &mut self,
        key: &'static str,
        default: u32,
        unit: fn(u64) -> Duration,
    ) -> Result<Option<Duration>, UrlError> {
        Ok(self.number(key, default)?.map(|count| unit(count.into())))
    }

    fn one_of<T: Copy>(
        &mut self,
        key: &'static str,
        expected: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, UrlError> {
        let Some(value) = self.0.remove(key) else { return Ok(None) };
        let choice = choices.iter().find(|(name, _)| *name == value);
        choice.map(|&(_, meaning)| Some(meaning)).ok_or(UrlError::Invalid { key, expected })
    }

    /// A comma-separated value, in which an empty item means the default.
    fn list<T: FromStr>(
        &mut self,
        key: &'static str,
        expected: &'static str,
    ) -> Result<Vec<Option<T>>, UrlError> {
        let Some(value) = self.0.remove(key) else { return Ok(Vec::new()) };
        let items =
            value.split(',').map(|item| (!item.is_empty()).then(|| item.parse()).transpose());
        items.collect::<Result<_, _>>().map_err(|_| UrlError::Invalid { key, expected })
    }
}

/// libpq has this compiled in: distributions choose the first, Postgres itself the second.
fn default_socket_dir() -> String {
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).is_dir() { packaged } else { "/tmp" }.to_owned()
}
