//! A run's log, as server-sent events and as a transcript.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use actix_web::http::header;
use actix_web::web::{Bytes, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use futures::future::{Either, select};
use futures::{Stream, StreamExt, TryStreamExt};
use holdover_actors::log::{Body, Cursor, Entry, Follow, Mark, Transcript, Update};
use holdover_storage::RunId;
use serde::Deserialize;
use serde_json::json;

use super::auth::Caller;
use super::problem::{Code, Problem};
use super::view::{CountsView, RunView};
use super::{Reply, Shared, input};

/// Well inside the idle timeout of the usual proxies.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
    after: Option<String>,
    follow: Option<bool>,
}

pub(super) async fn follow(
    api: Shared,
    request: HttpRequest,
    run: Path<RunId>,
    query: Query<EventsQuery>,
) -> Reply {
    // Subscribed before the token is checked, so that no revocation falls in between.
    let mut revocations = api.controller.revocations();
    let record = Caller::of(&api, &request).await?.run(&api, *run).await?;
    record.key.clone()?;
    let last_event = request.headers().get("last-event-id").map(|id| id.to_str().unwrap_or("?"));
    let after = input::cursor(last_event.or(query.after.as_deref()))?.unwrap_or_default();
    let follow = Follow { after, live: query.follow.unwrap_or(true), as_owner: false };

    let updates = api.controller.follow(record, follow);
    let cut = async move {
        loop {
            tokio::select! {
                () = api.closing.cancelled() => {
                    return Problem::new(Code::Draining, "This server is exiting. Reconnect.");
                }
                _ = revocations.changed() => if let Err(problem) = Caller::of(&api, &request).await {
                    return problem;
                },
            }
        }
    };
    let events = async_stream::stream! {
        let (mut updates, mut cut, mut cursor) = (pin!(updates), pin!(cut), after);
        // Said aloud, so that a stream which was cut short cannot pass for a whole one.
        let problem = loop {
            match select(&mut cut, updates.next()).await {
                Either::Left((problem, _)) => break problem,
                Either::Right((Some(Ok(update)), _)) => yield encode(update, &mut cursor),
                Either::Right((Some(Err(error)), _)) => break error.into(),
                Either::Right((None, _)) => return,
            }
        };
        yield format!("event: problem\ndata: {}\n\n", problem.document());
    };
    let events = with_heartbeat(events, ":\n\n", KEEP_ALIVE);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        // nginx would otherwise hold the text back.
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events))
}

/// Sends `beat` at once, which flushes the headers, and then whenever `chunks` is quiet.
pub(super) fn with_heartbeat(
    chunks: impl Stream<Item = String>,
    beat: &'static str,
    interval: Duration,
) -> impl Stream<Item = Result<Bytes, Infallible>> {
    async_stream::stream! {
        let mut chunks = pin!(chunks);
        yield Ok(Bytes::from(beat));
        loop {
            match tokio::time::timeout(interval, chunks.next()).await {
                Ok(Some(chunk)) => yield Ok(Bytes::from(chunk)),
                Ok(None) => break,
                Err(_) => yield Ok(Bytes::from(beat)),
            }
        }
    }
}

/// JSON has no raw line breaks, so no agent text can begin a field or an event of its own.
fn encode(update: Update, cursor: &mut Cursor) -> String {
    let event = |name: &str, id: Cursor, data| format!("id: {id}\nevent: {name}\ndata: {data}\n\n");
    let entries = match update {
        Update::End(record) => return event("end", *cursor, json!(RunView::from(*record))),
        Update::Entries(entries) => entries,
    };
    let encode = |entry: Entry| {
        *cursor = Cursor(entry.end());
        let (name, data) = match entry.body {
            Body::Text { message, text } => ("text", json!({ "message": message, "text": text })),
            Body::Preview { message, text } => {
                ("preview", json!({ "message": message, "text": text }))
            }
            Body::Mark { at, mark } => {
                let mut data = match &mark {
                    Mark::Usage(counts) => json!(CountsView::from(*counts)),
                    mark => json!(mark),
                };
                data.as_object_mut().map(|fields| fields.remove("type"));
                data["at"] = json!(at);
                (mark.into(), data)
            }
        };
        event(name, *cursor, data)
    };
    entries.into_iter().map(encode).collect()
}

pub(super) async fn transcript(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    let so_far = Follow { after: Cursor::default(), live: false, as_owner: false };
    let mut updates = pin!(api.controller.follow(caller.run(&api, *run).await?, so_far));
    let mut transcript = Transcript::default();
    while let Some(Update::Entries(entries)) = updates.try_next().await? {
        transcript.extend(entries);
    }
    Ok(HttpResponse::Ok().json(transcript))
}
