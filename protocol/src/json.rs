//! What is done to outside JSON before it is parsed. Each function takes any bytes, in one pass.

/// Puts U+FFFD in place of bytes that are not UTF-8, and of each escaped half of a surrogate pair.
/// JavaScript writes those whenever it has cut a string inside an emoji, and serde_json would
/// refuse the whole document for one.
pub fn well_formed(mut json: Vec<u8>) -> String {
    const ESCAPE: usize = r"\u0000".len();
    let unit = |json: &[u8], at: usize| {
        let digits = json.get(at..at + ESCAPE)?.strip_prefix(br"\u")?;
        const_hex::decode_to_array(digits).ok().map(u16::from_be_bytes)
    };
    let mut at = 0;
    while let Some(skipped) = json.iter().skip(at).position(|byte| *byte == b'\\') {
        at += skipped;
        match (unit(&json, at), unit(&json, at + ESCAPE)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at += ESCAPE,
            (Some(0xD800..=0xDFFF), _) => json[at..at + ESCAPE].copy_from_slice(br"\ufffd"),
            _ => {}
        }
        at += 2;
    }
    String::from_utf8(json).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

/// A size that the document keeps however compactly it is written. A parsed value can take a
/// hundred times the room of its text, so one that is sure to be over a limit is better not parsed.
pub fn least_bytes(json: &[u8]) -> usize {
    let mut strings = Strings::default();
    json.iter().filter(|byte| strings.is_outside(**byte) && b"[]{},:".contains(byte)).count()
}

/// How many arrays and objects lie inside one another.
pub(crate) fn depth(json: &[u8]) -> usize {
    let (mut strings, mut depth, mut deepest) = (Strings::default(), 0usize, 0);
    for byte in json.iter().filter(|byte| strings.is_outside(**byte)) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Empties the arrays and objects that lie more than `levels` deep.
pub fn empty_below(json: &mut [u8], levels: usize) {
    let (mut strings, mut depth) = (Strings::default(), 0usize);
    for byte in json {
        let before = depth;
        match (strings.is_outside(*byte), *byte) {
            (true, b'[' | b'{') => depth += 1,
            (true, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if before.min(depth) > levels {
            *byte = b' ';
        }
    }
}

/// Follows a document byte by byte, into and out of its strings.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Strings {
    #[default]
    Outside,
    Inside,
    Escaping,
}

impl Strings {
    fn is_outside(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::Escaping, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaping,
            (same, _) => same,
        };
        *self == Self::Outside
    }
}
