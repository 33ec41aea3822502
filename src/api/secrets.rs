//! A company's secrets. They are set and removed, and never shown.

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload};
use holdover_config::{Name, Secret};
use holdover_storage::{MAX_SECRETS, SecretRecord};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Operator;
use super::problem::Problem;
use super::{Reply, Shared, input, no_content_if};

#[derive(Serialize, JsonSchema)]
pub(super) struct Secrets {
    secrets: Vec<SecretRecord>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SecretValue {
    /// Up to 64 KiB.
    #[schemars(pattern(r"^[^\x00]*$"))]
    value: String,
}

pub(super) async fn list(api: Shared, _: Operator, company: Path<Name>) -> Reply {
    Ok(HttpResponse::Ok().json(Secrets { secrets: api.store()?.secrets(company.as_str()).await? }))
}

pub(super) async fn set(
    api: Shared,
    _: Operator,
    path: Path<(Name, Name)>,
    body: Payload,
) -> Reply {
    let SecretValue { value } = input::body(body).await?;
    let value =
        Secret::for_variable(value).map_err(|rule| Problem::invalid(format!("value: {rule}.")))?;
    let (company, name) = path.into_inner();
    if !api.store()?.set_secret(company.as_str(), name.as_str(), &value).await? {
        return Err(Problem::invalid(format!("A company has at most {MAX_SECRETS} secrets.")));
    }
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn delete(api: Shared, _: Operator, path: Path<(Name, Name)>) -> Reply {
    let (company, name) = path.into_inner();
    no_content_if(api.store()?.delete_secret(company.as_str(), name.as_str()).await?, "secret")
}
