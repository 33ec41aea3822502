//! What a server would find on starting, learnt without changing anything.

use holdover_config::MasterKey;

use crate::migrate::{check_keys, known_version, stored_version};
use crate::pool::Dialer;
use crate::{Keyring, OpenError, ServerId};

#[derive(Debug)]
pub struct Examination {
    pub postgres_version: String,
    /// Zero in a database that no server has used.
    pub schema_version: usize,
    /// What a server of this release would migrate it to.
    pub latest_schema_version: usize,
    pub servers: Vec<ServerId>,
    pub pooler: Result<(), OpenError>,
    pub keys: Result<(), OpenError>,
}

pub async fn examine(
    url: &str,
    schema: &str,
    keys: &[MasterKey],
) -> Result<Examination, OpenError> {
    let dialer = Dialer::new(url, schema)?;
    let name = "holdover doctor";
    let (mut client, connection) = dialer.target.connect(name).await?;
    tokio::spawn(connection);
    // It is never committed, and sets nothing that would outlast it behind a pooler.
    let transaction = client.transaction().await?;
    let settings = format!(
        "SET LOCAL search_path = \"{schema}\"; SET LOCAL lock_timeout = '2s'; \
         SET LOCAL idle_in_transaction_session_timeout = '10s'"
    );
    transaction.batch_execute(&settings).await?;
    let version = "SELECT current_setting('server_version')";
    let postgres_version = transaction.query_one(version, &[]).await?.try_get(0)?;
    let schema_version = stored_version(&transaction, schema).await?;
    let (mut servers, mut keys_fit) = (Vec::new(), Ok(()));
    if schema_version > 0 {
        for row in transaction.query("SELECT id FROM servers", &[]).await? {
            servers.push(row.try_get(0)?);
        }
        keys_fit = check_keys(&transaction, &Keyring::new(keys)).await;
    }
    transaction.rollback().await?;
    Ok(Examination {
        postgres_version,
        schema_version,
        latest_schema_version: known_version().unsigned_abs() as usize,
        servers,
        pooler: dialer.target.check_session_mode(name).await.map_err(Into::into),
        keys: keys_fit,
    })
}
