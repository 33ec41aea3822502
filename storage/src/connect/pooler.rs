//! Detects a pooler that lends a server connection for one transaction at a time. Behind one, a
//! session lock outlives its client and can be granted twice.

use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};
use uuid::Uuid;

use super::{ConnectError, Target};
use crate::sql::first_value;

/// How long the listener stays idle. Running out proves nothing by itself.
const IDLE: Duration = Duration::from_secs(1);
const CHECK_LIMIT: Duration = Duration::from_secs(60);
const CLEANUP_LIMIT: Duration = Duration::from_secs(2);
const CLEANUP_CONNECTIONS: usize = 8;

impl Target {
    /// Fails with [`ConnectError::TransactionPooler`] unless a connection is a session of its
    /// own. Uses two connections for a moment.
    pub async fn check_session_mode(&self, application_name: &str) -> Result<(), ConnectError> {
        let (listener, notifier) = tokio::try_join!(
            Probe::open(self, application_name),
            Probe::open(self, application_name)
        )?;
        let channel = format!("holdover_probe_{}", Uuid::new_v4().simple());
        let check = async {
            let backend = listener.run(&format!("LISTEN {channel}")).await?;
            let sender = notifier.run(&format!("NOTIFY {channel}")).await?;
            // Two clients on one backend need no further proof.
            if sender != backend && listener.is_notified(&backend).await? {
                // A session-mode pooler may lend this backend to the next client as it is.
                return listener.run(&format!("UNLISTEN {channel}")).await.map(drop);
            }
            let cleanup = self.unlisten(application_name, &channel, &backend);
            let _ = timeout(CLEANUP_LIMIT, cleanup).await;
            Err(ConnectError::TransactionPooler)
        };
        timeout(CHECK_LIMIT, check).await.map_err(|_| ConnectError::ProbeTimedOut(CHECK_LIMIT))?
    }

    /// Finds the pooled backend that still listens, by keeping each wrong one busy meanwhile.
    async fn unlisten(&self, name: &str, channel: &str, backend: &str) -> Result<(), ConnectError> {
        let mut held = Vec::new();
        for _ in 0..CLEANUP_CONNECTIONS {
            let probe = Probe::open(self, name).await?;
            let found = probe.run(&format!("BEGIN; UNLISTEN {channel}")).await? == backend;
            held.push(probe);
            if found {
                break;
            }
        }
        for probe in held {
            probe.run("COMMIT").await?;
        }
        Ok(())
    }
}

/// A connection that closes when dropped.
struct Probe {
    client: Client,
    notified: watch::Receiver<bool>,
}

impl Probe {
    async fn open(target: &Target, application_name: &str) -> Result<Probe, ConnectError> {
        let (client, mut connection) = target.connect(application_name).await?;
        let (notify, notified) = watch::channel(false);
        tokio::spawn(async move {
            let mut messages = futures::stream::poll_fn(|cx| connection.poll_message(cx));
            // A client that has gone waits for no answer, however silent the server is.
            let drive = async {
                while let Some(Ok(message)) = messages.next().await {
                    if matches!(message, AsyncMessage::Notification(_)) {
                        notify.send_replace(true);
                    }
                }
            };
            let abandoned = async {
                notify.closed().await;
                tokio::time::sleep(CLEANUP_LIMIT).await;
            };
            tokio::select! { () = drive => {}, () = abandoned => {} }
        });
        Ok(Probe { client, notified })
    }

    /// Runs `statement` and returns the pid of the backend that ran it. The simple protocol
    /// works behind any pooler.
    async fn run(&self, statement: &str) -> Result<String, ConnectError> {
        let query = format!("SELECT pg_backend_pid(); {statement}");
        let answer = self.client.simple_query(&query).await.map_err(ConnectError::Probe)?;
        Ok(first_value(&answer).unwrap_or_default().to_owned())
    }

    /// Whether a notification that has been committed reaches this client.
    async fn is_notified(&self, backend: &str) -> Result<bool, ConnectError> {
        let mut notified = self.notified.clone();
        if timeout(IDLE, notified.wait_for(|&arrived| arrived)).await.is_ok_and(|wait| wait.is_ok())
        {
            return Ok(true);
        }
        // Lost, or only late? A backend sends what is pending before it ends its next answer,
        // so one round trip settles that at any speed.
        Ok(self.run("").await? == backend && *notified.borrow())
    }
}
