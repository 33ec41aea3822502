//! The two tools with which an agent reports its result, and the check of their input.

use holdover_protocol::catalog::{BLOCK_TOOL, FINISH_TOOL, Operation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::{Criterion, Disposition, RunResult};

/// The schemas only describe. The rules are in [`accept`], so both Runners refuse alike.
pub(super) fn operations() -> [Operation; 2] {
    let schema = |dispositions: &str| {
        let text = |description: &str| json!({ "type": "string", "description": description });
        let criterion = json!({ "type": "object", "properties": {
            "criterionId": { "type": "string" },
            "status": text("satisfied, not_satisfied or unknown"),
        }});
        json!({ "type": "object", "properties": {
            "reportedWorkDisposition": text(&format!("Required: {dispositions}.")),
            "summary": text("Required: what was done, and what is left."),
            "completionClaim": { "type": "object", "properties": {
                "objectiveSatisfied": { "type": "boolean" },
                "criteria": { "type": "array", "items": criterion },
            }},
        }})
    };
    let finish = "Report the result of the task. Call this once, at the end.";
    let block = "Report that the task cannot go on without help. Call this once, at the end.";
    [
        Operation::new(FINISH_TOOL, finish, schema("done, needs_review or yielded")),
        Operation::new(BLOCK_TOOL, block, schema("blocked")),
    ]
}

/// Tells the agent of its criteria. They go with the prompt, not the tools, because a resumed
/// session keeps the tools that it was started with.
pub(super) fn briefing(criteria: &[Criterion]) -> Option<String> {
    let line = |Criterion { id, description }: &Criterion| match description {
        Some(description) => format!("- {}: {description}\n", json!(id)),
        None => format!("- {}\n", json!(id)),
    };
    let lines: String = criteria.iter().map(line).collect();
    (!criteria.is_empty()).then(|| {
        format!(
            "End by calling {FINISH_TOOL}, or {BLOCK_TOOL} if you cannot go on. In \
             completionClaim.criteria, give the status of each of these by its criterionId:\n{lines}"
        )
    })
}

/// Checks a finish or block call. The error is for the agent.
pub(super) fn accept(
    tool: &str,
    input: &Value,
    criteria: &[Criterion],
) -> Result<RunResult, String> {
    use Disposition::{Blocked, Done, NeedsReview, Yielded};
    let disposition = match (tool, Disposition::deserialize(&input["reportedWorkDisposition"])) {
        (FINISH_TOOL, Ok(given @ (Done | NeedsReview | Yielded))) => given,
        (FINISH_TOOL, _) => {
            return Err("reportedWorkDisposition must be done, needs_review or yielded.".into());
        }
        (_, Ok(Blocked)) => Blocked,
        (_, _) => return Err("reportedWorkDisposition must be blocked.".into()),
    };
    let summary = input["summary"].as_str().filter(|summary| !summary.trim().is_empty());
    let summary = summary.ok_or("summary must not be empty.")?;

    let claim = &input["completionClaim"];
    let list = |key: &str| claim[key].as_array().map(Vec::as_slice).unwrap_or_default();
    for Criterion { id, .. } in criteria {
        let claimed = list("criteria").iter().find(|claimed| claimed["criterionId"] == **id);
        match claimed.and_then(|claimed| claimed["status"].as_str()) {
            None => {
                return Err(format!("completionClaim.criteria lacks a status for {}.", json!(id)));
            }
            Some(status) if disposition == Done && status != "satisfied" => {
                return Err(format!("The work is not done while {} is not satisfied.", json!(id)));
            }
            Some(_) => {}
        }
    }
    if !criteria.is_empty() && list("criteria").len() != criteria.len() {
        return Err("completionClaim.criteria must name each criterion once, and no others.".into());
    }
    let blocking = list("remainingWork").iter().any(|work| work["blocksCompletion"] == true);
    if disposition == Done && (claim["objectiveSatisfied"] == false || blocking) {
        return Err(
            "The work is not done while the objective is unmet or blocking work remains.".into()
        );
    }
    Ok(RunResult { disposition, summary: Some(summary.into()), report: Some(input.clone()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tool: &str, disposition: &str, claim: Value) -> Result<Disposition, String> {
        let criteria: Vec<Criterion> = serde_json::from_value(json!(["tests"])).unwrap();
        let input = json!({
            "reportedWorkDisposition": disposition, "summary": "s", "completionClaim": claim,
        });
        accept(tool, &input, &criteria).map(|result| result.disposition)
    }

    fn tests(status: &str) -> Value {
        json!({ "criterionId": "tests", "status": status })
    }

    #[test]
    fn done_needs_every_criterion_satisfied() {
        let claim = |status| json!({ "criteria": [tests(status)] });
        assert_eq!(call(FINISH_TOOL, "done", claim("satisfied")), Ok(Disposition::Done));
        assert_eq!(call(FINISH_TOOL, "yielded", claim("unknown")), Ok(Disposition::Yielded));
        assert_eq!(call(BLOCK_TOOL, "blocked", claim("unknown")), Ok(Disposition::Blocked));

        let twice = json!({ "criteria": [tests("satisfied"), tests("unknown")] });
        let unmet = json!({ "criteria": [tests("satisfied")], "objectiveSatisfied": false });
        for (tool, disposition, claim, problem) in [
            (FINISH_TOOL, "done", claim("unknown"), "is not satisfied"),
            (FINISH_TOOL, "done", json!(null), "lacks a status"),
            (FINISH_TOOL, "done", twice, "each criterion once"),
            (FINISH_TOOL, "done", unmet, "objective is unmet"),
            (FINISH_TOOL, "blocked", claim("unknown"), "must be done"),
            (FINISH_TOOL, "unreported", claim("unknown"), "must be done"),
            (BLOCK_TOOL, "done", claim("satisfied"), "must be blocked"),
        ] {
            let error = call(tool, disposition, claim).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
