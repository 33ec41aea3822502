//! The life of an agent's process: its pipes, its way to our tools, and its end.

use std::io;
use std::sync::Arc;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{RequestPermissionRequest, SessionNotification};
use agent_client_protocol::{
    Agent, Client, Error, Lines, UntypedMessage, on_receive_notification, on_receive_request,
};
use futures::{SinkExt, Stream, StreamExt};
use holdover_protocol::event::TurnEnd;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedWrite, LinesCodec};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::describe;
use super::lines;
use super::mcp::ToolSocket;
use super::relay::Relay;
use crate::process::ProcessTree;
use crate::provider::{ProviderError, Report};

/// Dropping it ends the agent.
pub struct Connection {
    pub agent: ConnectionTo<Agent>,
    wanted: DropGuard,
    life: JoinHandle<()>,
}

impl Connection {
    /// `reports` is kept until nothing of the agent is left.
    pub async fn start(
        process: ProcessTree,
        input: ChildStdin,
        output: ChildStdout,
        tool_socket: ToolSocket,
        relay: Arc<Relay>,
        reports: mpsc::Sender<Report>,
    ) -> Result<Self, ProviderError> {
        let (unwanted, (connected, agent)) = (CancellationToken::new(), oneshot::channel());
        let wanted = unwanted.clone().drop_guard();
        let life = tokio::spawn(async move {
            let ended = tokio::select! {
                ended = converse(input, output, relay.clone(), connected) => ended,
                never = tool_socket.serve(&process, &relay) => match never {},
                () = unwanted.cancelled() => Ok(()),
            };
            let exit = process.end().await;
            let reason = match ended {
                Ok(()) => format!("The agent {exit}"),
                Err(error) => {
                    let problem = relay.log.redact(&describe(&error));
                    format!("The connection to the agent broke ({problem}), and it {exit}")
                }
            };
            let _ = reports.send(Report::TurnEnded(TurnEnd::Failed { reason: Some(reason) })).await;
        });
        let lost = |_| ProviderError::Failed("cannot connect to the agent".into());
        Ok(Self { agent: agent.await.map_err(lost)?, wanted, life })
    }

    pub async fn close(self) {
        drop(self.wanted);
        let _ = self.life.await;
    }
}

async fn converse(
    input: ChildStdin,
    output: ChildStdout,
    relay: Arc<Relay>,
    connected: oneshot::Sender<ConnectionTo<Agent>>,
) -> Result<(), Error> {
    let outgoing = SinkExt::<String>::sink_map_err(
        FramedWrite::new(input, LinesCodec::new()),
        io::Error::other,
    );
    let lines = Lines::new(outgoing, messages(output, relay.clone()));
    let for_updates = relay.clone();
    Client
        .v1()
        .on_receive_notification(
            async move |notification: SessionNotification, _| {
                for_updates.on_update(notification.update).await;
                Ok(())
            },
            on_receive_notification!(),
        )
        // The library would keep any other notification, in case a handler for it came later.
        .on_receive_notification(async |_: UntypedMessage, _| Ok(()), on_receive_notification!())
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                relay.on_permission(request, responder).await;
                Ok(())
            },
            on_receive_request!(),
        )
        .connect_with(lines, async move |agent: ConnectionTo<Agent>| {
            let _ = connected.send(agent.clone());
            agent.incoming_closed().await;
            Ok(())
        })
        .await
}

/// The library queues without bound whatever it can read, so a line is read only when the last has
/// been handled. A full outbox then fills the pipe, and that stops the agent.
fn messages(output: ChildStdout, relay: Arc<Relay>) -> impl Stream<Item = io::Result<String>> {
    lines::read(output).filter_map(move |line| {
        let relay = relay.clone();
        async move {
            tokio::task::yield_now().await;
            relay.handled().await;
            // A wrapper may print a banner, which the library would answer with an error.
            let is_noise = line.as_ref().is_ok_and(|line| !line.trim_start().starts_with('{'));
            (!is_noise).then_some(line)
        }
    })
}
