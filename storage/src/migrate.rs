//! Brings the schema up to date, in one transaction that also checks the keys.

use tokio_postgres::Transaction;

use crate::pool::Dialer;
use crate::{Keyring, OpenError};

/// Append only. Each must be additive, so that the previous release still runs on the result; one
/// that cannot be has to raise `oldest_reader` and `oldest_release` in the `format` table.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_initial.sql"),
    include_str!("../migrations/0002_repeated_requests.sql"),
];

pub(crate) async fn prepare(dialer: &Dialer, keyring: &Keyring) -> Result<(), OpenError> {
    let name = dialer.server.read().application_name();
    let (mut client, connection) = dialer.target.connect(&name).await?;
    tokio::spawn(connection);
    client.batch_execute(&dialer.session_settings()).await?;

    let transaction = client.transaction().await?;
    // Servers that start together take turns, and one that freezes here loses its turn.
    let patience = "SET LOCAL lock_timeout = '120s'; \
                    SET LOCAL idle_in_transaction_session_timeout = '30s'";
    transaction.batch_execute(patience).await?;
    let lock = "SELECT pg_advisory_xact_lock(hashtext('holdover migration'), hashtext($1))";
    transaction.execute(lock, &[&dialer.schema]).await?;
    // A migration that waits for a table makes every running server wait behind it.
    transaction.batch_execute("SET LOCAL lock_timeout = '2s'").await?;

    let version = stored_version(&transaction, &dialer.schema).await?;
    if version > 0 {
        check_keys(&transaction, keyring).await?;
    }
    for migration in MIGRATIONS.iter().skip(version) {
        transaction.batch_execute(migration).await?;
    }
    if version == 0 {
        let format = "INSERT INTO format (version, oldest_reader, oldest_release) \
                      VALUES (0, 1, '0.1.0')";
        transaction.execute(format, &[]).await?;
        let key = "INSERT INTO keys (id, wrapping) VALUES ($1, true)";
        transaction.execute(key, &[&keyring.ids().first()]).await?;
    }
    if version < MIGRATIONS.len() {
        transaction.execute("UPDATE format SET version = $1", &[&known_version()]).await?;
    }
    Ok(transaction.commit().await?)
}

pub(crate) fn known_version() -> i32 {
    MIGRATIONS.len() as i32
}

/// Zero for an empty database, in which the schema is then created.
pub(crate) async fn stored_version(
    transaction: &Transaction<'_>,
    schema: &str,
) -> Result<usize, OpenError> {
    let present = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1), \
                   EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'format')";
    let present = transaction.query_one(present, &[&schema]).await?;
    // `IF NOT EXISTS` would need the right to create even where an owner has made the schema.
    if !present.try_get::<_, bool>(0)? {
        transaction.batch_execute(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    if !present.try_get::<_, bool>(1)? {
        return Ok(0);
    }
    let format = "SELECT version, oldest_reader, oldest_release FROM format";
    let format = transaction.query_one(format, &[]).await?;
    let version: i32 = format.try_get("version")?;
    if format.try_get::<_, i32>("oldest_reader")? > known_version() {
        let release = format.try_get("oldest_release")?;
        return Err(OpenError::SchemaTooNew { version, release });
    }
    Ok(version.unsigned_abs() as usize)
}

pub(crate) async fn check_keys(
    transaction: &Transaction<'_>,
    keyring: &Keyring,
) -> Result<(), OpenError> {
    let given = keyring.ids();
    let lacking = "SELECT id FROM keys WHERE id <> ALL ($1) LIMIT 1";
    match transaction.query_opt(lacking, &[&given]).await? {
        Some(row) => Err(OpenError::WrongKey { needed: row.try_get(0)?, given: given.join(", ") }),
        None => Ok(()),
    }
}
