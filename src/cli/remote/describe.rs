//! The phrases for a run's outcome and usage, which several commands print.

use serde_json::Value;

use crate::cli::output::{text, with_detail};

/// The status, with its reason.
pub fn outcome(run: &Value) -> String {
    let status = text(&run["status"]);
    let (result, error, stop) = (&run["result"], &run["error"], &run["stop"]);
    match status.as_str() {
        "succeeded" => {
            with_detail(format!("{status} ({})", text(&result["disposition"])), &result["summary"])
        }
        "failed" => with_detail(format!("{status} ({})", text(&error["code"])), &error["message"]),
        "stopping" | "stopped" => {
            with_detail(format!("{status} (by {})", text(&stop["by"])), &stop["reason"])
        }
        _ => status,
    }
}

pub fn usage(usage: &Value) -> String {
    let (input, output) = (&usage["input_tokens"], &usage["output_tokens"]);
    if input.is_null() {
        return text(&usage["state"]);
    }
    let cost = usage["cost_usd"].as_f64().map(|usd| format!(", ${usd:.4}")).unwrap_or_default();
    format!("{input} tokens in, {output} out{cost} ({})", text(&usage["state"]))
}
