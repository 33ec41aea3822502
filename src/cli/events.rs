//! A run's events, each once and in order, however many servers come and go.

use std::time::Duration;

use eventsource_stream::{EventStreamError, Eventsource};
use futures::StreamExt;
use futures::stream::BoxStream;
use holdover_protocol::catalog::is_finish_tool;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::client::{ApiError, Client};
use super::output::text;
use super::retry::Retry;

/// A Runner's default reconnect grace: a run can outlast an outage of this length.
pub const OUTAGE_LIMIT: Duration = Duration::from_secs(420);
/// A stream that lasted this long was a working one, even if its run had nothing to say.
const HEALTHY: Duration = Duration::from_secs(2);

type Stream =
    BoxStream<'static, Result<eventsource_stream::Event, EventStreamError<reqwest::Error>>>;

/// What takes the place of `end` in the export of a run that is still under way.
pub const UNFINISHED: &str = "unfinished";

/// As a line of `logs --json` and `export` has it.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with event, id and data")]
pub struct Event {
    #[serde(rename = "event")]
    pub name: String,
    pub id: String,
    pub data: Value,
}

/// Whether a call or its result is of a finish tool, and so only says how the run ended.
pub fn is_report(call: &Value) -> bool {
    call["tool"].as_str().is_some_and(is_finish_tool)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The run's `end` event.
    End,
    /// The last event that there is so far.
    Now,
}

pub struct Events<'a> {
    client: &'a Client,
    run: &'a str,
    until: Until,
    last_id: String,
    stream: Option<(Stream, Instant)>,
    retry: Retry,
    ended: bool,
}

impl<'a> Events<'a> {
    /// `patience` is how long to try for the first connection.
    pub fn new(client: &'a Client, run: &'a str, until: Until, patience: Duration) -> Self {
        let retry = Retry::within(patience);
        Self { client, run, until, last_id: String::new(), stream: None, retry, ended: false }
    }

    /// For a run that is known to exist, so that any failure to reach it is an outage.
    pub fn to_end(client: &'a Client, run: &'a str) -> Self {
        Self::new(client, run, Until::End, OUTAGE_LIMIT)
    }

    pub async fn next(&mut self) -> Result<Option<Event>, ApiError> {
        while !self.ended {
            match self.read().await {
                Ok(event) => {
                    self.ended = event.as_ref().is_none_or(|event| event.name == "end");
                    self.outage_is_over();
                    return Ok(event);
                }
                Err(error) => {
                    if self.stream.take().is_some_and(|(_, opened)| opened.elapsed() >= HEALTHY) {
                        self.outage_is_over();
                    }
                    self.retry.after(error).await?;
                }
            }
        }
        Ok(None)
    }

    fn outage_is_over(&mut self) {
        if self.until == Until::End {
            self.retry = Retry::within(OUTAGE_LIMIT);
        }
    }

    async fn read(&mut self) -> Result<Option<Event>, ApiError> {
        let client = self.client;
        let (stream, _) = match &mut self.stream {
            Some(open) => open,
            closed => {
                let stream = open(client, self.run, self.until, &self.last_id).await?;
                closed.insert((stream, Instant::now()))
            }
        };
        let event = match stream.next().await {
            Some(Ok(event)) => event,
            Some(Err(EventStreamError::Transport(error))) => return Err(client.failure(error)),
            Some(Err(_)) => return Err(client.cut("the stream is malformed")),
            None if self.until == Until::Now => return Ok(None),
            None => return Err(client.cut("the stream closed before the run ended")),
        };
        let data: Value = serde_json::from_str(&event.data).map_err(|error| client.cut(error))?;
        if event.event == "problem" {
            let status = data["status"].as_u64().and_then(|status| u16::try_from(status).ok());
            let status = status.and_then(|status| status.try_into().ok()).unwrap_or_default();
            let (code, detail) = (text(&data["code"]), text(&data["detail"]));
            return Err(ApiError::Refused { status, code, detail });
        }
        if !event.id.is_empty() {
            self.last_id.clone_from(&event.id);
        }
        Ok(Some(Event { name: event.event, id: event.id, data }))
    }
}

async fn open(client: &Client, run: &str, until: Until, after: &str) -> Result<Stream, ApiError> {
    let mut request = client.get(&["v1", "runs", run, "events"]);
    if until == Until::Now {
        request = request.query(&[("follow", false)]);
    }
    if !after.is_empty() {
        request = request.header("Last-Event-ID", after);
    }
    let response = request.open().await?;
    let kind = response.headers().get(CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return Err(client.foreign(response.status()));
    }
    Ok(response.bytes_stream().eventsource().boxed())
}
