//! A run's transcript, which is sent a page of the log at a time, however long it is.
//!
//! A message stands where it began, but its text or its result can come after later messages. So
//! the log is read twice: once to learn where each message ends, and once to send them.

use std::collections::HashMap;
use std::mem::take;
use std::pin::pin;

use actix_web::http::header::ContentType;
use actix_web::web::{Bytes, Path};
use actix_web::{HttpRequest, HttpResponse};
use futures::TryStreamExt;
use holdover_actors::log::{Body, Cursor, Entry, Mark, Role, Transcript};
use holdover_protocol::JsonText;
use holdover_storage::{CallId, Position, RunId, RunRecord};
use serde_json::json;

use super::problem::Problem;
use super::viewer::Viewer;
use super::{Api, Reply, Shared};

impl Api {
    /// All of it at once, for the library.
    pub(crate) async fn transcript(&self, record: RunRecord) -> Result<Transcript, Problem> {
        let mut pages = pin!(self.log_so_far(record, Cursor::default()));
        let mut transcript = Transcript::default();
        while let Some(entries) = pages.try_next().await? {
            transcript.extend(entries);
        }
        Ok(transcript)
    }
}

pub(super) async fn show(api: Shared, request: HttpRequest, run: Path<RunId>) -> Reply {
    let (viewer, record) = Viewer::admit(&api, request, *run).await?;
    let seat = viewer.take_seat()?;
    let (mut outline, mut first_page) = (Outline::default(), None);
    let mut pages = pin!(api.log_so_far(record.clone(), Cursor::default()));
    while let Some(entries) = pages.try_next().await? {
        outline.note(&entries);
        // Most logs have no other, and so are read once.
        first_page.get_or_insert(entries);
    }

    // An error breaks the connection, and leaves the JSON unclosed.
    let json = async_stream::try_stream! {
        let _seat = seat;
        let mut writer = Writer::new(outline);
        yield Bytes::from(Writer::OPENING);
        let mut chunk = writer.write(first_page.unwrap_or_default());
        let is_finished = record.status.is_final();
        let mut pages = pin!(api.log_so_far(record, Cursor(writer.read)));
        while !writer.has_all() {
            let Some(entries) = pages.try_next().await? else { break };
            // An empty chunk would end the body.
            if !chunk.is_empty() {
                yield Bytes::from(chunk);
            }
            chunk = writer.write(entries);
        }
        // Only an unfinished run can have less than it had: text that its owner had not committed.
        if is_finished && !writer.has_all() {
            Err(Problem::not_found("run"))?;
        }
        yield Bytes::from(chunk + &writer.finish());
    };
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming::<_, Problem>(json))
}

/// A message that can be made of several entries.
#[derive(PartialEq, Eq, Hash)]
enum MessageId {
    Agent(u32),
    Tool(CallId),
}

impl MessageId {
    fn of(entry: &Entry) -> Option<Self> {
        match &entry.body {
            Body::Text { message, .. } => Some(Self::Agent(*message)),
            Body::Mark {
                mark: Mark::ToolCall { call, .. } | Mark::ToolResult { call, .. },
                ..
            } => Some(Self::Tool(*call)),
            _ => None,
        }
    }
}

/// Where the log ends, and where each of its messages does.
#[derive(Default)]
struct Outline {
    end: Position,
    message_ends: HashMap<MessageId, Position>,
}

impl Outline {
    fn note(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.end = entry.end();
            self.message_ends.extend(MessageId::of(entry).map(|id| (id, self.end)));
        }
    }
}

/// Makes the JSON of a [`Transcript`]: [`Self::OPENING`], what [`Self::write`] gives for each page,
/// and what [`Self::finish`] gives. It keeps only the messages that wait behind an incomplete one.
struct Writer {
    outline: Outline,
    read: Position,
    /// Its messages are emptied as they are written.
    transcript: Transcript,
    /// Where each of those messages is complete.
    ends: Vec<Position>,
    written: usize,
    /// The next message is the agent's, and is written up to the middle of its text.
    in_text: bool,
}

impl Writer {
    const OPENING: &str = r#"{"messages":["#;

    fn new(outline: Outline) -> Self {
        let (read, transcript, ends) = Default::default();
        Self { outline, read, transcript, ends, written: 0, in_text: false }
    }

    /// What an unfinished run has logged since the outline was made is left out.
    fn has_all(&self) -> bool {
        Cursor(self.read).has_reached(self.outline.end)
    }

    fn write(&mut self, entries: Vec<Entry>) -> String {
        for entry in entries {
            if self.has_all() {
                break;
            }
            self.read = entry.end();
            let end = MessageId::of(&entry).and_then(|id| self.outline.message_ends.get(&id));
            self.transcript.extend([entry]);
            self.ends.resize(self.transcript.messages.len(), *end.unwrap_or(&self.read));
        }
        self.write_up_to(self.read)
    }

    fn finish(mut self) -> String {
        let rest = self.write_up_to(Position { marks: i64::MAX, text: i64::MAX });
        match &self.transcript.gaps[..] {
            [] => rest + "]}",
            gaps => format!(r#"{rest}],"gaps":{}}}"#, json!(gaps)),
        }
    }

    /// Gives the messages that are complete at `position`, and the agent's text so far in the next.
    fn write_up_to(&mut self, position: Position) -> String {
        let mut json = String::new();
        while let Some(message) = self.transcript.messages.get_mut(self.written) {
            let is_complete = Cursor(position).has_reached(self.ends[self.written]);
            let comma = if self.written == 0 { "" } else { "," };
            if message.role == Role::Agent {
                if !self.in_text {
                    json.extend([comma, r#"{"role":"agent","text":""#]);
                }
                let quoted = JsonText::of(&take(&mut message.text)).to_string();
                json.extend([&quoted[1..quoted.len() - 1], if is_complete { "\"}" } else { "" }]);
                self.in_text = !is_complete;
            } else if is_complete {
                json.extend([comma, &JsonText::of(message).to_string()]);
                (message.text, message.call) = Default::default();
            }
            if !is_complete {
                break;
            }
            self.written += 1;
        }
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(bodies: impl IntoIterator<Item = Body>) -> Vec<Entry> {
        let place = |end: &mut Position, body| {
            let entry = Entry { start: *end, body };
            *end = entry.end();
            Some(entry)
        };
        bodies.into_iter().scan(Position::default(), place).collect()
    }

    fn text(message: u32, text: &str) -> Body {
        Body::Text { message, text: text.into() }
    }

    fn mark(mark: Mark) -> Body {
        Body::Mark { at: jiff::Timestamp::UNIX_EPOCH, mark }
    }

    fn writer_of(entries: &[Entry]) -> Writer {
        let mut outline = Outline::default();
        outline.note(entries);
        Writer::new(outline)
    }

    #[test]
    fn it_is_the_whole_transcript_wherever_the_pages_and_the_log_end() {
        let [slow, quick, unanswered] = [(); 3].map(|()| CallId::generate());
        let call =
            |call| mark(Mark::ToolCall { call, tool: "pay".into(), input: json!([1]).into() });
        let result = |call, is_error| {
            mark(Mark::ToolResult {
                call,
                tool: "pay".into(),
                result: json!("paid").into(),
                is_error,
            })
        };
        let entries = log([
            mark(Mark::Prompt { text: "Pay.".into() }),
            text(1, "\"€\\"),
            call(unanswered),
            call(slow),
            text(1, "\0\n"),
            mark(Mark::Gap { first: 1, last: 2 }),
            call(quick),
            text(2, "b"),
            result(quick, true),
            mark(Mark::Steer { text: "Hurry.".into() }),
            result(slow, false),
            text(2, "c"),
        ]);
        for outlined in (0..=entries.len()).map(|length| &entries[..length]) {
            let mut whole = Transcript::default();
            whole.extend(outlined.to_vec());
            for page in 1..=entries.len() {
                let (mut writer, mut json) = (writer_of(outlined), Writer::OPENING.to_owned());
                json.extend(entries.chunks(page).map(|page| writer.write(page.to_vec())));
                assert_eq!(json + &writer.finish(), json!(whole).to_string());
            }
        }
    }

    #[test]
    fn neither_a_long_message_nor_a_call_without_a_result_is_kept() {
        let call =
            Mark::ToolCall { call: CallId::generate(), tool: "pay".into(), input: json!(1).into() };
        let entries = log([mark(call), text(1, "a"), text(1, "b"), text(2, "c"), text(2, "d")]);
        let mut writer = writer_of(&entries);
        for entry in entries {
            writer.write(vec![entry]);
            let kept = &writer.transcript.messages;
            assert!(kept.iter().all(|it| it.text.is_empty() && it.call.is_none()), "{kept:?}");
        }
    }
}
