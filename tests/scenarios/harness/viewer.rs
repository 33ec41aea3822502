//! Someone who follows a run's events, and reconnects with `Last-Event-ID`.

use std::time::Duration;

use eventsource_stream::Eventsource;
use futures::StreamExt;
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{BACKSTAGE, PATIENCE};

pub struct Viewer {
    seen: watch::Receiver<Seen>,
    following: JoinHandle<()>,
}

#[derive(Default, Clone)]
pub struct Seen {
    /// Each event's name and data.
    pub events: Vec<(String, Value)>,
    /// All `text` events, joined.
    pub text: String,
    /// All `preview` events, joined.
    pub preview: String,
}

impl Seen {
    pub fn named(&self, name: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event.0 == name).map(|event| &event.1).collect()
    }
}

impl Viewer {
    pub(super) fn follow(request: RequestBuilder) -> Self {
        let (sender, seen) = watch::channel(Seen::default());
        Self { seen, following: BACKSTAGE.spawn(follow(request, sender)) }
    }

    /// Waits until what was seen is as `wanted`, for as long as events keep coming.
    pub async fn when(&self, what: &str, mut wanted: impl FnMut(&Seen) -> bool) -> Seen {
        let mut seen = self.seen.clone();
        loop {
            if wanted(&seen.borrow_and_update()) {
                return seen.borrow().clone();
            }
            if !matches!(tokio::time::timeout(PATIENCE, seen.changed()).await, Ok(Ok(()))) {
                break;
            }
        }
        let seen = self.seen.borrow();
        let last = &seen.events[seen.events.len().saturating_sub(5)..];
        panic!("the viewer never saw {what}. Its last events: {last:#?}");
    }

    /// Waits for these words, as text or as a preview.
    pub async fn reads(&self, words: &str) -> Seen {
        let wanted = |seen: &Seen| seen.text.contains(words) || seen.preview.contains(words);
        self.when(&format!("{words:?}"), wanted).await
    }

    pub async fn ended(&self) -> Seen {
        self.when("the end", |seen| seen.events.last().is_some_and(|last| last.0 == "end")).await
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.following.abort();
    }
}

async fn follow(request: RequestBuilder, seen: watch::Sender<Seen>) {
    const FIRST_PAUSE: Duration = Duration::from_millis(50);
    let (mut last_id, mut pause) = (String::new(), FIRST_PAUSE);
    loop {
        let mut request = request.try_clone().unwrap();
        if !last_id.is_empty() {
            request = request.header("Last-Event-ID", &last_id);
        }
        if let Ok(response) = request.send().await {
            assert!(!response.status().is_client_error(), "events: {}", response.status());
            let mut events = response.bytes_stream().eventsource();
            while let Some(Ok(event)) = events.next().await {
                let data: Value = serde_json::from_str(&event.data).unwrap();
                seen.send_modify(|seen| {
                    match event.event.as_str() {
                        "text" => seen.text += data["text"].as_str().unwrap(),
                        "preview" => seen.preview += data["text"].as_str().unwrap(),
                        _ => {}
                    }
                    seen.events.push((event.event.clone(), data));
                });
                if event.event == "end" {
                    return;
                }
                pause = FIRST_PAUSE;
                if !event.id.is_empty() {
                    last_id = event.id;
                }
            }
        }
        tokio::time::sleep(pause).await;
        // Each try holds a port for a minute, and a long outage would use them all up.
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}
