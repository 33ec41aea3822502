//! Who is asking. A handler says what it needs by the type that it takes.

use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::{FromRequest, HttpRequest};
use futures::future::LocalBoxFuture;
use holdover_config::Name;
use holdover_storage::{Access, RunId, RunRecord, TokenId, TokenRecord};
use subtle::ConstantTimeEq;

use super::problem::{Code, Problem};
use super::viewer::VIEW_PREFIX;
use super::{Api, Shared};

/// The operator, or a company's token. A read-only token is refused anything but `GET`.
#[derive(Debug, Clone)]
pub(crate) enum Caller {
    Operator,
    Company(TokenRecord),
}

pub(super) struct Operator;

pub(crate) fn bearer(request: &HttpRequest) -> Option<&str> {
    let header = request.headers().get(header::AUTHORIZATION)?;
    let (scheme, token) = std::str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn credential(api: &Api, request: &HttpRequest) -> Option<String> {
    bearer(request).map(str::to_owned).or_else(|| crate::console::session_token(api, request))
}

impl Caller {
    pub async fn of(api: &Api, request: &HttpRequest) -> Result<Self, Problem> {
        let absent = || Problem::new(Code::Unauthorized, "Send Authorization: Bearer <token>.");
        match Self::of_token(api, &credential(api, request).ok_or_else(absent)?).await? {
            Self::Company(token) if token.access == Access::Read && !request.method().is_safe() => {
                Err(Problem::new(Code::Forbidden, "This token is read-only."))
            }
            caller => Ok(caller),
        }
    }

    pub async fn of_token(api: &Api, token: &str) -> Result<Self, Problem> {
        if bool::from(token.as_bytes().ct_eq(api.operator_token.expose().as_bytes())) {
            return Ok(Self::Operator);
        } else if token.starts_with(VIEW_PREFIX) {
            return Err(Problem::new(Code::Forbidden, "A view token can only follow its run."));
        }
        api.store()?.authenticate(token).await?.map(Self::Company).ok_or_else(Problem::bad_token)
    }

    /// The one company that the caller may see, if it is limited to one.
    pub fn scope(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::Company(token) => Some(&token.company),
        }
    }

    /// The operator's has no id, as it cannot be revoked.
    pub fn token(&self) -> Option<TokenId> {
        match self {
            Self::Operator => None,
            Self::Company(token) => Some(token.id),
        }
    }

    /// The company that a request is about, if it names one or the caller is limited to one.
    pub fn company(&self, named: Option<Name>) -> Result<Option<Name>, Problem> {
        match (self.scope(), named) {
            (None, named) => Ok(named),
            (Some(own), Some(named)) if named.as_str() != own => {
                Err(Problem::new(Code::Forbidden, "This token is for another company."))
            }
            (Some(own), _) => own.parse().map(Some).map_err(Problem::invalid),
        }
    }

    /// The company that a request acts for.
    pub fn acting_for(&self, named: Option<Name>) -> Result<Name, Problem> {
        self.company(named)?.map_or_else(|| "default".parse().map_err(Problem::invalid), Ok)
    }

    /// How the caller is recorded as the author of a Stop or an answer.
    pub fn name(&self) -> String {
        match self {
            Self::Operator => "operator".into(),
            Self::Company(token) => format!("token:{}", token.id),
        }
    }

    /// Every route reaches a run through this, so another company's is never found.
    pub async fn run(&self, api: &Api, id: RunId) -> Result<RunRecord, Problem> {
        api.store()?.run(id, self.scope()).await?.ok_or_else(|| Problem::not_found("run"))
    }
}

impl FromRequest for Caller {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let api = request.app_data::<Shared>().expect("the routes are mounted with their data");
            Self::of(api, &request).await
        })
    }
}

impl FromRequest for Operator {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let caller = Caller::from_request(request, payload);
        Box::pin(async move {
            match caller.await? {
                Caller::Operator => Ok(Self),
                Caller::Company(_) => {
                    Err(Problem::new(Code::Forbidden, "Only the operator may do this."))
                }
            }
        })
    }
}
