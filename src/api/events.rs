//! Following a run: as server-sent events, or only for its end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use actix_web::http::header;
use actix_web::web::{Bytes, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use futures::future::{Either, select};
use futures::{Stream, StreamExt, TryStreamExt};
use holdover_actors::log::{Body, Cursor, Entry, Follow, Mark, Update};
use holdover_config::inline_schema;
use holdover_protocol::JsonText;
use holdover_storage::{Position, RunId, RunRecord, StorageError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::auth::Caller;
use super::problem::{Code, Problem};
use super::view::{CountsView, RunView};
use super::viewer::Viewer;
use super::{Api, Reply, Shared, input};

/// Well inside the idle timeout of the usual proxies.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const DEFAULT_WAIT_SECONDS: u64 = 30;
const MAX_WAIT_SECONDS: u64 = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
    /// The id of the last event that was seen.
    after: Option<String>,
    /// With `false`, the stream closes after what there is so far.
    follow: Option<bool>,
}

pub(super) struct EventsHeaders;
inline_schema!(EventsHeaders, { "properties": { "Last-Event-ID": {
    "description": "The same as `after`, and it wins.", "type": "string",
}}});

pub(super) async fn follow(
    api: Shared,
    request: HttpRequest,
    run: Path<RunId>,
    query: Query<EventsQuery>,
) -> Reply {
    let (viewer, record) = Viewer::admit(&api, request.clone(), *run).await?;
    record.key.clone()?;
    let last_event = request.headers().get("last-event-id").map(|id| id.to_str().unwrap_or("?"));
    let after = last_event.filter(|id| !id.is_empty()).or(query.after.as_deref());
    let after = input::cursor(after)?.unwrap_or_default();
    let follow = Follow { after, live: query.follow.unwrap_or(true), as_owner: false };

    let seat = viewer.take_seat()?;
    let updates = api.controller.follow(record, follow);
    // A task of its own, because this stream is not polled while its viewer does not read, and a
    // check of the token that stopped halfway would keep its database connection.
    let mut dismissed = AbortOnDropHandle::new(actix::spawn(viewer.dismissed()));
    let events = async_stream::stream! {
        let _seat = seat;
        let (mut updates, mut cursor) = (pin!(updates), after);
        // It is sent as an event, so that a stream which was cut short cannot pass for a whole one.
        let problem = loop {
            match select(&mut dismissed, updates.next()).await {
                Either::Left((problem, _)) => break problem.unwrap_or_else(|_| Problem::exiting()),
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
        // nginx, or an application's compression, would otherwise hold the text back.
        .insert_header(header::ContentEncoding::Identity)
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

/// To be appended to the agent's message of that number.
#[derive(Serialize, JsonSchema)]
pub(super) struct Text {
    message: u32,
    text: String,
}

#[derive(Serialize)]
struct Timed {
    at: jiff::Timestamp,
    #[serde(flatten)]
    fields: BTreeMap<String, Box<RawValue>>,
}

/// JSON has no raw line breaks, so no agent text can begin a field or an event of its own.
fn encode(update: Update, cursor: &mut Cursor) -> String {
    let event = |name: &str, id: Cursor, data: JsonText| {
        format!("id: {id}\nevent: {name}\ndata: {data}\n\n")
    };
    let entries = match update {
        Update::End(record) => return event("end", *cursor, json!(RunView::from(*record)).into()),
        Update::Entries(entries) => entries,
    };
    let encode = |entry: Entry| {
        *cursor = Cursor(entry.end());
        let (name, data) = match entry.body {
            Body::Text { message, text } => ("text", JsonText::of(&Text { message, text })),
            Body::Preview { message, text } => ("preview", JsonText::of(&Text { message, text })),
            Body::Mark { at, mark } => {
                let data = match &mark {
                    Mark::Usage(counts) => JsonText::of(&CountsView::from(*counts)),
                    mark => JsonText::of(mark),
                };
                // Only the top level is taken apart, as a tool's result can be large.
                let mut fields: BTreeMap<String, Box<RawValue>> = data.parse().unwrap_or_default();
                fields.remove("type");
                (mark.into(), JsonText::of(&Timed { at, fields }))
            }
        };
        event(name, *cursor, data)
    };
    entries.into_iter().map(encode).collect()
}

impl Api {
    /// The entries that the run's log has after `after` by now, a page at a time.
    pub(super) fn log_so_far(
        &self,
        record: RunRecord,
        after: Cursor,
    ) -> impl Stream<Item = Result<Vec<Entry>, StorageError>> + use<> {
        let follow = Follow { after, live: false, as_owner: false };
        self.controller.follow(record, follow).try_filter_map(async |update| match update {
            Update::Entries(entries) => Ok(Some(entries)),
            Update::End(_) => Ok(None),
        })
    }

    /// Follows from past the end of any log, so that nothing of it is read or relayed.
    pub(crate) async fn finished(&self, record: RunRecord) -> Result<RunRecord, Problem> {
        if record.status.is_final() {
            return Ok(record);
        }
        let after = Cursor(Position { marks: i64::MAX, text: i64::MAX });
        let follow = Follow { after, live: true, as_owner: false };
        let mut updates = pin!(self.controller.follow(record, follow));
        while let Some(update) = updates.try_next().await? {
            if let Update::End(record) = update {
                return Ok(*record);
            }
        }
        Err(Problem::not_found("run"))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitQuery {
    /// How long to wait at most. By default, 30.
    #[schemars(range(max = MAX_WAIT_SECONDS))]
    seconds: Option<u64>,
}

pub(super) async fn wait(
    api: Shared,
    request: HttpRequest,
    run: Path<RunId>,
    query: Query<WaitQuery>,
) -> Reply {
    let (viewer, record) = Viewer::admit(&api, request, *run).await?;
    let seconds = query.seconds.unwrap_or(DEFAULT_WAIT_SECONDS);
    if seconds > MAX_WAIT_SECONDS {
        return Err(Problem::invalid(format!("seconds: give 0 to {MAX_WAIT_SECONDS}.")));
    }
    let _seat = viewer.take_seat()?;
    let waited = tokio::select! {
        finished = api.finished(record) => finished.map(Some),
        problem = viewer.dismissed() => Err(problem),
        () = tokio::time::sleep(Duration::from_secs(seconds)) => Ok(None),
    };
    let record = match waited {
        Ok(Some(finished)) => finished,
        Err(problem) if problem.code() != Code::Draining => return Err(problem),
        // The caller asks again, and so reaches a server that is staying.
        _ => Caller::Operator.run(&api, *run).await?,
    };
    Ok(HttpResponse::Ok()
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(RunView::from(record)))
}
