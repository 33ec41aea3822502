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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Target {
        Target::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
    }

    fn servers(url: &str) -> Vec<String> {
        parse(url).endpoints.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn reads_urls_as_providers_print_them() {
        let neon = parse(
            " postgresql://owner:npg_x@ep-a-1.us-east-2.aws.neon.tech/neondb?sslmode=require\
             &channel_binding=require&options=endpoint%3Dep-a-1\n",
        );
        assert_eq!(neon.endpoints[0].to_string(), "ep-a-1.us-east-2.aws.neon.tech port 5432");
        assert_eq!(neon.tls.mode, SslMode::Require);
        assert_eq!(neon.config.get_channel_binding(), ChannelBinding::Require);
        assert_eq!(neon.config.get_options(), Some("endpoint=ep-a-1"));

        let supabase = parse(
            "postgres://postgres.ref:pw@aws-0-eu-west-1.pooler.supabase.com:5432/postgres\
             ?sslmode=require&supa=base-pooler.x&pgbouncer=true&connection_limit=1",
        );
        assert_eq!(supabase.config.get_user(), Some("postgres.ref"));

        let rds = parse(
            "postgresql://app:a#b?c+d%40e:f@db.rds.amazonaws.com/app\
             ?sslmode=verify-full&sslrootcert=/certs/global+bundle.pem&gssencmode=disable",
        );
        assert_eq!(rds.config.get_password(), Some(&b"a#b?c+d@e:f"[..]));
        assert_eq!(rds.tls.roots, Roots::File("/certs/global+bundle.pem".into()));

        let railway = parse("postgresql://postgres:pw@postgres.railway.internal:5432/railway");
        assert_eq!(railway.tls.mode, SslMode::Prefer);
        assert_eq!(railway.config.get_dbname(), Some("railway"));
    }

    #[test]
    fn reads_every_form_of_host() {
        assert_eq!(
            servers("postgres://[::1]:6000,b,[::2]/d"),
            ["::1 port 6000", "b port 5432", "::2 port 5432"]
        );
        assert_eq!(servers("postgres://%2Frun%2Fp%20g:6000/d"), ["/run/p g port 6000"]);
        assert_eq!(servers("postgres://u:p@localhost/d?host=/run/pg"), ["/run/pg port 5432"]);
        assert_eq!(servers("postgres:///d?host=a,b&port=7"), ["a port 7", "b port 7"]);
        assert_eq!(servers("postgres:///d?hostaddr=::1"), ["::1 port 5432"]);
        assert!(parse("postgres:///d").endpoints[0].is_unix());
    }

    #[test]
    fn limits_are_on_unless_the_url_says_otherwise() {
        let seconds = Duration::from_secs;
        let limits = |url| {
            let Target { timeout, config, .. } = parse(url);
            let keepalive = config.get_keepalives().then(|| config.get_keepalives_idle());
            (timeout, keepalive, config.get_tcp_user_timeout().copied())
        };
        assert_eq!(
            limits("postgres://h"),
            (Some(seconds(5)), Some(seconds(30)), Some(seconds(45)))
        );
        assert_eq!(
            limits("postgres://h?connect_timeout=9&keepalives_idle=8&tcp_user_timeout=7000"),
            (Some(seconds(9)), Some(seconds(8)), Some(seconds(7)))
        );
        assert_eq!(
            limits("postgres://h?connect_timeout=0&keepalives=0&tcp_user_timeout=0"),
            (None, None, None)
        );
    }

    #[test]
    fn two_keys_imply_an_sslmode() {
        assert_eq!(parse("postgres://h?sslrootcert=system").tls.mode, SslMode::VerifyFull);
        assert_eq!(parse("postgres://h?ssl=true").tls.mode, SslMode::Require);
    }

    #[test]
    fn errors_name_the_key_and_nothing_shows_the_password() {
        for (url, named) in [
            ("mysql://u:hunter2@h", "postgres://"),
            ("postgres://u:hunter2@h?sslmode=no-verify", "`sslmode`"),
            ("postgres://u:hunter2@h?sslrootcert=system&sslmode=require", "`sslmode`"),
            ("postgres://u:hunter2@h?sslnegotiation=direct", "`sslmode`"),
            ("postgres://u:hunter2@h?sslcrl=/x", "sslcrl"),
            ("postgres://u:hunter2@h?gssencmode=require", "`gssencmode`"),
            ("postgres://u:hunter2@h?connect_timeout=soon", "`connect_timeout`"),
            ("postgres://u:hunter2@h?target_session_attrs=standby", "`target_session_attrs`"),
            ("postgres://u:hunter2@h:0", "`port`"),
            ("postgres://u:hunter2@a,b,c?port=1,2", "`port`"),
            ("postgres://u:hunter2", "`port`"),
            ("postgres://u:hunter2@[::1", "IPv6"),
            ("postgres://u:hunter2@h?sslmode", "`=`"),
            ("postgres://u:x@hunter2@h/d", "%40"),
            ("postgres://u:1/hunter2@h/d", "%2F"),
            ("postgres://u:hunter2%00@h", "%25"),
        ] {
            let error = Target::parse(url).expect_err(url).to_string();
            assert!(error.contains(named) && !error.contains("hunter2"), "{url}: {error}");
        }
        assert!(!format!("{:?}", parse("postgres://u:hunter2@h")).contains("hunter2"));
    }
}
