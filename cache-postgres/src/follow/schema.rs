//! Makes the `cache` schema, and checks that a pod can use it.

use tokio_postgres::error::SqlState;

use super::driver::{Driver, one_row};
use crate::connection::Server;
use crate::error::Error;

/// What [`install`] runs, for a migration of your own. It is one statement, and safe to repeat.
pub const FOLLOW_SQL: &str = include_str!("../../sql/follow.sql");

/// It reads only the catalogs, so that it works without the schema and without rights.
const RIGHTS: &str = "
    SELECT
        count(*) FILTER (WHERE proname <> 'revision') = 2,
        coalesce(bool_and(has_schema_privilege(pronamespace, 'USAGE') AND has_function_privilege(pg_proc.oid, 'EXECUTE')), false),
        quote_ident(current_user),
        count(*) = 3
    FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'cache' AND proname IN ('changes', 'maintain', 'revision')";

const SUMMARY: &str = "SELECT count(names) > 0, current_database(), cache.identity() FROM cache.catalog()";

/// Makes the `cache` schema, or migrates that of an earlier release. Many pods may call it at once.
///
/// # Errors
///
/// If the database cannot be reached, is older than PostgreSQL 14, or does not let the role create or migrate the schema.
pub async fn install(url: impl AsRef<str>) -> Result<(), Error> {
    install_with(&Server::parse(url.as_ref())?.connect().await?).await
}

/// As [`install`].
pub async fn install_with(driver: &impl Driver) -> Result<(), Error> {
    // At a stricter level, a pod that had to wait for another would not see what that one made.
    let mut result = driver.run(&format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {FOLLOW_SQL}")).await;
    if let Err(Error::Database { reason, code: Some(code) }) = &mut result
        && code == SqlState::INSUFFICIENT_PRIVILEGE.code()
    {
        reason.push_str(". Call `install` as the role that runs your migrations");
    }
    result.map(drop)
}

/// Returns the name of the database's log.
pub(super) async fn check(driver: &impl Driver) -> Result<String, Error> {
    let [is_installed, may_follow, role, is_migrated] = one_row(driver, RIGHTS).await?;
    if is_installed != "t" {
        return Err(Error::NotInstalled);
    }
    if is_migrated != "t" {
        return Err(Error::NotMigrated);
    }
    if may_follow != "t" {
        let sql = format!(
            "GRANT USAGE ON SCHEMA cache TO {role}; GRANT EXECUTE ON FUNCTION cache.changes, cache.maintain TO {role};"
        );
        return Err(Error::MissingRight { sql });
    }
    // The first check of many tables can take longer than a pod waits to catch up.
    let maintain =
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '60s'; SELECT cache.maintain()";
    driver.run(maintain).await?;
    let [is_any_watched, database, identity] = one_row(driver, SUMMARY).await?;
    // It is no error, since a migration may come later, and `cache.invalidate` needs no watched table.
    if is_any_watched != "t" {
        tracing::warn!(
            database,
            "no table is watched, so no write invalidates. Run `SELECT cache.watch_all('public')`"
        );
    }
    Ok(identity)
}
