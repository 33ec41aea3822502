//! Between a machine's values and the sealed records that store them.

use std::sync::Arc;

use holdover_storage::{
    Checkpoint, Fence, Head, Inbox, RecordError, RunKey, SPEC_PART, SessionId, Slot, View,
};
use serde::de::DeserializeOwned;

use super::Spec;
use super::machine::{News, Restored, Writes};
use super::state::State;

/// A checkpoint that is whole and authentic.
pub(crate) struct Opened {
    pub restored: Restored,
    pub news: News,
    pub key: RunKey,
    pub seq: i64,
}

impl Opened {
    pub fn new(fence: Fence, head: &Head) -> Result<Self, RecordError> {
        let key = head.key.clone()?;
        let state = open_state(head)?;
        let part = |number: &i32| Ok((*number, Arc::new(open_part(head, *number)?)));
        let restored = Restored {
            fence,
            lineage: head.lineage,
            spec: Arc::new(open_spec(head)?),
            parts: state.parts.iter().map(part).collect::<Result<_, RecordError>>()?,
            state,
            cursors: head.cursors,
            status: head.status,
            summary: head.summary.clone().opened(&key),
        };
        Ok(Self { restored, news: open_news(&key, &head.inbox)?, key, seq: head.seq })
    }
}

pub(crate) fn open_state(head: &Head) -> Result<State, RecordError> {
    state_in(&head.key.clone()?, head.state.as_deref(), head.seq)
}

/// Opens the state of checkpoint number `seq`.
pub(crate) fn state_in(
    key: &RunKey,
    sealed: Option<&[u8]>,
    seq: i64,
) -> Result<State, RecordError> {
    match sealed {
        Some(state) => key.open(Slot::State, state),
        None if seq == 0 => Ok(State::default()),
        // It had one, so this is no fresh start.
        None => Err(RecordError::Missing(Slot::State.to_string())),
    }
}

pub(crate) fn open_spec(head: &Head) -> Result<Spec, RecordError> {
    open_part(head, SPEC_PART)
}

fn open_part<T: DeserializeOwned>(head: &Head, number: i32) -> Result<T, RecordError> {
    let slot = Slot::Part(number);
    let stored = head.parts.iter().find(|(stored, _)| *stored == number);
    let (_, body) = stored.ok_or_else(|| RecordError::Missing(slot.to_string()))?;
    head.key.clone()?.open(slot, body)
}

pub(super) fn open_news(key: &RunKey, inbox: &Inbox) -> Result<News, RecordError> {
    let control = |(number, body): &(i32, Vec<u8>)| Ok((*number, key.open(Slot::Control, body)?));
    Ok(News {
        stop: inbox.stop.clone(),
        paused: inbox.paused,
        company_budget: inbox.company_budget,
        controls: inbox.controls.iter().map(control).collect::<Result<_, RecordError>>()?,
        next: inbox.next,
        superseded: inbox.superseded,
    })
}

/// Makes checkpoint number `seq` of what a machine has to write.
pub fn seal(
    writes: Writes,
    key: &RunKey,
    fence: Fence,
    session: SessionId,
    seq: i64,
) -> Checkpoint {
    let Writes { cursors, log, .. } = writes;
    let parts = writes.added_parts.iter();
    let decisions = writes.decisions.iter();
    Checkpoint {
        fence,
        seq,
        cursors,
        state: writes.state.map(|state| key.seal(Slot::State, &state)),
        added_parts: parts.map(|(n, part)| (*n, key.seal(Slot::Part(*n), part))).collect(),
        removed_parts: writes.removed_parts,
        log: (!log.is_empty()).then(|| key.seal(Slot::Log(cursors.log), &log)),
        snapshot: writes.snapshot.map(|snapshot| snapshot.seal(key, fence.run, session)),
        view: writes.view.map(|(status, summary, outcome)| {
            let outcome = outcome.map(|outcome| key.seal(Slot::Outcome, &outcome));
            Box::new(View { status, summary: summary.sealed(key), outcome })
        }),
        receipts: writes.receipts,
        decisions: decisions
            .map(|(id, asked)| (*id, key.seal(Slot::Decision(*id), asked)))
            .collect(),
        withdrawn: writes.withdrawn,
        release: writes.release,
    }
}
