//! Budgets, which stop a run in mid-turn, and the usage that they count.

use super::*;
use crate::on_both_runners;

on_both_runners!(a_runs_tokens_are_counted_across_a_takeover);

/// Waits for a Stop by the budget, whose reason must have these words.
async fn stopped_for(api: &Api, run: &Run, words: &str) -> Run {
    let run = api.reaches(run, "stopped").await;
    assert_eq!(run["stop"]["by"], "budget");
    assert!(run["stop"]["reason"].as_str().unwrap().contains(words), "{}", run["stop"]);
    run
}

async fn a_runs_tokens_are_counted_across_a_takeover(world: World) {
    let first = world.serve().await;
    let script = "usage 90 10; tool lookup; text Within.; gate go; usage 1 0; tool lookup; hang";
    let run = first.begin(script, json!({ "budget": { "max_tokens": 100 } })).await;
    first.follow(&run).reads("Within.").await;
    world.configure("stop_deadline = '1s'");
    let second = world.serve().await;

    first.kill().await;
    assert_eq!(second.owns(&run).await["stop"], Value::Null);
    world.workspace.touch("go");

    let run = stopped_for(&second, &run, "max_tokens").await;
    assert_eq!([&run["usage"]["input_tokens"], &run["usage"]["output_tokens"]], [91, 10]);
    assert_eq!(run["usage"]["state"], "partial");
    assert_eq!(second.usage_receipts(&run).await.len(), 2);
}

#[tokio::test]
async fn the_strictest_of_a_runs_its_agents_and_its_companys_limits_stops_it() {
    let world = World::new().await;
    world.configure("agents.agent.budget = { max_tool_calls = 3 }");
    let server = world.serve().await;
    server.set_budget("strict", json!({ "max_tool_calls": 1, "max_duration": "1h" })).await;
    server.set_budget("hasty", json!({ "max_duration": "1s" })).await;
    let calls = "tool charge; ".repeat(5);

    for (script, company, budget, limit, effects) in [
        (&calls[..], "default", json!({ "max_tool_calls": 2 }), "max_tool_calls", 2),
        (&calls, "default", json!({ "max_tool_calls": 9 }), "max_tool_calls", 3),
        (&calls, "strict", json!({}), "max_tool_calls", 1),
        ("gate never", "strict", json!({ "max_duration": "1s" }), "max_duration", 0),
        ("gate never", "hasty", json!({}), "max_duration", 0),
        (
            "usage 1 1 0.4; tool charge; usage 1 1 0.2; tool charge",
            "default",
            json!({ "max_cost_usd": 0.5 }),
            "max_cost_usd",
            1,
        ),
    ] {
        let run = server.start_with(script, json!({ "company": company, "budget": budget })).await;
        stopped_for(&server, &run, limit).await;
        assert_eq!(world.tools.effects_of(&run).len(), effects, "{company} {budget}");
    }
}

#[tokio::test]
async fn a_takeover_gives_a_run_no_more_time_and_no_more_calls() {
    let world = World::new().await;
    let first = world.serve().await;
    let budget = json!({ "budget": { "max_duration": "1h", "max_tool_calls": 1 } });
    let run = first.begin("tool charge; text Charged.; gate go; tool charge", budget).await;
    first.follow(&run).reads("Charged.").await;

    first.kill().await;
    let second = world.serve().await;
    second.owns(&run).await;
    world.database.settled().await;

    let run = second.waits_on(&run, "agent").await;
    let allowed = time(&run["waiting_on"]["deadline"]).duration_since(time(&run["started_at"]));
    assert_eq!(allowed, jiff::SignedDuration::from_hours(1));
    world.workspace.touch("go");
    stopped_for(&second, &run, "max_tool_calls").await;
    assert_eq!(world.tools.calls().len(), 1);
}

#[tokio::test]
async fn one_report_that_spends_a_companys_budget_stops_its_runs_on_every_server() {
    let world = World::new().await;
    // Its Runners reach only itself, so each server keeps the run that it admits.
    let second = world.spawn(|serve| _ = serve.env_remove("HOLDOVER_PUBLIC_URL"));
    let first = world.serve().await;
    second.ready().await;
    let bystander = second.begin("usage 500 500 9; gate end", json!({})).await;

    for (company, budget) in
        [("tokens", json!({ "max_tokens": 100 })), ("dollars", json!({ "max_cost_usd": 1 }))]
    {
        first.set_budget(company, budget).await;
        let of_company = || json!({ "company": company });
        first.succeeded(&first.start_with("usage 30 10 0.4", of_company()).await).await;
        let idle = second.begin("usage 30 10 0.4; gate never", of_company()).await;
        first.run_when(&idle, "to report usage", |run| run["usage"]["state"] == "partial").await;
        let last = first.start_with("usage 30 10 0.4; tool charge; gate never", of_company()).await;

        for run in [&idle, &last] {
            stopped_for(&first, run, "company").await;
        }
        let refused = Reply::of(second.admission("finish", of_company())).await;
        refused.expect_problem(402, "budget_spent");
        let spent = first.get(&format!("/v1/admin/companies/{company}")).await.expect(200);
        assert_eq!([&spent["spent"]["tokens"], &spent["spent"]["cost_usd"]], [120.0, 1.2]);
        first.set_budget(company, json!({})).await;
        second.succeeded(&second.start_with("finish", of_company()).await).await;
    }
    assert_eq!(world.tools.calls().len(), 0);
    world.workspace.touch("end");
    first.succeeded(&bystander).await;
}

#[tokio::test]
async fn usage_that_is_unknown_or_partial_is_marked_so_and_receipts_never_change() {
    let world = World::new().await;
    let server = world.serve().await;
    let silent = server.succeeded(&server.start("say 3").await).await;
    assert_eq!(silent["usage"]["state"], "unknown");
    for count in ["input_tokens", "output_tokens", "cost_usd"] {
        assert_eq!(silent["usage"][count], Value::Null);
    }
    let cut_short = server.reaches(&server.start("usage 7 3; fail").await, "failed").await;
    assert_eq!(cut_short["usage"]["state"], "partial");
    assert_eq!(cut_short["usage"]["cost_usd"], Value::Null, "no cost was reported");

    let run = server.start("usage 10 5 0.25; gate go; usage 20 5 0.5").await;
    server.run_when(&run, "to report usage", |run| run["usage"]["state"] == "partial").await;
    let earlier = server.usage_receipts(&run).await;
    server.kill().await;
    world.workspace.touch("go");
    let server = world.serve().await;

    let run = server.succeeded(&run).await;
    assert_eq!(run["usage"]["state"], "complete");
    assert_eq!([&run["usage"]["input_tokens"], &run["usage"]["cost_usd"]], [30.0, 0.75]);
    let receipts = server.usage_receipts(&run).await;
    assert_eq!((receipts.len(), &receipts[..1]), (2, &earlier[..]));
    until("the runs to close", async || !world.database.exists("SELECT FROM heads").await).await;
    let spent = json!({ "tokens": 50, "cost_usd": 0.75, "runs_with_incomplete_usage": 2 });
    assert_eq!(server.get("/v1/admin/companies/default").await.expect(200)["spent"], spent);
}
