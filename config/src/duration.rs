//! Durations such as `"90s"` or `"1h 30m"`, wherever people write one. The module also serves as
//! `#[serde(with)]` for an `Option<Duration>`.

use std::time::Duration;

use humantime_serde::re::humantime;
pub use humantime_serde::serialize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum InvalidDuration {
    #[error("a duration is at most 100 years")]
    TooLong,
    #[error(transparent)]
    Malformed(#[from] humantime::DurationError),
}

pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    // humantime panics on a sum just past 2⁶⁴ seconds, which is out of reach within these bounds.
    let is_short = |number: &str| number.chars().filter(char::is_ascii_digit).count() <= 10;
    if text.len() > 80 || !text.split(char::is_alphabetic).all(is_short) {
        return Err(InvalidDuration::TooLong);
    }
    let duration = humantime::parse_duration(text)?;
    if duration <= LONGEST { Ok(duration) } else { Err(InvalidDuration::TooLong) }
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    /// A string, whose error for a bare number says what to write.
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a duration in quotes, such as \"90s\" or \"1h 30m\"")]
    enum Written {
        Text(String),
    }
    let read = |Written::Text(text)| parse(&text).map_err(D::Error::custom);
    Option::deserialize(from)?.map(read).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::Budget;

    #[test]
    fn an_absurd_duration_is_an_error_and_any_other_reads_back() {
        let parse = |text| from_value::<Budget>(json!({ "max_duration": text }));
        assert!(parse("18446744073709551615s 1000ms").is_err());
        assert!(parse("101y").is_err());
        let budget = parse("3000000000s 999999999ns").unwrap();
        assert_eq!(from_value::<Budget>(json!(budget)).unwrap(), budget);
    }
}
