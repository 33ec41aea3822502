//! Every route of the API. One that is not described here is not served.

use holdover_actors::decision::Answer;
use holdover_actors::goal::GoalChange;
use holdover_actors::log::Transcript;
use holdover_actors::readiness::Report;
use holdover_actors::retention::Pruned;
use holdover_actors::{PEER_PATH, RunRequest};
use holdover_config::Budget;
use holdover_protocol::CONNECT_PATH;
use holdover_storage::{Company, Rewrapped};
use serde_json::{Map, Value};

use super::operation::{Operation, Who, delete, get, head, post, put};
use super::problem::Code::*;
use super::view::RunView;
use super::*;

/// By tag. A path is matched before those that come after it.
pub(super) fn table() -> [(&'static str, Vec<Operation>); 8] {
    [
        ("runs", of_runs()),
        ("following", of_following()),
        ("decisions", of_decisions()),
        ("companies", of_companies()),
        ("servers", of_servers()),
        ("upkeep", of_upkeep()),
        ("webhooks", of_webhooks()),
        ("internal", internal()),
    ]
}

fn of_runs() -> Vec<Operation> {
    vec![
        get("/v1/agents", "listAgents", agents::list)
            .about("List the agents that this server can start.")
            .reply::<agents::Agents>(200, "The agents"),
        post("/v1/runs", "startRun", runs::start)
            .about("Start a run.")
            .headers::<idempotency::Headers>()
            .body::<RunRequest>()
            .reply::<RunView>(201, "The new run")
            .reply::<RunView>(200, "The run that this Idempotency-Key started earlier")
            .problems(&[
                BudgetSpent,
                Denied,
                IdempotencyConflict,
                UnknownAgent,
                SecretMissing,
                QueueFull,
                Draining,
                AtCapacity,
                AuthorizationUnavailable,
            ]),
        get("/v1/runs", "listRuns", runs::list)
            .about("List runs, newest first.")
            .query::<runs::ListQuery>()
            .reply::<runs::Runs>(200, "A page of runs")
            .problems(&[InvalidCursor]),
        post("/v1/runs/stop", "stopRuns", controls::stop_many)
            .about("Stop every unfinished run that matches.")
            .body::<controls::StopRuns>()
            .reply::<controls::Stopping>(202, "How many were asked to stop"),
        get("/v1/runs/{run}", "getRun", runs::show)
            .about("Show a run.")
            .by(Who::Viewer)
            .reply::<RunView>(200, "The run"),
        get("/v1/runs/{run}/calls", "listCalls", runs::calls)
            .about("List the intent and receipt of each attempt at a tool call.")
            .reply::<runs::Attempts>(200, "The attempts, oldest first"),
        get("/v1/runs/{run}/usage", "listUsage", runs::usage)
            .about("List a run's usage receipts.")
            .reply::<runs::Receipts>(200, "The receipts, oldest first"),
        get("/v1/runs/{run}/runner-log", "getRunnerLog", runner_log::show)
            .about("Show the end of the Runner's log, with its agent's stderr.")
            .by(Who::Operator)
            .reply::<runner_log::RunnerLog>(200, "The log")
            .problems(&[EnvironmentUnreachable]),
        post("/v1/runs/{run}/stop", "stopRun", controls::stop)
            .about("Ask a run to stop.")
            .body::<controls::StopRun>()
            .reply::<RunView>(202, "The run, which is stopping")
            .reply::<RunView>(200, "The run, which had already finished"),
        post("/v1/runs/{run}/steer", "steerRun", controls::steer)
            .about("Send text to a turn that is under way.")
            .headers::<idempotency::Headers>()
            .body::<controls::Steer>()
            .reply::<RunView>(202, "The run")
            .problems(&[IdempotencyConflict, NotRunning, TooManyControls]),
        get("/v1/runs/{run}/goal", "getGoal", goals::show)
            .about("Show the goal of a run's session, as the agent last reported it to this run.")
            .reply::<goals::LatestGoal>(200, "The goal, or null"),
        post("/v1/runs/{run}/goal", "changeGoal", goals::change)
            .about("Send a change of goal to a turn under Paperclip's Runner.")
            .headers::<idempotency::Headers>()
            .body::<GoalChange>()
            .reply::<RunView>(202, "The run. A `goal` or `notice` event says what came of it")
            .problems(&[IdempotencyConflict, NotRunning, TooManyControls]),
        post("/v1/runs/{run}/resolve", "resolveRun", controls::resolve)
            .about("Clear a run's hold.")
            .body::<controls::Resolution>()
            .reply::<RunView>(202, "The run")
            .problems(&[NotHeld, InvalidAction, TooManyControls]),
        post("/v1/tasks/reset", "resetTask", controls::reset_task)
            .about("Make a task's next run start a new conversation.")
            .body::<controls::TaskReset>()
            .empty(204, "The task is reset")
            .problems(&[NotFound]),
    ]
}

fn of_following() -> Vec<Operation> {
    vec![
        get("/v1/runs/{run}/events", "followRun", events::follow)
            .about("Follow a run. Reconnect to any server with the last event's id.")
            .by(Who::Viewer)
            .query::<events::EventsQuery>()
            .headers::<events::EventsHeaders>()
            .events::<event_schema::Event>("Events, of which the last is `end` or `problem`")
            .problems(&[InvalidCursor, AtCapacity]),
        get("/v1/runs/{run}/wait", "waitForRun", events::wait)
            .about("Wait for a run to finish.")
            .by(Who::Viewer)
            .query::<events::WaitQuery>()
            .reply::<RunView>(200, "The run. Ask again if its `finished_at` is still null")
            .problems(&[AtCapacity]),
        get("/v1/runs/{run}/transcript", "getTranscript", transcript::show)
            .about("Show a run's messages so far.")
            .by(Who::Viewer)
            .reply::<Transcript>(200, "The transcript")
            .problems(&[AtCapacity]),
        post("/v1/runs/{run}/view-tokens", "createViewToken", viewer::create_token)
            .about("Make a short-lived token with which a page can follow this run.")
            .body::<viewer::NewViewToken>()
            .reply::<viewer::ViewToken>(201, "The token"),
    ]
}

fn of_decisions() -> Vec<Operation> {
    vec![
        get("/v1/decisions", "listDecisions", decisions::list)
            .about("List the decisions that wait for a person, oldest first.")
            .query::<decisions::ListQuery>()
            .reply::<decisions::Decisions>(200, "A page of decisions")
            .problems(&[InvalidCursor]),
        get("/v1/decisions/{id}", "getDecision", decisions::show)
            .about("Show a decision, open or not.")
            .reply::<decisions::Decision>(200, "The decision"),
        post("/v1/decisions/{id}", "answerDecision", decisions::answer)
            .about("Settle a decision.")
            .body::<Answer>()
            .reply::<decisions::Decision>(200, "The decision")
            .problems(&[AlreadyAnswered, DecisionWithdrawn, InvalidAnswer, TooManyControls]),
    ]
}

fn of_companies() -> Vec<Operation> {
    vec![
        post("/v1/admin/tokens", "createToken", companies::create_token)
            .about("Make a token for a company.")
            .body::<companies::NewToken>()
            .reply::<companies::CreatedToken>(201, "The token, which is shown this once"),
        get("/v1/admin/tokens", "listTokens", companies::tokens)
            .about("List company tokens, oldest first.")
            .query::<companies::TokensQuery>()
            .reply::<companies::Tokens>(200, "A page of tokens")
            .problems(&[InvalidCursor]),
        delete("/v1/admin/tokens/{id}", "revokeToken", companies::revoke_token)
            .about("Revoke a token, and the view tokens that it made.")
            .empty(204, "It is revoked"),
        get("/v1/admin/pauses", "listPauses", companies::pauses)
            .about("List pauses.")
            .reply::<companies::Pauses>(200, "The pauses"),
        post("/v1/admin/pauses", "pause", companies::pause)
            .about("Pause a company, an agent, or one company's use of an agent.")
            .body::<companies::NewPause>()
            .empty(204, "It is paused"),
        delete("/v1/admin/pauses", "liftPause", companies::lift_pause)
            .about("Lift a pause.")
            .query::<companies::PauseQuery>()
            .empty(204, "It is lifted")
            .problems(&[NotFound]),
        get("/v1/admin/companies/{company}", "getCompany", companies::show)
            .about("Show a company's budget, and what it has spent.")
            .reply::<Company>(200, "The company"),
        put("/v1/admin/companies/{company}/budget", "setBudget", companies::set_budget)
            .about("Replace a company's budget.")
            .body::<Budget>()
            .reply::<Company>(200, "The company"),
        get("/v1/admin/companies/{company}/secrets", "listSecrets", secrets::list)
            .about("List the names of a company's secrets.")
            .reply::<secrets::Secrets>(200, "The secrets, without their values"),
        put("/v1/admin/companies/{company}/secrets/{name}", "setSecret", secrets::set)
            .about("Store or replace a secret.")
            .body::<secrets::SecretValue>()
            .empty(204, "It is stored"),
        delete("/v1/admin/companies/{company}/secrets/{name}", "deleteSecret", secrets::delete)
            .about("Remove a secret.")
            .empty(204, "It is removed"),
    ]
}

fn of_servers() -> Vec<Operation> {
    vec![
        get("/openapi.json", "getOpenApi", openapi::show)
            .about("Show this document.")
            .by(Who::Anyone)
            .reply::<Map<String, Value>>(200, "The document"),
        get("/healthz", "getHealth", servers::health)
            .about("Say that the process serves.")
            .by(Who::Anyone)
            .reply::<servers::Health>(200, "It does"),
        head("/healthz", "checkHealth", servers::health)
            .about("The same, with no body.")
            .by(Who::Anyone)
            .empty(200, "It serves"),
        get("/readyz", "getReady", servers::ready)
            .about("Say whether this server takes runs.")
            .by(Who::Anyone)
            .reply::<servers::Ready>(200, "It does")
            .problems(&[Draining, DatabaseUnavailable]),
        head("/readyz", "checkReady", servers::ready)
            .about("The same, with no body.")
            .by(Who::Anyone)
            .empty(200, "It takes runs")
            .empty(503, "It does not"),
        get("/v1/admin/servers", "listServers", servers::list)
            .about("List the servers whose leases are live.")
            .reply::<servers::Servers>(200, "The servers"),
        post("/v1/admin/drain", "drain", servers::drain)
            .about("Make this server hand its runs over and take no more.")
            .reply::<servers::Mode>(200, "It owns no run"),
        delete("/v1/admin/drain", "endDrain", servers::resume)
            .about("Make this server take runs again.")
            .reply::<servers::Mode>(200, "It does, unless it is exiting"),
        post("/v1/admin/servers/{server}/drain", "drainServer", servers::drain_by_id)
            .about("Make that server hand its runs over and take no more.")
            .empty(204, "It owns no run")
            .problems(&[PeerUnreachable]),
        delete("/v1/admin/servers/{server}/drain", "endServerDrain", servers::drain_by_id)
            .about("Make that server take runs again.")
            .empty(204, "It does, unless it is exiting")
            .problems(&[PeerUnreachable]),
        get("/v1/admin/activity", "getActivity", metrics::activity)
            .about("Show the last hour's checkpoints and takeovers, of all servers together.")
            .reply::<metrics::Activity>(200, "The figures, by the minute"),
        get("/metrics", "getMetrics", metrics::scrape)
            .about("Show this server's Prometheus metrics. It also takes the `metrics_token`.")
            .by(Who::Operator)
            .stream(200, metrics::OPEN_METRICS, "The metrics"),
    ]
}

fn of_upkeep() -> Vec<Operation> {
    vec![
        get("/v1/admin/readiness", "getReadiness", upkeep::readiness)
            .about("Say whether another server could take over.")
            .query::<upkeep::ReadinessQuery>()
            .reply::<Report>(200, "A page of the report")
            .problems(&[InvalidCursor]),
        post("/v1/admin/prune", "prune", upkeep::prune)
            .about("Remove what no run can need any more, a page at a time.")
            .body::<upkeep::Prune>()
            .reply::<Pruned>(200, "What was removed, or would be")
            .problems(&[InvalidCursor]),
        get("/v1/admin/keys", "listKeys", upkeep::keys)
            .about("List the keys that the database needs or a server has.")
            .reply::<upkeep::Keys>(200, "The keys"),
        post("/v1/admin/keys/switch", "switchKey", upkeep::switch_key)
            .about("Choose the key that wraps new data keys.")
            .body::<upkeep::Switch>()
            .reply::<upkeep::Keys>(200, "The keys")
            .problems(&[KeyLacking]),
        post("/v1/admin/keys/rewrap", "rewrapKeys", upkeep::rewrap)
            .about("Wrap a page of data keys under the wrapping key.")
            .body::<upkeep::Rewrap>()
            .reply::<Rewrapped>(200, "What was done")
            .problems(&[InvalidCursor]),
        post("/v1/admin/imports", "importRun", upkeep::import)
            .about("Take over a turn from a file-backed Paperclip controller.")
            .query::<upkeep::ImportQuery>()
            .body::<upkeep::PaperclipState>()
            .reply::<upkeep::Imported>(201, "The new run")
            .reply::<upkeep::Imported>(200, "The run that it was imported as earlier")
            .problems(&[
                BudgetSpent,
                Denied,
                UnknownAgent,
                NotImportable,
                AuthorizationUnavailable,
            ]),
    ]
}

fn of_webhooks() -> Vec<Operation> {
    vec![
        get("/v1/admin/deliveries", "listDeliveries", webhooks::list)
            .about("List the finished runs that a webhook has not accepted yet.")
            .query::<webhooks::ListQuery>()
            .reply::<webhooks::Deliveries>(200, "A page of deliveries, oldest run first")
            .problems(&[InvalidCursor]),
        delete("/v1/admin/deliveries", "dropDeliveries", webhooks::forget)
            .about("Drop all that a webhook is owed.")
            .query::<webhooks::ForgetQuery>()
            .reply::<webhooks::Changed>(200, "How many were dropped"),
        post("/v1/admin/deliveries/retry", "retryDeliveries", webhooks::retry)
            .about("Try now, also those that were given up.")
            .body::<webhooks::Retry>()
            .reply::<webhooks::Changed>(200, "How many are due"),
    ]
}

/// For Runners and other servers.
fn internal() -> Vec<Operation> {
    let socket = |path: &str, id, about| {
        get(path, id, runner_socket::upgrade)
            .about(about)
            .by(Who::Anyone)
            .empty(101, "A WebSocket, inside which the Runner proves itself")
            .problems(&[InvalidRequest, Draining, AtCapacity, DatabaseUnavailable])
    };
    vec![
        socket(&format!("{CONNECT_PATH}/{{run}}"), "connectRunner", "Where Runners dial."),
        socket(
            "/durableRecovery/connect",
            "connectImportedRunner",
            "Where a Runner dials whose Paperclip controller had a listener of its own.",
        ),
        get(&format!("{PEER_PATH}/{{server}}/recent"), "relayActivity", peers::recent)
            .about("Read a server's counts of the last hour.")
            .by(Who::Peer)
            .reply::<Map<String, Value>>(200, "The counts, by the minute"),
        post(&format!("{PEER_PATH}/{{server}}/drain"), "relayDrain", peers::drain)
            .about("Pass a drain on to the server that it is for.")
            .by(Who::Peer)
            .empty(204, "It owns no run")
            .problems(&[Internal, DatabaseUnavailable]),
        delete(&format!("{PEER_PATH}/{{server}}/drain"), "relayEndDrain", peers::drain)
            .about("Pass the end of a drain on to the server that it is for.")
            .by(Who::Peer)
            .empty(204, "It takes runs again")
            .problems(&[Internal, DatabaseUnavailable]),
        get(
            &format!("{PEER_PATH}/{{server}}/runs/{{run}}/log"),
            "relayRunnerLog",
            peers::runner_log,
        )
        .about("Read a local Runner's log at the server that has it.")
        .by(Who::Peer)
        .empty(200, "The end of the log, as text")
        .problems(&[Internal, DatabaseUnavailable]),
        get(&format!("{PEER_PATH}/{{server}}/link"), "watchServer", peers::link)
            .about("Watch a server for its end.")
            .by(Who::Peer)
            .empty(200, "A silent stream, for as long as that boot lasts"),
        get(&format!("{PEER_PATH}/{{server}}/runs/{{run}}"), "relayRun", peers::relay)
            .about("Follow a run at its owner.")
            .by(Who::Peer)
            .query::<peers::RelayQuery>()
            .empty(200, "A stream of lines of JSON")
            .problems(&[InvalidCursor, Internal, DatabaseUnavailable]),
    ]
}
