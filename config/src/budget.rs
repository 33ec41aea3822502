//! Limits on what a run or a company may spend.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A limit that is absent does not apply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Input and output tokens together.
    #[serde(deserialize_with = "crate::schema::count", skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// Counts only where the provider reports a cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_cost_usd: Option<f64>,
    /// From the start of the turn.
    #[serde(with = "crate::duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<crate::schema::Span>")]
    pub max_duration: Option<Duration>,
    #[serde(deserialize_with = "crate::schema::count", skip_serializing_if = "Option::is_none")]
    pub max_tool_calls: Option<u64>,
}

impl Budget {
    /// The stricter of each limit.
    pub fn within(self, other: Self) -> Self {
        fn least<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).reduce(|a, b| if b < a { b } else { a })
        }
        Self {
            max_tokens: least(self.max_tokens, other.max_tokens),
            max_cost_usd: least(self.max_cost_usd, other.max_cost_usd),
            max_duration: least(self.max_duration, other.max_duration),
            max_tool_calls: least(self.max_tool_calls, other.max_tool_calls),
        }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        match self.max_cost_usd {
            Some(cost) if !(cost.is_finite() && cost >= 0.0) => {
                Err("max_cost_usd must be zero or more")
            }
            _ => Ok(()),
        }
    }
}
