//! Keeping secrets out of what a program or a service says when it fails.

use std::collections::HashSet;

use holdover_protocol::JsonText;

const MASK: &str = "[redacted]";
/// A shorter value is more likely a setting than a secret, and hiding it would garble the text.
const SHORTEST_SECRET: usize = 8;
/// The text may be cut inside a secret, or a shell may have quoted it. So any piece of this many
/// bytes is hidden.
const PIECE_BYTES: usize = 12;

/// A script that traces itself prints what it is given, as it is or inside the request's JSON.
pub(super) fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let secrets = secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
    let mut hidden = vec![false; text.len()];
    for secret in secrets {
        let json = JsonText::of(&secret).to_string();
        // As a `Fault` has it.
        let one_line = Vec::from_iter(json.split_whitespace()).join(" ");
        let width = secret.len().min(PIECE_BYTES);
        let forms = [secret, &json, &one_line].map(|form| form.as_bytes().windows(width));
        let pieces: HashSet<_> = forms.into_iter().flatten().collect();
        for (start, piece) in text.as_bytes().windows(width).enumerate() {
            if pieces.contains(piece) {
                hidden[start..start + width].fill(true);
            }
        }
    }
    let mut shown = String::new();
    for (start, character) in text.char_indices() {
        if !hidden[start..start + character.len_utf8()].contains(&true) {
            shown.push(character);
        } else if !shown.ends_with(MASK) {
            shown.push_str(MASK);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn a_secret_is_hidden_when_it_is_cut_or_escaped() {
        let secrets = ["0123456789abcdefghij", "pä\"ss\nword", "true"];
        for (text, shown) in [
            ("456789abcdefghij is true", "[redacted] is true"),
            (r#"{"A":"pä\"ss\nword"} €"#, r#"{"A":[redacted]} €"#),
            ("A=pä\"ss\nword, B=0123456789abc", "A=[redacted], B=[redacted]"),
        ] {
            assert_eq!(redact(text, secrets), shown);
        }
    }
}
