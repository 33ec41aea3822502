//! An agent's questions and their answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub id: String,
    pub prompt: String,
    pub answer_mode: AnswerMode,
    #[serde(default)]
    pub options: Vec<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_answer: Option<CustomAnswer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerMode {
    SingleSelect,
    MultiSelect,
    #[serde(other)]
    Text,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Choice {
    pub id: String,
    pub label: String,
}

/// Whether a question with options also takes free text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CustomAnswer {
    pub enabled: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selected_option_ids: Vec<String>,
    /// For a question without options.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// In place of an option.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_text: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    schema: String,
    /// By question id.
    pub answers: BTreeMap<String, Answer>,
}

/// Something that an agent asks permission to do. It travels as a question with two options, so that a
/// controller which knows only questions can answer it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    pub title: String,
    pub details: Value,
}

impl Permission {
    const QUESTION: &str = "permission";
    const ALLOW: &str = "allow";
    const DENY: &str = "deny";

    pub fn question(&self) -> Question {
        let options = [(Self::ALLOW, "Allow"), (Self::DENY, "Deny")];
        Question {
            id: Self::QUESTION.into(),
            prompt: self.title.clone(),
            answer_mode: AnswerMode::SingleSelect,
            options: options
                .map(|(id, label)| Choice { id: id.into(), label: label.into() })
                .into(),
            custom_answer: None,
        }
    }

    pub fn response(granted: bool) -> Response {
        let option = if granted { Self::ALLOW } else { Self::DENY };
        let answer = Answer { selected_option_ids: vec![option.into()], ..Answer::default() };
        Response::new([(Self::QUESTION.into(), answer)].into())
    }

    pub fn is_granted(response: &Response) -> bool {
        let answer = response.answers.get(Self::QUESTION);
        answer.is_some_and(|answer| answer.selected_option_ids == [Self::ALLOW])
    }
}

impl Response {
    pub fn new(answers: BTreeMap<String, Answer>) -> Self {
        Self { schema: "paperclip.question_response.v1".into(), answers }
    }
}
