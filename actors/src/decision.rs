//! What a run asks of people, and what they may say to it.

use std::collections::BTreeMap;

use holdover_protocol::question::{self, AnswerMode, Choice};
use holdover_storage::DecisionId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::goal::GoalChange;
use crate::hold::Action;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "DecisionRequest")]
pub enum Request {
    Approval { tool: String, input: Value },
    Question { questions: Vec<Question> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Question {
    pub id: String,
    pub prompt: String,
    pub options: Vec<Choice>,
    pub multiple: bool,
    pub free_text: bool,
}

impl From<&question::Question> for Question {
    fn from(asked: &question::Question) -> Self {
        let custom = asked.custom_answer.as_ref().is_some_and(|custom| custom.enabled);
        Self {
            id: asked.id.clone(),
            prompt: asked.prompt.clone(),
            options: asked.options.clone(),
            multiple: asked.answer_mode == AnswerMode::MultiSelect,
            free_text: custom || asked.options.is_empty(),
        }
    }
}

/// `approve` for an approval, `answers` for a question.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approve: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<String, Reply>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Request {
    /// Checks an answer against what was offered.
    pub fn check(&self, answer: &Answer) -> Result<(), String> {
        match self {
            Self::Approval { .. } if answer.approve.is_some() && answer.answers.is_empty() => {
                Ok(())
            }
            Self::Approval { .. } => Err("An approval takes \"approve\": true or false.".into()),
            Self::Question { .. } if answer.approve.is_some() || answer.reason.is_some() => {
                Err("A question takes \"answers\", by question id.".into())
            }
            Self::Question { questions } => {
                let asked = |id: &&String| questions.iter().any(|question| question.id == **id);
                if let Some(id) = answer.answers.keys().find(|id| !asked(id)) {
                    return Err(format!("There is no question {id:?}."));
                }
                questions.iter().try_for_each(|question| {
                    let checked = question.check(answer.answers.get(&question.id));
                    checked.map_err(|problem| format!("Question {:?} {problem}.", question.id))
                })
            }
        }
    }
}

impl Question {
    fn check(&self, reply: Option<&Reply>) -> Result<(), String> {
        let Reply { options, text } = reply.ok_or("has no answer")?;
        let offered: Vec<_> = self.options.iter().map(|option| &option.id).collect();
        let chosen = offered.iter().filter(|id| options.contains(id)).count();
        match (options.len(), text) {
            (0, Some(text)) if self.free_text && !text.trim().is_empty() => Ok(()),
            (0, Some(_)) if !self.free_text => Err("takes no free text".into()),
            (0, _) => Err("has no answer".into()),
            (_, Some(_)) => Err("takes options or text, not both".into()),
            (2.., None) if !self.multiple => Err("takes one option".into()),
            (given, None) if given != chosen => Err(format!("offers {offered:?}, each once")),
            (_, None) => Ok(()),
        }
    }
}

impl Answer {
    /// The answer as a Runner takes it.
    pub(crate) fn to_wire(&self, questions: &[question::Question]) -> question::Response {
        let answer = |asked: &question::Question| {
            let reply = self.answers.get(&asked.id).cloned().unwrap_or_default();
            let (text, custom_text) = match asked.answer_mode {
                AnswerMode::Text => (reply.text, None),
                AnswerMode::SingleSelect | AnswerMode::MultiSelect => (None, reply.text),
            };
            let answer = question::Answer { selected_option_ids: reply.options, text, custom_text };
            (asked.id.clone(), answer)
        };
        question::Response::new(questions.iter().map(answer).collect())
    }
}

/// A row that the run's owner acts on once, whichever server stored it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Steer {
        text: String,
    },
    Answer {
        decision: DecisionId,
        answer: Answer,
    },
    Goal(GoalChange),
    /// `hold_since` ties it to the hold that the operator saw.
    Resolve {
        action: Action,
        hold_since: Timestamp,
    },
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_must_be_one_that_was_offered() {
        let request: Request = serde_json::from_value(json!({"kind": "question", "questions": [{
            "id": "color", "prompt": "?", "multiple": false, "free_text": false,
            "options": [{"id": "red", "label": "Red"}, {"id": "blue", "label": "Blue"}],
        }]}))
        .unwrap();
        let check = |answer| request.check(&serde_json::from_value(answer).unwrap());
        let color = |reply| json!({"answers": {"color": reply}});

        assert_eq!(check(color(json!({"options": ["red"]}))), Ok(()));
        for (answer, problem) in [
            (color(json!({"options": ["green"]})), "offers"),
            (color(json!({"options": ["red", "blue"]})), "takes one option"),
            (color(json!({"text": "green"})), "takes no free text"),
            (json!({}), "has no answer"),
            (json!({"answers": {"size": {"text": "L"}}}), "no question \"size\""),
            (json!({"approve": true}), "takes \"answers\""),
        ] {
            let error = check(answer).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
