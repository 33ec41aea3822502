//! One request to a tool, whether that is an HTTP endpoint or a function of the application.

use std::time::Duration;

use holdover_config::{Endpoint, Tool};
use holdover_protocol::JsonText;

use super::endpoint::HttpCall;
use super::{ToolOutcome, function};
use crate::application::Call;
use crate::controller::Node;

/// How much of a tool's error the agent is given.
pub(super) const MAX_ERROR_BYTES: usize = 4096;
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Http(HttpCall),
    Function { call: Call, timeout: Duration },
}

/// What a call has proved.
#[derive(Debug)]
pub(super) enum Reply {
    Definite(ToolOutcome),
    /// It had no effect.
    Refused,
    Unknown,
}

/// What a receipt lookup has proved of an earlier call.
#[derive(Debug)]
pub(super) enum Finding {
    Happened(ToolOutcome),
    /// It did not happen, and never will under its key.
    Voided,
    Nothing,
}

impl Request {
    pub fn new(tool: &Tool, call: Call) -> Self {
        let Endpoint::Http { url, receipt_url, secret } = tool.endpoint.clone() else {
            return Self::Function { call, timeout: tool.timeout };
        };
        let (effect, timeout, body) = (tool.effect, tool.timeout, JsonText::of(&call));
        Self::Http(HttpCall { url, receipt_url, secret, effect, timeout, key: call.key, body })
    }

    pub async fn send(&self, node: &Node) -> Reply {
        match self {
            Self::Http(call) => call.send(&node.clients).await,
            Self::Function { call, timeout } => {
                function::call(&node.application, call, *timeout).await
            }
        }
    }

    pub async fn look_up(&self, node: &Node) -> Finding {
        match self {
            Self::Http(call) => call.look_up(&node.clients).await,
            Self::Function { call, .. } => function::look_up(&node.application, call).await,
        }
    }
}
