//! Keeping secrets out of diagnostics.

use std::cmp::Reverse;
use std::path::Path;

use holdover_protocol::acp::McpServer;
use holdover_protocol::command::ProviderDescriptor;
use serde_json::Value;
use url::Url;

use crate::provider::Environment;

const MASK: &str = "[redacted]";

/// Shorter values, such as `1` or `true`, would mask ordinary text.
const SHORTEST_SECRET: usize = 8;
const SHORTEST_TOKEN: usize = 20;

/// Variables that describe the machine. Any other may hold a secret, whatever its name.
const PUBLIC: [&str; 9] =
    ["PATH", "HOME", "LANG", "LC_ALL", "TZ", "TERM", "USER", "LOGNAME", "HOSTNAME"];

/// How credentials begin that an agent may have from a file in its home.
const TOKEN_PREFIXES: [&str; 7] = ["sk-", "ghp_", "gho_", "ghs_", "github_pat_", "AIza", "eyJ"];

#[derive(Default)]
pub struct Redactor {
    /// Longest first, so that a part of one cannot hide the whole.
    secrets: Vec<String>,
}

impl Redactor {
    pub fn new(environment: &Environment, descriptor: &ProviderDescriptor) -> Self {
        let variables = environment.iter().filter(|(name, _)| !PUBLIC.iter().any(|it| *name == it));
        let servers = descriptor.acp.iter().flat_map(|settings| settings.mcp_servers.values());
        let of_urls = servers.clone().flat_map(|server| match server {
            McpServer::Http { url, .. } => in_url(url),
            McpServer::Stdio { .. } => Vec::new(),
        });
        let of_servers = servers.flat_map(|server| match server {
            McpServer::Stdio { env: values, .. } | McpServer::Http { headers: values, .. } => {
                values.values()
            }
        });
        let values = variables.filter_map(|(_, value)| value.to_str());
        let mut secrets: Vec<_> =
            values.chain(of_servers.map(String::as_str)).flat_map(forms).chain(of_urls).collect();
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { secrets }
    }

    pub fn redact(&self, text: &str) -> String {
        let known = self.secrets.iter().fold(text.to_owned(), |text, it| text.replace(it, MASK));
        mask_tokens(&known)
    }
}

/// Masks the words that look like credentials.
fn mask_tokens(mut text: &str) -> String {
    let (mut masked, mut after_bearer) = (String::new(), false);
    while !text.is_empty() {
        // A bearer token may be base64. Anywhere else, a slash is more likely part of a path.
        let marks = if after_bearer { "-_.~+/" } else { "-_.~+" };
        let rest =
            text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || marks.contains(c));
        let word = &text[..text.len() - rest.len()];
        let (separator, rest) = rest.split_at(rest.ceil_char_boundary(1));
        let is_suspect = after_bearer || TOKEN_PREFIXES.iter().any(|it| word.starts_with(it));
        if is_suspect && word.len() >= SHORTEST_TOKEN {
            masked += MASK;
        } else {
            masked += word;
        }
        masked += separator;
        after_bearer = word.eq_ignore_ascii_case("bearer") && separator == " ";
        text = rest;
    }
    masked
}

/// The ways in which a value may turn up. Diagnostics are read a line at a time.
fn forms(value: &str) -> Vec<String> {
    if value.starts_with('/') && Path::new(value).exists() {
        return Vec::new();
    }
    let quoted = Value::from(value).to_string();
    let mut forms = vec![quoted[1..quoted.len() - 1].to_owned()];
    forms.extend(value.lines().map(|line| line.trim().to_owned()));
    forms.extend(
        ["Bearer ", "Basic "].iter().filter_map(|it| value.strip_prefix(it)).map(String::from),
    );
    forms.extend(in_url(value));
    forms.extend(serde_json::from_str(value).iter().flat_map(|json| credentials("", json)));
    forms
}

/// Its password and the values in its query, as they are written.
fn in_url(text: &str) -> Vec<String> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let pairs = url.query().unwrap_or_default().split('&');
    let values = pairs.filter_map(|pair| Some(pair.split_once('=')?.1));
    values.chain(url.password()).map(String::from).collect()
}

/// Agents take whole configurations in one variable. `name` is that of the nearest member.
fn credentials(name: &str, json: &Value) -> Vec<String> {
    let is_secret =
        |name: &str| ["key", "token", "secret", "pass", "auth"].iter().any(|it| name.contains(it));
    match json {
        Value::String(text) if is_secret(&name.to_lowercase()) => forms(text),
        Value::Array(items) => items.iter().flat_map(|item| credentials(name, item)).collect(),
        Value::Object(members) => {
            members.iter().flat_map(|(name, member)| credentials(name, member)).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use holdover_protocol::acp::AcpSettings;

    use super::*;

    #[test]
    fn secrets_are_masked_in_each_form_and_other_text_is_kept() {
        let environment = [
            ("PATH", "/usr/bin:/opt/bin"),
            ("DEBUG", "true"),
            ("CONFIG", r#"{"model":"some-model","provider":{"apiKey":"from-the-json"}}"#),
            ("LISTS", r#"{"providers":[{"apiKey":"from-a-list"}],"tokens":["one-of-many"]}"#),
            ("ANY_NAME", "pass\"word-1"),
            ("KEY", "first line of a key\nsecond line of it"),
            ("DB", "postgres://app:hunter2-hunter2@db/app"),
        ];
        let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
        let url = "https://wiki.example.com/mcp?key=from-the-query".into();
        let server = McpServer::Http { url, headers: Default::default() };
        let acp =
            AcpSettings { mcp_servers: [("wiki".into(), server)].into(), ..Default::default() };
        let descriptor = ProviderDescriptor { acp: Some(acp), ..Default::default() };
        let redactor = Redactor::new(&environment, &descriptor);
        for (text, redacted) in [
            (
                "true: no git in /usr/bin:/opt/bin, naïve",
                "true: no git in /usr/bin:/opt/bin, naïve",
            ),
            (r#"pass"word-1 {"key":"pass\"word-1"}"#, r#"[redacted] {"key":"[redacted]"}"#),
            ("  second line of it", "  [redacted]"),
            ("some-model refused from-the-json", "some-model refused [redacted]"),
            ("wiki.example.com/mcp?key=from-the-query", "wiki.example.com/mcp?key=[redacted]"),
            ("from-a-list, one-of-many", "[redacted], [redacted]"),
            ("bearer AQoDYXdzEJr/0123456789/abc==", "bearer [redacted]=="),
            ("password=hunter2-hunter2", "password=[redacted]"),
            (
                "Bearer 0123456789abcdefghij, sk-0123456789abcdefghij",
                "Bearer [redacted], [redacted]",
            ),
        ] {
            assert_eq!(redactor.redact(text), redacted);
        }
    }
}
