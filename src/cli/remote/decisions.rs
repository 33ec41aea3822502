//! Questions and approvals.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::{Value, json};

use super::list::Paging;
use super::{Action, Api, arguments};
use crate::cli::output::{relative, text};
use crate::cli::{Exit, terminal};

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Request {
    Approval { tool: String, input: Value },
    Question { questions: Vec<Question> },
}

#[derive(Deserialize)]
struct Question {
    id: String,
    prompt: String,
    options: Vec<Choice>,
    multiple: bool,
    free_text: bool,
}

#[derive(Deserialize)]
struct Choice {
    id: String,
    label: String,
}

impl Question {
    fn offer(&self) -> String {
        let options = self.options.iter().map(|Choice { id, label }| format!("{id} ({label})"));
        let offers: Vec<_> =
            options.chain(self.free_text.then(|| "your own words".into())).collect();
        format!("{} of: {}", if self.multiple { "any" } else { "one" }, offers.join(", "))
    }

    /// Each value is an option's id or label, or else the one value is free text.
    fn answer(&self, values: &[&str]) -> Result<Value> {
        let option = |value: &&str| {
            let by_id = self.options.iter().find(|option| option.id == *value);
            let by_label = || self.options.iter().find(|it| it.label.eq_ignore_ascii_case(value));
            by_id.or_else(by_label).map(|option| &option.id)
        };
        match (values, values.iter().map(option).collect::<Option<Vec<_>>>()) {
            ([_, ..], Some(options)) => Ok(json!({ "options": options })),
            ([text], None) if self.free_text => Ok(json!({ "text": text })),
            ([_, _, ..], None) if self.free_text => {
                bail!("put your own words in quotes, as one answer")
            }
            _ => bail!(terminal::one_line(&format!("{} takes {}", self.id, self.offer()))),
        }
    }
}

/// What is asked, in full, and then the command that answers it.
pub fn describe(decision: &Value) -> Vec<String> {
    let id = text(&decision["id"]);
    match Request::deserialize(&decision["request"]) {
        Ok(Request::Approval { tool, input }) => vec![
            format!("May {tool} be called with {input}?"),
            format!("Use `holdover approve {id}` or `holdover deny {id}`"),
        ],
        Ok(Request::Question { questions }) => {
            let form = if questions.len() == 1 { "ANSWER" } else { "QUESTION=ANSWER..." };
            let ask = |it: &Question| format!("{}: {} Takes {}.", it.id, it.prompt, it.offer());
            questions
                .iter()
                .map(ask)
                .chain([format!("Use `holdover answer {id} {form}`")])
                .collect()
        }
        Err(_) => vec![text(&decision["request"])],
    }
}

#[derive(Args)]
pub struct Decisions {
    /// Only this run's
    #[arg(long, value_parser = arguments::id)]
    run: Option<String>,
    /// Only this company's
    #[arg(long)]
    company: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

impl Action for Decisions {
    async fn run(self, api: &Api) -> Result<Exit> {
        let filter = [("run", self.run), ("company", self.company)];
        let reply = self.paging.fetch(api, &["v1", "decisions"], &filter, "decisions").await?;
        let entry = |decision: &Value| {
            let [id, run, company] = ["id", "run", "company"].map(|key| text(&decision[key]));
            let age = relative(&decision["created_at"]);
            let lines: Vec<_> =
                describe(decision).iter().map(|it| terminal::one_line(it)).collect();
            format!("{id}  run {run} of {company}, {age}\n  {}", lines.join("\n  "))
        };
        api.list_with(&reply, "decisions", |decisions| {
            terminal::say(decisions.iter().map(entry).collect::<Vec<_>>().join("\n\n"))
        })
    }
}

#[derive(Args)]
struct DecisionId {
    /// The decision's id, from `holdover decisions`
    #[arg(value_parser = arguments::id)]
    decision: String,
}

impl DecisionId {
    fn path(&self) -> [&str; 3] {
        ["v1", "decisions", &self.decision]
    }

    async fn settle(&self, api: &Api, answer: Value, sentence: &str) -> Result<Exit> {
        api.confirm(&api.client.post(&self.path()).body(&answer).send().await?, sentence)
    }
}

#[derive(Args)]
pub struct Answer {
    #[command(flatten)]
    id: DecisionId,
    /// An option's id or label, or your own words. With several questions: QUESTION=ANSWER for each
    #[arg(required = true, value_name = "ANSWER")]
    answers: Vec<String>,
}

impl Action for Answer {
    async fn run(self, api: &Api) -> Result<Exit> {
        let decision = api.client.get(&self.id.path()).send().await?;
        let request = Request::deserialize(&decision["request"]);
        let Request::Question { questions } = request.context("cannot read the question")? else {
            bail!("that is an approval: use `holdover approve` or `holdover deny`");
        };
        let answer = json!({ "answers": answers(&questions, &self.answers)? });
        self.id.settle(api, answer, "Answered.").await
    }
}

fn answers<'a>(questions: &'a [Question], given: &[String]) -> Result<BTreeMap<&'a str, Value>> {
    let mut values = vec![Vec::new(); questions.len()];
    for argument in given {
        let named = questions.iter().enumerate().find_map(|(index, question)| {
            Some((index, argument.strip_prefix(&question.id)?.strip_prefix('=')?))
        });
        ensure!(
            named.is_some() || questions.len() == 1,
            "there are several questions: give QUESTION=ANSWER for each one in `holdover decisions`"
        );
        let (index, value) = named.unwrap_or((0, argument));
        values[index].push(value);
    }
    questions.iter().zip(values).map(|(it, values)| Ok((&*it.id, it.answer(&values)?))).collect()
}

#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    id: DecisionId,
}

impl Action for Approve {
    async fn run(self, api: &Api) -> Result<Exit> {
        self.id.settle(api, json!({ "approve": true }), "Approved.").await
    }
}

#[derive(Args)]
pub struct Deny {
    #[command(flatten)]
    id: DecisionId,
    /// Why, for the agent
    #[arg(long)]
    reason: Option<String>,
}

impl Action for Deny {
    async fn run(self, api: &Api) -> Result<Exit> {
        self.id.settle(api, json!({ "approve": false, "reason": self.reason }), "Denied.").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(given: &[&str]) -> Result<Value, String> {
        let options = json!([{ "id": "r", "label": "Red" }, { "id": "b", "label": "Blue" }]);
        let question = |id, free_text| json!({ "id": id, "prompt": "", "options": options, "multiple": true, "free_text": free_text });
        let questions = json!([question("walls", false), question("door", true)]);
        let questions = Vec::<Question>::deserialize(questions).unwrap();
        let given: Vec<_> = given.iter().map(ToString::to_string).collect();
        answers(&questions, &given).map(|it| json!(it)).map_err(|error| error.to_string())
    }

    #[test]
    fn several_questions_are_answered_by_name() {
        assert_eq!(
            answer(&["walls=r", "door=oak=best", "walls=blue"]).unwrap(),
            json!({ "walls": { "options": ["r", "b"] }, "door": { "text": "oak=best" } })
        );
    }

    #[test]
    fn a_wrong_answer_is_told_what_would_do() {
        let offer = "walls takes any of: r (Red), b (Blue)";
        assert_eq!(answer(&["walls=green", "door=r"]).unwrap_err(), offer);
        assert_eq!(answer(&["door=r"]).unwrap_err(), offer);
        assert!(answer(&["walls=r", "door=dark", "door=oak"]).unwrap_err().contains("in quotes"));
        assert!(answer(&["r"]).unwrap_err().contains("QUESTION=ANSWER"));
    }
}
