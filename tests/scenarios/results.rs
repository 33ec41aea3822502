//! How a run ends: what the agent reports, and what Holdover accepts.

use crate::harness::*;
use crate::on_both_runners;

on_both_runners!(
    a_turn_without_a_report_is_unreported,
    criteria_need_a_report,
    invalid_reports_are_refused_until_one_is_valid,
    the_first_valid_report_stands,
    a_blocked_agent_says_so,
    a_failed_turn_fails_the_run,
);

fn criteria() -> Value {
    json!({ "criteria": [
        { "id": "tests", "description": "The tests pass." },
        { "id": "docs", "description": "The manual is up to date." },
    ] })
}

/// A step that reports, with the status that it claims for each criterion.
fn report(tool: &str, disposition: &str, summary: &str, claims: &[(&str, &str)]) -> String {
    let claims = claims.iter().map(|(id, status)| json!({ "criterionId": id, "status": status }));
    let input = json!({
        "reportedWorkDisposition": disposition,
        "summary": summary,
        "completionClaim": { "criteria": Vec::from_iter(claims) },
    });
    format!("tool paperclip_{tool} {input}")
}

const BOTH: &[(&str, &str)] = &[("tests", "satisfied"), ("docs", "satisfied")];

async fn a_turn_without_a_report_is_unreported(world: World) {
    let server = world.serve().await;
    let run = server.succeeded(&server.start("text All done.").await).await;
    let unreported = json!({ "disposition": "unreported", "summary": null, "report": null });
    assert_eq!(run["result"], unreported);
}

async fn criteria_need_a_report(world: World) {
    let server = world.serve().await;
    let invalid = report("finish", "done", "Half of it.", &BOTH[..1]);
    for script in ["text All done.", &invalid] {
        let run = server.reaches(&server.start_with(script, criteria()).await, "failed").await;
        assert_eq!(run["error"]["code"], "result_missing");
        assert_eq!(run["result"], Value::Null);
    }
}

async fn invalid_reports_are_refused_until_one_is_valid(world: World) {
    let server = world.serve().await;
    let invalid = [
        report("finish", "done", "One is missing.", &BOTH[..1]),
        report("finish", "done", "One is made up.", &[BOTH[0], BOTH[1], ("speed", "satisfied")]),
        report("finish", "done", "One is there twice.", &[BOTH[0], BOTH[0], BOTH[1]]),
        report("finish", "done", "One is not met.", &[BOTH[0], ("docs", "not_satisfied")]),
        report("finish", "done", "", BOTH),
        report("finish", "blocked", "The wrong tool.", BOTH),
        report("block", "done", "The wrong tool.", BOTH),
    ];
    let script = format!("{}; {}", invalid.join("; "), report("finish", "done", "At last.", BOTH));
    let run = server.succeeded(&server.start_with(&script, criteria()).await).await;

    // Had any earlier one been accepted, it would be the result.
    assert_eq!(run["result"]["disposition"], "done");
    assert_eq!(run["result"]["summary"], "At last.");
    assert_eq!(run["result"]["report"]["completionClaim"]["criteria"][1]["criterionId"], "docs");
}

async fn the_first_valid_report_stands(world: World) {
    let server = world.serve().await;
    let unsure = report("finish", "needs_review", "First.", &[BOTH[0], ("docs", "unknown")]);
    let script = format!("{unsure}; {}", report("finish", "done", "Second.", BOTH));
    let run = server.succeeded(&server.start_with(&script, criteria()).await).await;

    assert_eq!(run["result"]["disposition"], "needs_review");
    assert_eq!(run["result"]["summary"], "First.");
    let replies = server.transcript(&run).await;
    assert_eq!([&replies[1]["is_error"], &replies[2]["is_error"]], [false, true]);
}

async fn a_blocked_agent_says_so(world: World) {
    let server = world.serve().await;
    let script = report("block", "blocked", "No access.", &[BOTH[0], ("docs", "not_satisfied")]);
    let run = server.succeeded(&server.start_with(&script, criteria()).await).await;
    assert_eq!(run["result"]["disposition"], "blocked");
    assert_eq!(run["result"]["summary"], "No access.");
}

async fn a_failed_turn_fails_the_run(world: World) {
    let server = world.serve().await;
    let run = server.reaches(&server.start("say 3; fail Out of ideas").await, "failed").await;
    assert_eq!(run["error"]["code"], "turn_failed");
    assert_eq!(run["result"], Value::Null);
    assert_eq!(server.said(&run).await, [words(3)]);
    world.runners_exited().await;
}
