//! Checks the login, the schema, the pooler and the key.

use std::time::Duration;

use anyhow::{Result, anyhow};
use holdover_config::ServerSettings;
use holdover_storage::{Examination, ServerId, examine};

use super::report::{Report, Verdict};

const LIMIT: Duration = Duration::from_secs(90);

/// Gives the servers that the database knows, if it could be read.
pub async fn check(
    settings: Option<&ServerSettings>,
    report: &mut Report,
) -> Result<Option<Vec<ServerId>>> {
    let found = match settings {
        Some(settings) => look(settings).await.map_err(|error| Verdict::Failed(error.to_string())),
        None => Err(Verdict::needs("the variables")),
    };
    let found = match found {
        Ok(found) => found,
        Err(verdict) => {
            report.add("database", verdict)?;
            report.add("pooler", Verdict::needs("the database"))?;
            return report.add("key", Verdict::needs("the database")).map(|()| None);
        }
    };
    let (stored, latest) = (found.schema_version, found.latest_schema_version);
    let (schema, key) = match stored {
        0 => ("empty so far".into(), "the first server binds the database to it"),
        _ if stored < latest => (format!("schema {stored}, to be migrated to {latest}"), FITS),
        _ => (format!("schema {stored}"), FITS),
    };
    report
        .add("database", Verdict::Ok(format!("Postgres {}, {schema}", found.postgres_version)))?;
    let session = |()| "each connection is a session of its own".into();
    report.add("pooler", Verdict::of(found.pooler, session))?;
    report.add("key", Verdict::of(found.keys, |()| key.into()))?;
    Ok(Some(found.servers))
}

const FITS: &str = "HOLDOVER_KEY has every key that the database needs";

async fn look(settings: &ServerSettings) -> Result<Examination> {
    let examining = examine(settings.database_url.expose(), &settings.schema, &settings.keys);
    let found = tokio::time::timeout(LIMIT, examining).await;
    Ok(found.map_err(|_| anyhow!("Postgres did not answer within {LIMIT:?}"))??)
}
