//! Which end opens the socket, and where. The Runner speaks first either way.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::CONNECT_PATH;
use crate::encoding::to_value;

/// The only port on which Paperclip's Runner listens.
pub const LISTEN_PORT: u16 = 43127;

/// How a Runner meets its controller, as its flags and a warm attach's `connection` state it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Endpoint {
    Connect {
        connect_url: String,
        /// A file on the Runner's disk. Paperclip's Runner needs it to have mode 0600.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ca_bundle_path: Option<String>,
    },
    Listen {
        listen_address: IpAddr,
        listen_port: u16,
        listen_path: String,
    },
}

impl Endpoint {
    /// On every interface, under the name of `run`.
    pub fn listening(port: u16, run: &str) -> Self {
        Self::Listen {
            listen_address: Ipv4Addr::UNSPECIFIED.into(),
            listen_port: port,
            listen_path: listen_path(run),
        }
    }

    /// The flags that give this endpoint to either kind of Runner.
    pub fn flags(&self) -> Vec<String> {
        let flags = match self.clone() {
            Self::Connect { connect_url, ca_bundle_path } => {
                vec![("--connect-url", Some(connect_url)), ("--ca-bundle-path", ca_bundle_path)]
            }
            Self::Listen { listen_address, listen_port, listen_path } => vec![
                ("--listen-address", Some(listen_address.to_string())),
                ("--listen-port", Some(listen_port.to_string())),
                ("--listen-path", Some(listen_path)),
            ],
        };
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        given.flatten().collect()
    }

    /// Whether a warm Runner can move here from `old`. It cannot switch between dialling and
    /// listening, or bind another port.
    pub(crate) fn may_follow(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Connect { connect_url: url, .. }, Self::Connect { .. }) => {
                url.starts_with("ws://") || url.starts_with("wss://")
            }
            (Self::Listen { listen_port: new, .. }, Self::Listen { listen_port: old, .. }) => {
                new == old
            }
            _ => false,
        }
    }

    /// For [`NextAuthority::connection`](crate::command::NextAuthority::connection).
    pub fn to_connection(&self) -> serde_json::Value {
        to_value(self)
    }
}

/// Where a run's listening Runner is dialled. Paperclip's Runner takes no other path.
pub fn listen_path(run: &str) -> String {
    format!("{CONNECT_PATH}/{run}")
}
