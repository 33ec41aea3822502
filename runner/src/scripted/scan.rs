//! Takes words and arguments off the front of a script. Each function advances `rest`.

use serde::de::DeserializeOwned;

const SEPARATORS: [char; 2] = [';', '\n'];

/// A JSON string, or else the rest of the step as it stands.
pub fn text(rest: &mut &str) -> Option<String> {
    if is_at_end(rest) {
        return None;
    }
    json_argument(rest).or_else(|| Some(line(rest).to_owned()))
}

/// Takes a JSON document if it is all that is left of the step. It may hold separators.
pub fn json_argument<T: DeserializeOwned>(rest: &mut &str) -> Option<T> {
    // A bare number or word has no closing mark, so the parser must not see the separator.
    let is_enclosed = rest.trim_start().starts_with(['{', '[', '"']);
    let source = if is_enclosed { *rest } else { rest.split(SEPARATORS).next()? };
    let mut documents = serde_json::Deserializer::from_str(source).into_iter();
    let value = documents.next()?.ok()?;
    *rest = Some(&rest[documents.byte_offset()..]).filter(|after| is_at_end(after))?;
    Some(value)
}

pub fn word<'a>(rest: &mut &'a str) -> &'a str {
    let start = rest.trim_start_matches(is_blank);
    let word;
    (word, *rest) = start.split_at(start.find(is_break).unwrap_or(start.len()));
    word
}

/// Takes the rest of the step.
pub fn line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_at(rest.find(SEPARATORS).unwrap_or(rest.len()));
    line.trim()
}

pub fn arguments<'a>(rest: &mut &'a str) -> Vec<&'a str> {
    line(rest).split_whitespace().collect()
}

pub fn is_at_end(rest: &str) -> bool {
    rest.trim_start_matches(is_blank).chars().next().is_none_or(is_break)
}

pub fn is_break(c: char) -> bool {
    c.is_whitespace() || c == ';'
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}
