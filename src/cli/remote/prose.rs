//! Turns `text` and `preview` events into what to print: each character once, and each message on
//! lines of its own.

/// Beyond this, a message's previews are dropped and its text is waited for.
const PREVIEW_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Prose {
    message: Option<u64>,
    /// What previews have shown of the message that its text has not yet confirmed.
    previewed: String,
    /// What its text has confirmed of them.
    confirmed: String,
    mid_line: bool,
}

impl Prose {
    pub fn preview(&mut self, message: Option<u64>, text: &str) -> String {
        let separator = self.enter(message);
        let text = if self.previewed.len() < PREVIEW_BYTES { text } else { "" };
        self.previewed.push_str(text);
        self.emit(separator, text)
    }

    pub fn text(&mut self, message: Option<u64>, text: &str) -> String {
        let separator = self.enter(message);
        if self.previewed.starts_with(text) {
            self.confirmed.extend(self.previewed.drain(..text.len()));
            return self.emit(separator, "");
        }
        let previewed = std::mem::take(&mut self.previewed);
        let confirmed = std::mem::take(&mut self.confirmed);
        match text.strip_prefix(&previewed) {
            Some(rest) => self.emit(separator, rest),
            None => {
                let line_end = self.end_line();
                let again = format!("[some of that was lost; here it is whole]\n{confirmed}{text}");
                self.emit(line_end, &again)
            }
        }
    }

    /// A line break, unless one has just been printed.
    pub fn end_line(&mut self) -> &'static str {
        if std::mem::take(&mut self.mid_line) { "\n" } else { "" }
    }

    fn enter(&mut self, message: Option<u64>) -> &'static str {
        if self.message == message {
            return "";
        }
        let separator = self.end_line();
        *self = Self { message, ..Self::default() };
        separator
    }

    fn emit(&mut self, separator: &str, text: &str) -> String {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        format!("{separator}{text}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Events of one message; a leading `?` marks a preview.
    fn printed(events: &[&str]) -> String {
        let mut prose = Prose::default();
        let print = |event: &&str| match event.strip_prefix('?') {
            Some(preview) => prose.preview(Some(0), preview),
            None => prose.text(Some(0), event),
        };
        events.iter().map(print).collect()
    }

    #[test]
    fn text_does_not_repeat_its_previews() {
        assert_eq!(printed(&["?один ", "?два", "один два три"]), "один два три");
        assert_eq!(printed(&["?one ", "?two", "one", " two", "!"]), "one two!");
    }

    #[test]
    fn a_message_whose_previews_had_a_gap_is_printed_again() {
        assert_eq!(
            printed(&["?one ", "?three", "one ", "two three"]),
            "one three\n[some of that was lost; here it is whole]\none two three"
        );
    }

    #[test]
    fn messages_start_on_new_lines() {
        let mut prose = Prose::default();
        let messages = [(0, "a"), (0, "b"), (1, "c\n"), (2, "d")];
        let all: String = messages.map(|(number, text)| prose.text(Some(number), text)).concat();
        assert_eq!(all + prose.end_line() + prose.end_line(), "ab\nc\nd\n");
    }
}
