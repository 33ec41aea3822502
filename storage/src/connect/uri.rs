//! libpq's URL grammar. It is not the web's: there may be several hosts or none, `+` is not a
//! space, and a password may hold `#` or `?`.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::UrlError;

/// Every part of a URL under its libpq keyword, decoded.
pub(super) type Parameters = BTreeMap<String, String>;

const UNENCODED: UrlError =
    UrlError::Malformed("write `@` as %40 and `/` as %2F in a user, password or database name");

pub(super) fn split(url: &str) -> Result<Parameters, UrlError> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.ok_or(UrlError::Scheme)?;
    let (login, rest) =
        rest.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Read any other way, the tail of a password would show up in errors as a host or a database.
    if place.contains('@') {
        return Err(UNENCODED);
    }
    let (servers, dbname) = place.split_once('/').unwrap_or((place, ""));
    let servers = servers.split(',').map(host_and_port);
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.collect::<Result<_, _>>()?;
    let (host, port) = (hosts.join(","), ports.join(","));

    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", dbname),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=') {
            // JDBC's spelling, which libpq also takes.
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some(pair) => pair,
            None => return Err(UrlError::Malformed("a parameter has no `=`")),
        });
    }
    // The last mention of a key wins, and an empty value means the default.
    let decoded = pairs.into_iter().map(|(key, value)| Ok((decode(key)?, decode(value)?)));
    let mut parameters = decoded.collect::<Result<Parameters, UrlError>>()?;
    parameters.retain(|_, value| !value.is_empty());
    Ok(parameters)
}

fn host_and_port(server: &str) -> Result<(&str, &str), UrlError> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    bracketed
        .split_once("]:")
        .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
        .ok_or(UrlError::Malformed("write an IPv6 address as [address] or [address]:port"))
}

fn decode(part: &str) -> Result<String, UrlError> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(UrlError::Malformed("a percent-encoded part is not text; write `%` as %25")),
    }
}
