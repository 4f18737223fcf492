//! The types for sqlx 0.9, and what sets that release apart.

#[path = "driver/mod.rs"]
mod driver;

pub use self::driver::{Connection, Db, PooledConnection, Transaction, install};

mod release {
    use sqlx_core::error::BoxDynError;
    use sqlx_core::executor::Execute;
    use sqlx_core::sql_str::{AssertSqlSafe, SqlSafeStr, SqlStr};
    use sqlx_postgres::{PgArguments, PgStatement, Postgres};
    pub(super) use {sqlx_core as core, sqlx_postgres as postgres};

    /// A query that has been taken apart, so that it can be looked at and sent again.
    #[derive(Clone)]
    pub(super) struct Query<'q> {
        sql: SqlStr,
        statement: Option<PgStatement>,
        pub arguments: Option<PgArguments>,
        pub is_persistent: bool,
        borrows: std::marker::PhantomData<&'q ()>,
    }

    impl<'q> Query<'q> {
        pub fn take(mut query: impl Execute<'q, Postgres>) -> Result<Self, sqlx_core::Error> {
            let arguments = query.take_arguments().map_err(sqlx_core::Error::Encode)?;
            let (statement, is_persistent) = (query.statement().cloned(), query.persistent());
            Ok(Self { sql: query.sql(), statement, arguments, is_persistent, borrows: std::marker::PhantomData })
        }

        /// Without arguments it is sent as plain text, and may have several statements.
        pub fn new(sql: &'q str, arguments: Option<PgArguments>, is_persistent: bool) -> Self {
            let sql = AssertSqlSafe(sql).into_sql_str();
            Self { sql, statement: None, arguments, is_persistent, borrows: std::marker::PhantomData }
        }

        pub fn text(&self) -> &str {
            self.sql.as_str()
        }
    }

    impl<'q> Execute<'q, Postgres> for Query<'q> {
        fn sql(self) -> SqlStr {
            self.sql
        }

        fn statement(&self) -> Option<&PgStatement> {
            self.statement.as_ref()
        }

        fn take_arguments(&mut self) -> Result<Option<PgArguments>, BoxDynError> {
            Ok(self.arguments.take())
        }

        fn persistent(&self) -> bool {
            self.is_persistent
        }
    }

    pub(super) fn begin_statement(sql: String) -> SqlStr {
        AssertSqlSafe(sql).into_sql_str()
    }

    /// The methods of an `Executor` that run nothing, and so go straight to sqlx.
    macro_rules! preparing {
        ($c:lifetime, |$this:ident| $inner:expr) => {
            fn prepare_with<'e>(
                $this,
                sql: sqlx_core::sql_str::SqlStr,
                parameters: &'e [sqlx_postgres::PgTypeInfo],
            ) -> BoxFuture<'e, Result<sqlx_postgres::PgStatement, Error>>
            where
                $c: 'e,
            {
                $inner.prepare_with(sql, parameters)
            }

            #[cfg(feature = "macros")]
            fn describe<'e>($this, sql: sqlx_core::sql_str::SqlStr) -> BoxFuture<'e, Result<sqlx::Describe<Postgres>, Error>>
            where
                $c: 'e,
            {
                $inner.describe(sql)
            }
        };
    }
    pub(super) use preparing;
}
