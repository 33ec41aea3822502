//! Starting, listing and showing runs.

use actix_web::http::{StatusCode, header};
use actix_web::web::{Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use holdover_actors::tools::ToolOutcome;
use holdover_actors::{Admission, RunRequest};
use holdover_config::schema::Time;
use holdover_config::{Name, inline_schema};
use holdover_protocol::JsonText;
use holdover_storage::{
    Attempt, AttemptState, CallId, RunFilter, RunId, Slot, StatusFilter, UsageReceipt,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::auth::Caller;
use super::input::{self, Limit, Page};
use super::problem::Problem;
use super::view::{CountsView, RunView};
use super::viewer::Viewer;
use super::{Api, Reply, Shared, idempotency};

impl Api {
    /// `by` is how the application's authorization knows the caller.
    pub(crate) async fn start_run(
        &self,
        caller: &Caller,
        by: &str,
        request: RunRequest,
        key: Option<&str>,
    ) -> Result<(Admission, RunView), Problem> {
        let company = caller.acting_for(request.company.clone())?;
        self.require_database()?;
        let admission = self.controller.admit(company, request, key.map(Into::into), by).await?;
        let (Admission::New(run) | Admission::Repeat(run)) = admission;
        Ok((admission, caller.run(self, run).await?.into()))
    }
}

pub(super) async fn start(api: Shared, caller: Caller, http: HttpRequest, body: Payload) -> Reply {
    let (request, key) = (input::body(body).await?, idempotency::key(&http)?);
    let (admission, run) = api.start_run(&caller, &caller.name(), request, key).await?;
    let status = match admission {
        Admission::New(_) => StatusCode::CREATED,
        Admission::Repeat(_) => StatusCode::OK,
    };
    let location = (header::LOCATION, format!("{}/{}", http.path(), run.id));
    Ok(HttpResponse::build(status).insert_header(location).json(run))
}

pub(super) async fn show(api: Shared, request: HttpRequest, run: Path<RunId>) -> Reply {
    let (_, record) = Viewer::admit(&api, request, *run).await?;
    Ok(HttpResponse::Ok().json(RunView::from(record)))
}

const STATUS_WORDS: [&str; 10] = [
    "queued",
    "starting",
    "running",
    "waiting",
    "held",
    "stopping",
    "succeeded",
    "failed",
    "stopped",
    "unfinished",
];

#[derive(Deserialize)]
pub(super) struct StatusWord(String);
inline_schema!(StatusWord, { "type": "string", "enum": STATUS_WORDS });

pub(super) fn filter(
    caller: &Caller,
    [company, agent, task]: [Option<Name>; 3],
    status: Option<StatusWord>,
) -> Result<RunFilter, Problem> {
    let unknown = |_| Problem::invalid(format!("status: give one of {}.", STATUS_WORDS.join(", ")));
    let status = status.map(|StatusWord(word)| match word.as_str() {
        "unfinished" => Ok(StatusFilter::Unfinished),
        status => status.parse().map(StatusFilter::Is).map_err(unknown),
    });
    let [company, agent, task] =
        [caller.company(company)?, agent, task].map(|name| name.map(|name| name.to_string()));
    Ok(RunFilter { company, agent, task, status: status.transpose()?, ..RunFilter::default() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    company: Option<Name>,
    agent: Option<Name>,
    task: Option<Name>,
    status: Option<StatusWord>,
    limit: Option<Limit>,
    /// The last page's `next_cursor`.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Runs {
    runs: Vec<RunView>,
    next_cursor: Option<RunId>,
}

pub(super) async fn list(api: Shared, caller: Caller, Query(query): Query<ListQuery>) -> Reply {
    let ListQuery { company, agent, task, status, limit, cursor } = query;
    let (page, before) = (Page::new(limit)?, input::cursor(cursor.as_deref())?);
    let filter = RunFilter { before, ..filter(&caller, [company, agent, task], status)? };
    let mut runs = api.store()?.runs(&filter, page.rows()).await?;
    let next_cursor = page.cut(&mut runs, |run| run.id);
    Ok(HttpResponse::Ok()
        .json(Runs { runs: runs.into_iter().map(Into::into).collect(), next_cursor }))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Attempts {
    attempts: Vec<AttemptView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Attempt")]
struct AttemptView {
    call: CallId,
    attempt: i32,
    tool: String,
    state: AttemptState,
    #[schemars(with = "Time")]
    started_at: Timestamp,
    #[schemars(with = "Time")]
    deadline: Timestamp,
    #[schemars(with = "Option<Value>")]
    result: Option<JsonText>,
    /// Null while there is no receipt.
    is_error: Option<bool>,
}

pub(super) async fn calls(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    let key = caller.run(&api, *run).await?.key?;
    let view = |attempt: Attempt| -> Result<AttemptView, Problem> {
        let Attempt { call, number, tool, state, outcome, started_at, deadline, .. } = attempt;
        let open = |sealed: Vec<u8>| key.open::<ToolOutcome>(Slot::Receipt(call), &sealed);
        let outcome = outcome.map(open).transpose()?;
        let (result, is_error) = outcome.map(|outcome| (outcome.result, outcome.is_error)).unzip();
        Ok(AttemptView {
            call,
            attempt: number,
            tool,
            state,
            started_at,
            deadline,
            result,
            is_error,
        })
    };
    let attempts = api.store()?.attempts_of_run(*run).await?;
    let attempts = attempts.into_iter().map(view).collect::<Result<_, _>>()?;
    Ok(HttpResponse::Ok().json(Attempts { attempts }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "UsageReceipts")]
pub(super) struct Receipts {
    receipts: Vec<ReceiptView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "UsageReceipt")]
struct ReceiptView {
    number: i64,
    #[schemars(with = "Time")]
    at: Timestamp,
    #[serde(flatten)]
    counts: CountsView,
}

pub(super) async fn usage(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    caller.run(&api, *run).await?;
    let view =
        |UsageReceipt { number, at, counts }| ReceiptView { number, at, counts: counts.into() };
    let receipts = api.store()?.usage_receipts(*run).await?.into_iter().map(view).collect();
    Ok(HttpResponse::Ok().json(Receipts { receipts }))
}
