//! Finding a page of runs without reading any that are not on it.
//!
//! Plans are made without the values. Given `company = $2 ORDER BY id`, Postgres walks all runs by
//! id if most belong to one company, and then reads all of history for any other. So each kind of
//! filter has a key of its own, and asks for a range of that key in that key's order, which only one
//! index can give.

use crate::sql::{ParamList, bind};
use crate::{RunFilter, Status, StatusFilter};

const AFTER_EVERY_ID: &str = "'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid";

fn page(condition: &str, order: &str) -> String {
    format!("(SELECT * FROM runs r WHERE {condition} ORDER BY {order} LIMIT $1)")
}

impl RunFilter {
    /// A subquery for the newest `$1` runs that match.
    pub(crate) fn newest<'a>(&'a self, params: &mut ParamList<'a>) -> String {
        let names = [("r.company", &self.company), ("r.agent", &self.agent)];
        let finals = match self.status {
            Some(StatusFilter::Is(status)) if status.is_final() => vec![status],
            None if names.iter().any(|(_, name)| name.is_some()) => {
                vec![Status::Succeeded, Status::Failed, Status::Stopped]
            }
            _ => Vec::new(),
        };
        if self.id.is_some() || self.task.is_none() && finals.is_empty() {
            return page(&self.condition(params), "r.id DESC");
        }

        let before = self.before.as_ref().map_or(AFTER_EVERY_ID.into(), |id| bind(params, id));
        let range = |condition: &str, key: &str, value: &str| {
            let range = format!("({key}, r.id) < ({value}, {before}) AND {key} >= {value}");
            page(&format!("{condition} AND {range}"), &format!("{key} DESC, r.id DESC"))
        };
        if let Some(task) = &self.task {
            // The range stands for the task, and a test of its own would undo the order.
            let rest = self.condition_but_task(params);
            return range(&rest, "r.task_name", &bind(params, task));
        }

        // No name holds a line break.
        let (mut key, mut value) = ("r.status".to_owned(), String::new());
        for (column, name) in names {
            if let Some(name) = name {
                key += &format!(r" || E'\n' || {column}");
                value += &format!(r" || E'\n' || {}", bind(params, name));
            }
        }
        let finished = |status: Status| {
            range("r.finished_at IS NOT NULL", &key, &format!("'{}'{value}", status.as_str()))
        };
        let mut pages: Vec<_> = finals.into_iter().map(finished).collect();
        if self.status.is_none() {
            let unfinished = format!("r.finished_at IS NULL AND {}", self.condition(params));
            pages.push(page(&unfinished, "r.id DESC"));
        }
        format!("(SELECT * FROM ({}) r ORDER BY r.id DESC LIMIT $1)", pages.join(" UNION ALL "))
    }
}
