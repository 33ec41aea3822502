//! The end of a task's conversation, as text for a session that has to start without it.

use holdover_storage::{Position, RecordError, RunId, RunKey, StorageError, Store};

use super::{Entry, Transcript};

const MAX_HISTORY_BYTES: usize = 24_000;
const MAX_RUNS: i64 = 64;
/// Bounds the search through a log that has many entries and little text.
const MAX_PAGES_PER_RUN: usize = 8;

/// The last messages of the runs before `run`, from the task's run `from_number` on.
pub(crate) async fn history(
    store: &Store,
    run: RunId,
    from_number: i32,
) -> Result<Option<String>, StorageError> {
    let mut text = String::new();
    for (earlier, key) in store.history(run, from_number, MAX_RUNS).await? {
        if text.len() >= MAX_HISTORY_BYTES {
            break;
        }
        match ending(store, earlier, &key).await {
            Err(StorageError::Record(RecordError::Unsupported(_))) => {
                let release = store.run(earlier, None).await?.map(|run| run.summary.release);
                let release = release.unwrap_or_default();
                let log = format!("log of run {earlier}, which needs Holdover {release} or later,");
                return Err(RecordError::Unsupported(log).into());
            }
            ending => text.insert_str(0, &ending?),
        }
    }
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_HISTORY_BYTES));
    Ok(Some(text.split_off(start)).filter(|text| !text.is_empty()))
}

async fn ending(store: &Store, run: RunId, key: &RunKey) -> Result<String, StorageError> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut text = String::new();
    for _ in 0..MAX_PAGES_PER_RUN {
        let before = entries.first().map_or(Position { marks: i64::MAX, text: 0 }, |e| e.start);
        let commits: Vec<Vec<Entry>> = store.log_before(run, key, before).await?.commits;
        entries.splice(..0, commits.into_iter().rev().flatten());
        text = render(&entries);
        let whole = entries.first().is_none_or(|first| first.start == Position::default());
        if whole || text.len() >= MAX_HISTORY_BYTES {
            break;
        }
    }
    Ok(text)
}

fn render(entries: &[Entry]) -> String {
    let mut transcript = Transcript::default();
    transcript.extend(entries.iter().cloned());
    let line = |message: super::Message| match message.call {
        Some(call) => format!("tool {} {}: {}\n", call.tool, call.input, message.text),
        None => format!("{}: {}\n", message.role, message.text),
    };
    transcript.messages.into_iter().map(line).collect()
}
