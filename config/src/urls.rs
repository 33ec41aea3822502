//! What the settings ask of a URL.

use url::{Host, Url};

use crate::error::Invalid;

/// Whether its host can only be this machine.
pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

pub(crate) const BASE_RULE: &str = "must look like https://host[:port][/prefix]";

/// Whether paths can be added to it, and it can be shown: it has no query and no login.
pub(crate) fn is_base(url: &Url) -> bool {
    url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none()
}

pub(crate) fn check_http(key: &str, url: &Url) -> Result<(), Invalid> {
    let is_http = matches!(url.scheme(), "http" | "https");
    Invalid::unless(is_http, key, "must begin with http:// or https://")
}

/// One of `allowed_origins`, as a browser sends it.
pub(crate) fn origin(url: &Url) -> Result<String, Invalid> {
    const KEY: &str = "allowed_origins";
    check_http(KEY, url)?;
    let origin = url.origin().ascii_serialization();
    let is_bare = url.as_str() == format!("{origin}/") && !origin.contains('*');
    let rule = "an origin is like https://app.example.com, with no path and no wildcard";
    Invalid::unless(is_bare, KEY, rule).map(|()| origin)
}
