//! Which runs a listing or a Stop is about.

use postgres_types::ToSql;

use crate::sql::{ParamList, bind};
use crate::{RunId, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusFilter {
    Is(Status),
    Unfinished,
}

/// Selects the runs that match everything given.
#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub id: Option<RunId>,
    pub company: Option<String>,
    pub agent: Option<String>,
    pub task: Option<String>,
    pub status: Option<StatusFilter>,
    /// Only runs admitted before this one.
    pub before: Option<RunId>,
}

/// The status of run `r` as readers see it, which shows a Stop before its owner has read it.
pub(crate) const STATUS: &str =
    "CASE WHEN r.finished_at IS NULL AND EXISTS (SELECT FROM stops WHERE run = r.id)
                      THEN 'stopping' ELSE r.status END";

impl RunFilter {
    /// With `company`, another company's run does not match.
    pub fn one(id: RunId, company: Option<&str>) -> Self {
        Self { id: Some(id), company: company.map(str::to_owned), ..Self::default() }
    }

    /// A condition on `runs r`. Each combination gets a statement, and so a plan, of its own.
    pub(crate) fn condition<'a>(&'a self, params: &mut ParamList<'a>) -> String {
        let mut condition = self.condition_but_task(params);
        if let Some(task) = &self.task {
            condition += &format!(" AND r.task_name = {}", bind(params, task));
        }
        condition
    }

    pub(crate) fn condition_but_task<'a>(&'a self, params: &mut ParamList<'a>) -> String {
        fn given(value: &Option<impl ToSql + Sync>) -> Option<&(dyn ToSql + Sync)> {
            value.as_ref().map(|value| value as _)
        }
        let mut condition = match self.status {
            None => "true".to_owned(),
            Some(StatusFilter::Unfinished) => "r.finished_at IS NULL".to_owned(),
            Some(StatusFilter::Is(status)) if status.is_final() => {
                format!("r.finished_at IS NOT NULL AND r.status = '{}'", status.as_str())
            }
            Some(StatusFilter::Is(status)) => {
                format!("r.finished_at IS NULL AND {STATUS} = '{}'", status.as_str())
            }
        };
        for (test, value) in [
            ("r.id =", given(&self.id)),
            ("r.company =", given(&self.company)),
            ("r.agent =", given(&self.agent)),
            ("r.id <", given(&self.before)),
        ] {
            if let Some(value) = value {
                condition += &format!(" AND {test} {}", bind(params, value));
            }
        }
        condition
    }
}
