//! Makes the `cache` schema, and checks that a pod can use it.

use tokio_postgres::Row;

use crate::connection::{Connection, Server};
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

const IS_ANY_WATCHED: &str = "SELECT count(names) > 0, current_database()::text FROM cache.catalog()";

/// Makes the `cache` schema, or migrates that of an earlier release. Many pods may call it at once.
///
/// # Errors
///
/// If the database cannot be reached, is older than PostgreSQL 14, or does not let the role create or migrate the schema.
pub async fn install(url: impl AsRef<str>) -> Result<(), Error> {
    let server = Server::parse(url.as_ref())?;
    let connection = server.connect().await?;
    // At a stricter level, a pod that had to wait for another would not see what that one made.
    let sql = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {FOLLOW_SQL}");
    connection.client.batch_execute(&sql).await.map_err(Error::from_driver)
}

/// Returns the name of the database's log.
pub(super) async fn check(connection: &Connection) -> Result<String, Error> {
    let rights = query_one(connection, RIGHTS).await?;
    let (is_installed, may_follow, role): (bool, bool, &str) = (rights.get(0), rights.get(1), rights.get(2));
    if !is_installed {
        return Err(Error::NotInstalled);
    }
    if !rights.get::<_, bool>(3) {
        return Err(Error::NotMigrated);
    }
    if !may_follow {
        let sql = format!(
            "GRANT USAGE ON SCHEMA cache TO {role}; GRANT EXECUTE ON FUNCTION cache.changes, cache.maintain TO {role};"
        );
        return Err(Error::MissingRight { sql });
    }
    // The first check of many tables can take longer than a pod waits to catch up.
    let maintain =
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '60s'; SELECT cache.maintain()";
    connection.client.batch_execute(maintain).await.map_err(Error::from_driver)?;
    warn_if_nothing_is_watched(connection).await?;
    query_one(connection, "SELECT cache.identity()").await?.try_get(0).map_err(Error::from_driver)
}

/// It is no error, since a migration may come later, and `cache.invalidate` needs no watched table.
async fn warn_if_nothing_is_watched(connection: &Connection) -> Result<(), Error> {
    let row = query_one(connection, IS_ANY_WATCHED).await?;
    let (is_any_watched, database): (bool, &str) = (row.get(0), row.get(1));
    if !is_any_watched {
        tracing::warn!(
            database,
            "no table is watched, so no write invalidates. Run `SELECT cache.watch_all('public')`"
        );
    }
    Ok(())
}

async fn query_one(connection: &Connection, sql: &str) -> Result<Row, Error> {
    let rows = connection.client.query_typed(sql, &[]).await.map_err(Error::from_driver)?;
    rows.into_iter().next().ok_or_else(|| Error::database("a query gave no row"))
}
