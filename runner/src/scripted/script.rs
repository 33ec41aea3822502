//! Reads a prompt as a list of steps.

use std::time::Duration;

use holdover_protocol::event::Tokens;
use serde_json::{Value, json};

use super::scan::{arguments, is_at_end, is_break, json_argument, line, text, word};

const MAX_DELTAS: u64 = 1_000_000;
const MAX_MILLISECONDS: u64 = 24 * 60 * 60 * 1000;
const MAX_TOKENS: u64 = 1_000_000_000_000;
const MAX_COST_USD: f64 = 1_000_000.0;
const MAX_NAME_BYTES: usize = 255;

/// How much of a bad step its error quotes.
const QUOTED_BYTES: usize = 200;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// `gate` is a file's name, and how many deltas come before it.
    Say {
        deltas: u64,
        gate: Option<(String, u64)>,
    },
    /// A message, as its deltas.
    Text(Vec<String>),
    Pace(Duration),
    Sleep(Duration),
    Gate(String),
    Touch(String),
    Tool {
        name: String,
        input: Value,
    },
    Echo,
    Ask,
    Usage(Tokens),
    Finish(String),
    Block(String),
    Fail(String),
    Hang,
    Steered,
    Activity(String),
    Plan(Vec<String>),
    History,
}

enum Unparsed {
    UnknownWord,
    /// Holds the form that the step should have had.
    Arguments(&'static str),
}

/// A step that does not parse becomes a last step that fails the turn.
pub fn parse(prompt: &str) -> Vec<Step> {
    let block = prompt.strip_prefix("<context>\n").and_then(|rest| rest.split_once("</context>\n"));
    let (context, prompt) = block.unwrap_or(("", prompt));
    let mut steps = Vec::new();
    let mut rest = prompt;
    loop {
        rest = rest.trim_start_matches(is_break);
        if rest.is_empty() && !steps.is_empty() {
            return steps;
        }
        let source = rest;
        let problem = match step(&mut rest, context) {
            Ok(step) => {
                steps.push(step);
                continue;
            }
            Err(Unparsed::UnknownWord) if steps.is_empty() => return free_text(prompt),
            Err(Unparsed::UnknownWord) => "there is no such step".into(),
            Err(Unparsed::Arguments(form)) => format!("expected `{form}`, within its limits"),
        };
        let source = line(&mut { source });
        let quoted = &source[..source.floor_char_boundary(QUOTED_BYTES)];
        steps.push(Step::Fail(format!(
            "cannot read step {} (`{quoted}`): {problem}",
            steps.len() + 1
        )));
        return steps;
    }
}

fn step(rest: &mut &str, context: &str) -> Result<Step, Unparsed> {
    let (step, form) = match word(rest) {
        "say" => (say(&arguments(rest)), "say N [gate NAME after K]"),
        "text" => (text(rest).map(|text| Step::Text(words(&text))), "text WORDS"),
        "pace" => (milliseconds(line(rest)).map(Step::Pace), "pace MS"),
        "sleep" => (milliseconds(line(rest)).map(Step::Sleep), "sleep MS"),
        "gate" => (file_name(line(rest)).map(Step::Gate), "gate NAME"),
        "touch" => (file_name(line(rest)).map(Step::Touch), "touch NAME"),
        "tool" => (tool(rest), "tool NAME [JSON]"),
        "usage" => (usage(&arguments(rest)), "usage IN OUT [COST_USD]"),
        "finish" => return Ok(Step::Finish(text(rest).unwrap_or("Finished.".into()))),
        "block" => return Ok(Step::Block(text(rest).unwrap_or("Blocked.".into()))),
        "fail" => return Ok(Step::Fail(text(rest).unwrap_or("The script failed.".into()))),
        "echo" => (line(rest).is_empty().then_some(Step::Echo), "echo"),
        "ask" => (line(rest).is_empty().then_some(Step::Ask), "ask"),
        "hang" => (line(rest).is_empty().then_some(Step::Hang), "hang"),
        "steered" => (line(rest).is_empty().then_some(Step::Steered), "steered"),
        "history" => (line(rest).is_empty().then_some(Step::History), "history"),
        "activity" => (text(rest).map(Step::Activity), "activity WORDS"),
        "plan" => {
            let entries = |text: String| text.split(',').map(|it| it.trim().into()).collect();
            (text(rest).map(entries).map(Step::Plan), "plan WORDS")
        }
        "context" => (line(rest).is_empty().then(|| Step::Text(words(context))), "context"),
        _ => return Err(Unparsed::UnknownWord),
    };
    step.ok_or(Unparsed::Arguments(form))
}

fn say(arguments: &[&str]) -> Option<Step> {
    let deltas = number(arguments.first()?, MAX_DELTAS)?;
    let gate = match arguments {
        [_] => None,
        [_, "gate", name, "after", after] => Some((file_name(name)?, number(after, deltas)?)),
        _ => return None,
    };
    Some(Step::Say { deltas, gate })
}

fn tool(rest: &mut &str) -> Option<Step> {
    let name = Some(word(rest)).filter(|name| !name.is_empty())?.to_owned();
    let input = if is_at_end(rest) { json!({}) } else { json_argument(rest)? };
    Some(Step::Tool { name, input })
}

fn usage(arguments: &[&str]) -> Option<Step> {
    let (input, output, cost) = match *arguments {
        [input, output] => (input, output, "0"),
        [input, output, cost] => (input, output, cost),
        _ => return None,
    };
    Some(Step::Usage(Tokens {
        input_tokens: number(input, MAX_TOKENS)?,
        output_tokens: number(output, MAX_TOKENS)?,
        provider_cost_usd: cost.parse().ok().filter(|it| (0.0..=MAX_COST_USD).contains(it))?,
        ..Tokens::default()
    }))
}

fn free_text(prompt: &str) -> Vec<Step> {
    let mut deltas = words("Hello! You asked: ");
    deltas.push(format!("\"{}\". ", prompt.trim()));
    deltas.extend(words(
        "This is Holdover's scripted agent, so no model has read that and nothing was spent. \
         I take my time over these words, which lets you restart the server while I write. \
         Give me steps such as `say 100; finish`, and I will follow them.",
    ));
    let usage = Tokens {
        input_tokens: prompt.split_whitespace().count().max(1) as u64,
        output_tokens: deltas.len() as u64,
        ..Tokens::default()
    };
    vec![
        Step::Pace(Duration::from_millis(40)),
        Step::Text(deltas),
        Step::Usage(usage),
        Step::Finish("Replied to the prompt.".into()),
    ]
}

/// Each word with the spacing after it.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let next = rest.trim_start().trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
        words.push(rest[..rest.len() - next.len()].to_owned());
        rest = next;
    }
    words
}

fn number(text: &str, max: u64) -> Option<u64> {
    text.parse().ok().filter(|number| *number <= max)
}

fn milliseconds(text: &str) -> Option<Duration> {
    number(text, MAX_MILLISECONDS).map(Duration::from_millis)
}

/// A name that cannot leave the workspace.
fn file_name(name: &str) -> Option<String> {
    let plain = !["", ".", ".."].contains(&name)
        && name.len() <= MAX_NAME_BYTES
        && !name.contains(|c: char| c == '/' || c == '\0' || c.is_whitespace());
    plain.then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(deltas: &[&str]) -> Step {
        Step::Text(deltas.iter().map(|delta| delta.to_string()).collect())
    }

    #[test]
    fn a_separator_inside_json_belongs_to_it() {
        let tool = |input| Step::Tool { name: "t".into(), input };
        assert_eq!(
            parse(
                "tool t {\"a\":\n\"x;y\"} ; tool t\r\ntool t 5;;text \" a;  b\\n\"; finish \"c;d\""
            ),
            [
                tool(json!({ "a": "x;y" })),
                tool(json!({})),
                tool(json!(5)),
                message(&[" a;  ", "b\n"]),
                Step::Finish("c;d".into()),
            ]
        );
    }

    #[test]
    fn text_that_is_not_one_json_string_stands_as_written() {
        assert_eq!(
            parse("text \"Hi\",  she said; text 12\nfinish\n\"x\"").get(..3).unwrap(),
            [
                message(&["\"Hi\",  ", "she ", "said"]),
                message(&["12"]),
                Step::Finish("Finished.".into())
            ]
        );
    }

    #[test]
    fn bad_arguments_fail_the_turn_and_name_the_step() {
        for bad in [
            "say",
            "say -1",
            "say 1000001",
            "say 2 gate g after 3",
            "gate ../up",
            "touch ..",
            "touch a b",
            "sleep 86400001",
            "usage 1",
            "usage 1 1 NaN",
            "tool",
            "tool t {",
            "tool t {} more",
            "echo this",
            "text",
        ] {
            let steps = parse(&format!("ask; {bad}; ask"));
            let [Step::Ask, Step::Fail(reason)] = &steps[..] else { panic!("{bad}: {steps:?}") };
            assert!(reason.contains(&format!("step 2 (`{bad}`)")), "{reason}");
        }
    }

    #[test]
    fn a_context_block_is_not_part_of_the_script() {
        let steps = parse("<context>\nfail; x\n</context>\ncontext; ask");
        assert_eq!(steps, [message(&["fail; ", "x\n"]), Step::Ask]);
    }

    #[test]
    fn free_text_is_quoted_and_never_executed() {
        for prompt in ["Please fix this; touch x", ""] {
            let steps = parse(prompt);
            let [Step::Pace(_), Step::Text(reply), Step::Usage(_), Step::Finish(_)] = &steps[..]
            else {
                panic!("{steps:?}")
            };
            assert!(reply.concat().contains(&format!("\"{prompt}\"")));
        }
    }
}
