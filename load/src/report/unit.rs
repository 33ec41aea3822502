//! What a figure counts, and how it is printed.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    PerSecond,
    Bytes,
    Ms,
    Percent,
    Ratio,
    /// One for yes and zero for no.
    Flag,
}

impl Unit {
    pub fn show(self, value: Option<f64>) -> String {
        let Some(value) = value else { return "-".into() };
        match self {
            Self::Count if value.fract() == 0.0 => format!("{value}"),
            Self::Count => rounded(value),
            Self::PerSecond => format!("{}/s", rounded(value)),
            Self::Bytes if value < 1e5 => format!("{value:.0} B"),
            Self::Bytes => format!("{} MB", rounded(value / 1e6)),
            Self::Ms if value == 0.0 => "0".into(),
            Self::Ms if value < 1.0 => format!("{} µs", rounded(value * 1e3)),
            Self::Ms if value < 1e3 => format!("{} ms", rounded(value)),
            Self::Ms => format!("{} s", rounded(value / 1e3)),
            Self::Percent => format!("{}%", rounded(value)),
            Self::Ratio => format!("{value:.2}×"),
            Self::Flag => if value == 0.0 { "no" } else { "yes" }.into(),
        }
    }
}

/// To three figures, or to a whole number if that has more.
fn rounded(value: f64) -> String {
    let scale = [100.0, 10.0].into_iter().find(|scale| value.abs() * scale < 1e3).unwrap_or(1.0);
    ((value * scale).round() / scale).to_string()
}
