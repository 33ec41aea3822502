//! Durations such as `"90s"` or `"1h 30m"` in requests, for `#[serde(with)]`.

use std::time::Duration;

pub use humantime_serde::serialize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let too_long = || D::Error::custom("a duration is at most 100 years");
    let parse = |text: String| {
        // humantime panics on a sum just past 2⁶⁴ seconds, which is out of reach within these.
        let modest = |number: &str| number.chars().filter(char::is_ascii_digit).count() <= 10;
        if text.len() > 80 || !text.split(char::is_alphabetic).all(modest) {
            return Err(too_long());
        }
        let parsed = humantime_serde::re::humantime::parse_duration(&text);
        Some(parsed.map_err(D::Error::custom)?).filter(|it| *it <= LONGEST).ok_or_else(too_long)
    };
    Option::deserialize(from)?.map(parse).transpose()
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
