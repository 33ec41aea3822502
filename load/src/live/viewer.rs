//! A client that follows one run's events, through whichever servers there are.

use anyhow::{Result, ensure};
use eventsource_stream::{Event, Eventsource};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use holdover_storage::RunId;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::checker::Reader;
use super::cluster::patiently;

/// A stream is cut once by each server that leaves under it.
const MAX_RECONNECTIONS: usize = 100;

/// A run's events, which go on after a break from where they had got to.
pub struct Subscription {
    api: Api,
    run: RunId,
    pub last_id: String,
    events: BoxStream<'static, Option<Event>>,
}

impl Subscription {
    pub fn new(api: &Api, run: RunId) -> Self {
        Self { api: api.clone(), run, last_id: "0.0".into(), events: stream::empty().boxed() }
    }

    pub async fn connect(&mut self) -> Result<()> {
        let path = format!("/v1/runs/{}/events?after={}", self.run, self.last_id);
        let response = self.api.send(Method::GET, &path, &Value::Null).await?;
        self.events = response.bytes_stream().eventsource().map(Result::ok).boxed();
        Ok(())
    }

    /// `None` when it has to [connect](Self::connect), at first and after each break.
    pub async fn next(&mut self) -> Option<Event> {
        let event = self.events.next().await.flatten().filter(|event| event.event != "problem")?;
        self.last_id.clone_from(&event.id);
        Some(event)
    }
}

/// The agent's text, if the event has any.
pub fn text_of(event: &Event) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Text {
        text: String,
    }
    Ok(match event.event == "text" {
        true => Some(serde_json::from_str::<Text>(&event.data)?.text),
        false => None,
    })
}

/// Checks the text as it comes, and expects a server to be up at all times.
pub struct Viewer {
    pub reader: Reader,
    pub events: Subscription,
    reconnections: usize,
}

impl Viewer {
    pub async fn open(api: &Api, run: RunId, words: usize) -> Result<Self> {
        let mut events = Subscription::new(api, run);
        events.connect().await?;
        Ok(Self { reader: Reader::expecting(words), events, reconnections: 0 })
    }

    /// The data of the next event of this name. Text has gone to the reader by then.
    pub async fn until(&mut self, name: &str) -> Result<Value> {
        loop {
            let Some(event) = patiently("an event", self.events.next().map(Ok)).await? else {
                self.reconnections += 1;
                ensure!(self.reconnections <= MAX_RECONNECTIONS, "a stream keeps breaking");
                self.events.connect().await?;
                continue;
            };
            if let Some(text) = text_of(&event)? {
                self.reader.read(&text);
            }
            if event.event == name {
                return Ok(serde_json::from_str(&event.data)?);
            }
            ensure!(event.event != "end", "a run ended before its {name} event: {}", event.data);
        }
    }
}
