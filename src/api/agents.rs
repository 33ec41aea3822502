//! The agents that a caller can start. Their commands and settings are the operator's business.

use actix_web::HttpResponse;
use holdover_config::{Agent, Name};
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::auth::Caller;

#[derive(Serialize, JsonSchema)]
pub(super) struct Agents {
    agents: Vec<AgentView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Agent")]
struct AgentView {
    name: Name,
    tools: Vec<String>,
}

pub(super) async fn list(api: Shared, _: Caller) -> HttpResponse {
    let view = |(name, agent): (&Name, &Agent)| AgentView {
        name: name.clone(),
        tools: agent.tools.keys().cloned().collect(),
    };
    HttpResponse::Ok()
        .json(Agents { agents: api.controller.config().agents.iter().map(view).collect() })
}
