//! Pauses and company budgets.

use holdover_config::Budget;
use holdover_config::schema::Time;
use jiff::Timestamp;
use postgres_types::Json;
use serde::Serialize;
use tokio_postgres::Row;

use crate::{Notice, RunFilter, StopRequest, StorageError, Store};

/// Who asked for a Stop that a budget caused.
pub const BY_BUDGET: &str = "budget";

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Pause {
    pub company: Option<String>,
    pub agent: Option<String>,
    pub reason: Option<String>,
    #[schemars(with = "Time")]
    pub since: Timestamp,
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Company {
    pub company: String,
    pub budget: Budget,
    pub spent: Spent,
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Spent {
    pub tokens: i64,
    pub cost_usd: f64,
    /// Closed runs that may have used more than they reported.
    pub runs_with_incomplete_usage: i64,
}

impl Store {
    /// An absent company or agent stands for all.
    pub async fn pause(
        &self,
        company: Option<&str>,
        agent: Option<&str>,
        reason: Option<&str>,
    ) -> Result<(), StorageError> {
        let sql = "INSERT INTO pauses VALUES (coalesce($1, ''), coalesce($2, ''), $3)
                   ON CONFLICT DO NOTHING RETURNING pg_notify(current_schema(), $4)";
        let wake = Notice::WakeAll.payload();
        self.requests.query(sql, &[&company, &agent, &reason, &wake]).await.map(drop)
    }

    /// False if there was no such pause.
    pub async fn lift_pause(
        &self,
        company: Option<&str>,
        agent: Option<&str>,
    ) -> Result<bool, StorageError> {
        let sql = "DELETE FROM pauses WHERE company = coalesce($1, '') AND agent = coalesce($2, '')
                   RETURNING pg_notify(current_schema(), $3)";
        let wake = Notice::WakeAll.payload();
        Ok(self.requests.first(sql, &[&company, &agent, &wake]).await?.is_some())
    }

    pub async fn pauses(&self) -> Result<Vec<Pause>, StorageError> {
        let sql = "SELECT nullif(company, '') AS company, nullif(agent, '') AS agent, reason, since
                   FROM pauses ORDER BY since";
        let read = |row: &Row| {
            Ok(Pause {
                company: row.try_get("company")?,
                agent: row.try_get("agent")?,
                reason: row.try_get("reason")?,
                since: row.try_get("since")?,
            })
        };
        self.requests.map(sql, &[], read).await
    }

    pub async fn set_budget(&self, company: &str, budget: Budget) -> Result<(), StorageError> {
        let sql = "INSERT INTO companies (name, budget) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET budget = $2
                   RETURNING pg_notify(current_schema(), $3)";
        let wake = Notice::WakeAll.payload();
        self.requests.query(sql, &[&company, &Json(budget), &wake]).await?;
        self.enforce_budget(company).await
    }

    /// Stops the company's runs if it has spent its budget.
    pub async fn enforce_budget(&self, company: &str) -> Result<(), StorageError> {
        let sql = "SELECT is_budget_spent($1)";
        if self.requests.one(sql, &[&company]).await?.try_get(0)? {
            let filter = RunFilter { company: Some(company.into()), ..RunFilter::default() };
            let reason = Some("The company has spent its budget.".into());
            let request = StopRequest { by: BY_BUDGET.into(), reason, force: false };
            self.request_stop(&filter, &request).await?;
        }
        Ok(())
    }

    pub async fn company(&self, name: &str) -> Result<Company, StorageError> {
        let sql = "SELECT coalesce(c.budget, '{}') AS budget,
                       least(s.tokens, 9e18)::bigint AS tokens,
                       (s.cost_micros / 1000000)::float8 AS cost_usd,
                       coalesce(c.incomplete_runs, 0) AS incomplete_runs
                   FROM company_spend($1) s LEFT JOIN companies c ON c.name = $1";
        let row = self.requests.one(sql, &[&name]).await?;
        Ok(Company {
            company: name.into(),
            budget: row.try_get::<_, Json<_>>("budget")?.0,
            spent: Spent {
                tokens: row.try_get("tokens")?,
                cost_usd: row.try_get("cost_usd")?,
                runs_with_incomplete_usage: row.try_get("incomplete_runs")?,
            },
        })
    }
}
