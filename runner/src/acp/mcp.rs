//! The MCP server through which an agent reaches the controller's tools.
//!
//! Every agent can start a server on standard input and output, so it is given a helper that
//! bridges those to a socket of the Runner. The kernel says who connects, and only the agent's own
//! descendants are served. There is no port, no file and no token to steal.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::McpServerStdio;
use futures::TryStreamExt;
use holdover_protocol::catalog::Operation;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, MetaObject, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::known::RESULT_SIZE;
use super::lines;
use super::relay::Relay;
use crate::invocation::{self, BRIDGE};
use crate::process::ProcessTree;
use crate::provider::ProviderError;

/// The server's name, to the agent.
pub(super) const SERVER: &str = "holdover";

const MAX_CONNECTIONS: usize = 64;
const BUFFER_BYTES: usize = 64 * 1024;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct ToolSocket {
    name: String,
    listener: UnixListener,
}

impl ToolSocket {
    pub fn open() -> Result<Self, ProviderError> {
        let name = format!("holdover-tools-{}", uuid::Uuid::new_v4().simple());
        let listener = UnixListener::bind(abstract_address(&name)).map_err(|error| {
            ProviderError::Failed(format!("cannot listen for tool calls: {error}"))
        })?;
        Ok(Self { name, listener })
    }

    pub fn bridge(&self) -> McpServerStdio {
        let (program, args) = invocation::helper(BRIDGE, &self.name);
        McpServerStdio::new(SERVER, program).args(args)
    }

    pub async fn serve(self, agent: &ProcessTree, relay: &Arc<Relay>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
            if peer.is_some_and(|pid| agent.includes(pid)) && connections.len() < MAX_CONNECTIONS {
                connections.spawn(serve_connection(stream, Tools(relay.clone())));
            }
        }
    }
}

/// Calls are abandoned as soon as their connection ends. The library would let them run on for some
/// seconds, in which an outcome would go to nobody, and a repeat would pass for a new call.
async fn serve_connection(stream: UnixStream, tools: Tools) {
    let (mut from_bridge, to_bridge) = stream.into_split();
    let (requests, mut to_library) = tokio::io::duplex(BUFFER_BYTES);
    // It drops a longer line, often without an answer. The bridge passes none.
    let transport = AsyncRwTransport::new_server(requests, to_bridge)
        .with_max_line_length(lines::MAX_MESSAGE_BYTES + 1);
    tokio::select! {
        _ = tokio::io::copy(&mut from_bridge, &mut to_library) => {}
        _ = async { tools.serve(transport).await.ok()?.waiting().await.ok() } => {}
    }
}

fn abstract_address(name: &str) -> String {
    format!("\0{name}")
}

/// The helper: copies between its standard streams and the Runner's socket until either ends.
pub async fn bridge(name: &str) -> io::Result<()> {
    let (mut from_runner, mut to_runner) =
        UnixStream::connect(abstract_address(name)).await?.into_split();
    let (mut from_agent, mut to_agent) = (lines::read(tokio::io::stdin()), tokio::io::stdout());
    let requests = async {
        while let Some(line) = from_agent.try_next().await? {
            to_runner.write_all((line + "\n").as_bytes()).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = requests => copied,
        copied = tokio::io::copy(&mut from_runner, &mut to_agent) => copied.map(drop),
    }
}

struct Tools(Arc<Relay>);

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.0.tools.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let input = request.arguments.unwrap_or_default().into();
        let reply = tokio::select! {
            reply = self.0.call(request.name.into(), input, context.ct.cancelled()) => reply,
            never = show_progress(&context) => match never {},
        };
        let text = |text: String| vec![ContentBlock::text(text)];
        let result = match reply {
            Some(reply) if reply.is_error => CallToolResult::error(text(reply.result.to_string())),
            Some(reply) => CallToolResult::success(text(reply.result.to_string())),
            None => {
                CallToolResult::error(text("The turn is over, and the call has no result.".into()))
            }
        };
        Ok(result.into())
    }
}

fn tool(operation: &Operation) -> Tool {
    let mut schema = operation.input_schema.as_object().cloned().unwrap_or_default();
    // MCP demands it, and an agent drops all the server's tools for want of it.
    schema.entry("type").or_insert("object".into());
    let mut meta = MetaObject::new();
    meta.0.insert("anthropic/alwaysLoad".into(), true.into());
    meta.0.insert("anthropic/maxResultSizeChars".into(), RESULT_SIZE.into());
    Tool::new(operation.operation_id.clone(), operation.description.clone(), schema).with_meta(meta)
}

/// Many agents give up on a call only when it has been silent for a while.
async fn show_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let mut waited = Duration::ZERO;
    loop {
        sleep(PROGRESS_INTERVAL).await;
        waited += PROGRESS_INTERVAL;
        if let Some(token) = context.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, waited.as_secs_f64());
            let _ = context.peer.notify_progress(progress).await;
        }
    }
}
