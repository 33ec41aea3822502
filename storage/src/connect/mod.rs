//! Connections to Postgres from a URL, read as libpq reads it.
//!
//! tokio-postgres has a parser of its own, but it refuses much of what providers print:
//! `sslrootcert`, the `verify-*` modes, and any parameter that is meant for another driver.

mod error;
mod keys;
mod pooler;
#[cfg(test)]
mod tests;
mod tls;
mod uri;
mod verify;

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use tokio_postgres::config::SslMode as Offer;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use error::{ConnectError, UrlError, describe};
use tls::{SslMode, Tls};

/// The half of a connection that does the I/O. Its `Client` works only while this is polled.
pub type Connection =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

type Connected = Result<(Client, Connection), ConnectError>;

/// A database, and how to reach it.
#[derive(Clone, Debug)]
pub struct Target {
    endpoints: Vec<Endpoint>,
    /// Everything but the address and TLS. Its `Debug` hides the password.
    config: Config,
    tls: Tls,
    /// For each address, from the first packet to the end of login.
    timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
struct Endpoint {
    /// A host name, an address, or the directory of a Unix socket.
    host: String,
    /// Where to connect in place of looking `host` up.
    address: Option<IpAddr>,
    port: u16,
}

impl Endpoint {
    fn is_unix(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.host, self.port)
    }
}

impl Target {
    /// Reads a `postgres://` or `postgresql://` URL. Certificate files are read at each
    /// connection, so a renewed one needs no restart.
    pub fn parse(url: &str) -> Result<Target, UrlError> {
        keys::interpret(uri::split(url.trim())?)
    }

    /// Logs in to the first of the URL's hosts that answers.
    pub async fn connect(&self, application_name: &str) -> Connected {
        let mut config = self.config.clone();
        config.application_name(application_name);
        first_to_answer(&self.endpoints, |endpoint| self.reach(endpoint, config.clone())).await
    }

    async fn reach(&self, endpoint: &Endpoint, mut config: Config) -> Connected {
        config.host(&endpoint.host).port(endpoint.port);
        if endpoint.is_unix() {
            // libpq ignores `sslmode` here: Postgres offers no TLS on a Unix socket.
            let plain = Tls::default();
            return self.limited(endpoint, negotiate(endpoint, config, &plain)).await;
        }
        let addresses = match endpoint.address {
            Some(address) => vec![address],
            None => self.limited(endpoint, resolve(endpoint)).await?,
        };
        first_to_answer(&addresses, |address| {
            let mut config = config.clone();
            config.hostaddr(*address);
            self.limited(endpoint, negotiate(endpoint, config, &self.tls))
        })
        .await
    }

    async fn limited<T>(
        &self,
        endpoint: &Endpoint,
        step: impl Future<Output = Result<T, ConnectError>>,
    ) -> Result<T, ConnectError> {
        let Some(limit) = self.timeout else { return step.await };
        let outcome = tokio::time::timeout(limit, step).await;
        outcome.map_err(|_| ConnectError::TimedOut { server: endpoint.to_string(), limit })?
    }
}

async fn resolve(endpoint: &Endpoint) -> Result<Vec<IpAddr>, ConnectError> {
    let found = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
    let found =
        found.map_err(|cause| ConnectError::Lookup { host: endpoint.host.clone(), cause })?;
    Ok(found.map(|address| address.ip()).collect())
}

/// Tries each choice in order. As in libpq, a refusal ends the search.
async fn first_to_answer<'a, T, F: Future<Output = Connected>>(
    choices: &'a [T],
    attempt: impl Fn(&'a T) -> F,
) -> Connected {
    let mut failures = Vec::new();
    for choice in choices {
        match attempt(choice).await {
            Err(error) if !error.is_permanent() => failures.push(error),
            outcome => return outcome,
        }
    }
    Err(ConnectError::all_of(failures))
}

/// Logs in at one address, a second time with the other transport if `sslmode` allows both.
async fn negotiate(endpoint: &Endpoint, config: Config, tls: &Tls) -> Connected {
    let connector = MakeRustlsConnect::new(tls.client_config()?);
    let attempt = |offer| {
        let (mut config, connector) = (config.clone(), connector.clone());
        async move { config.ssl_mode(offer).connect(connector).await }
    };
    let failed = |cause| ConnectError::Login { server: endpoint.to_string(), cause };
    let (first, second) = match tls.mode {
        SslMode::Disable => (Offer::Disable, None),
        SslMode::Allow => (Offer::Disable, Some(Offer::Prefer)),
        SslMode::Prefer => (Offer::Prefer, Some(Offer::Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Offer::Require, None),
    };
    match (attempt(first).await, second) {
        (Err(error), Some(second)) if error::may_depend_on_transport(&error) => attempt(second)
            .await
            .map_err(|again| ConnectError::all_of(vec![failed(error), failed(again)])),
        (outcome, _) => outcome.map_err(failed),
    }
}
