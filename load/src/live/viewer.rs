//! A client that follows one run's events, through whichever servers there are.

use anyhow::{Result, ensure};
use eventsource_stream::{Event, Eventsource};
use futures::StreamExt;
use futures::stream::BoxStream;
use holdover_storage::RunId;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::checker::Reader;
use super::cluster::{Api, patiently};

/// A stream is cut once by each server that leaves under it.
const MAX_RECONNECTIONS: usize = 100;

pub struct Viewer {
    pub reader: Reader,
    api: Api,
    run: RunId,
    pub last_id: String,
    events: BoxStream<'static, Option<Event>>,
    reconnections: usize,
}

impl Viewer {
    pub async fn open(api: &Api, run: RunId, words: usize) -> Result<Self> {
        let last_id = "0.0".to_owned();
        let events = connect(api, run, &last_id).await?;
        let reader = Reader::expecting(words);
        Ok(Self { reader, api: api.clone(), run, last_id, events, reconnections: 0 })
    }

    /// The next event. Its text has gone to the reader.
    pub async fn next(&mut self) -> Result<Event> {
        #[derive(Deserialize)]
        struct Text {
            text: String,
        }
        loop {
            match patiently("an event", async { Ok(self.events.next().await.flatten()) }).await? {
                Some(event) if event.event != "problem" => {
                    self.last_id.clone_from(&event.id);
                    if event.event == "text" {
                        self.reader.read(&serde_json::from_str::<Text>(&event.data)?.text);
                    }
                    return Ok(event);
                }
                _ => {
                    self.reconnections += 1;
                    ensure!(self.reconnections <= MAX_RECONNECTIONS, "a stream keeps breaking");
                    self.events = connect(&self.api, self.run, &self.last_id).await?;
                }
            }
        }
    }

    /// The data of the next event of this name.
    pub async fn until(&mut self, name: &str) -> Result<Value> {
        loop {
            let event = self.next().await?;
            if event.event == name {
                return Ok(serde_json::from_str(&event.data)?);
            }
            ensure!(event.event != "end", "a run ended before its {name} event: {}", event.data);
        }
    }
}

pub async fn connect(
    api: &Api,
    run: RunId,
    after: &str,
) -> Result<BoxStream<'static, Option<Event>>> {
    let path = format!("/v1/runs/{run}/events?after={after}");
    let response = api.send(Method::GET, &path, &Value::Null).await?;
    Ok(response.bytes_stream().eventsource().map(Result::ok).boxed())
}
