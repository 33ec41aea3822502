//! Sealing the parts of a run's summary that can quote an environment or an agent.

use std::mem::replace;

use serde::{Deserialize, Serialize};

use crate::{RunKey, Slot, Summary};

/// Stands in the clear for a sealed sentence, and is what a server without the key shows.
const SEALED: &str = "(sealed)";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct SealedText {
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<String>,
}

impl Summary {
    /// As it is stored: with its hold's message, its remedy and the agent's id for its session
    /// sealed.
    pub fn sealed(mut self, key: &RunKey) -> Self {
        let text = SealedText {
            hold: self.hold.as_mut().map(|hold| replace(&mut hold.message, SEALED.into())),
            remedy: self.waiting.as_mut().map(|wait| replace(&mut wait.remedy, SEALED.into())),
            session: self.runner.as_mut().and_then(|runner| runner.provider_session.take()),
        };
        let seal = || const_hex::encode(key.seal(Slot::Summary, &text));
        self.sealed_text = (text != SealedText::default()).then(seal);
        self
    }

    /// Undoes [`Self::sealed`]. Text that cannot be opened stays sealed, as the rest is still of
    /// use.
    pub fn opened(mut self, key: &RunKey) -> Self {
        let record = self.sealed_text.take().and_then(|hex| const_hex::decode(hex).ok());
        let text = record.and_then(|record| key.open(Slot::Summary, &record).ok());
        let Some(SealedText { hold, remedy, session }) = text else { return self };
        put_back(self.hold.as_mut().map(|hold| &mut hold.message), hold);
        put_back(self.waiting.as_mut().map(|wait| &mut wait.remedy), remedy);
        if let Some(runner) = &mut self.runner {
            runner.provider_session = session;
        }
        self
    }
}

/// A run that was parked since has a newer hold, in the clear, which stays.
fn put_back(place: Option<&mut String>, sentence: Option<String>) {
    if let (Some(place), Some(sentence)) = (place.filter(|place| *place == SEALED), sentence) {
        *place = sentence;
    }
}
