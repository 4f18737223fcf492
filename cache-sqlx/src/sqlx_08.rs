//! The types for sqlx 0.8. Without the feature `sqlx`, the crate's root has them too.

#[path = "driver/mod.rs"]
#[allow(clippy::duplicate_mod, reason = "it is compiled once for each release of sqlx")]
mod driver;

pub use self::driver::{Connection, Db, PooledConnection, Transaction, install};

mod release {
    use std::borrow::Cow;

    use sqlx_core_08::error::BoxDynError;
    use sqlx_core_08::executor::Execute;
    use sqlx_postgres_08::{PgArguments, PgStatement, Postgres};
    pub(super) use {sqlx_core_08 as core, sqlx_postgres_08 as postgres};

    /// A query that has been taken apart, so that it can be looked at and sent again.
    #[derive(Clone)]
    pub(super) struct Query<'q> {
        sql: &'q str,
        statement: Option<PgStatement<'q>>,
        pub arguments: Option<PgArguments>,
        pub is_persistent: bool,
    }

    impl<'q> Query<'q> {
        pub fn take(mut query: impl Execute<'q, Postgres>) -> Result<Self, sqlx_core_08::Error> {
            let arguments = query.take_arguments().map_err(sqlx_core_08::Error::Encode)?;
            Ok(Self {
                sql: query.sql(),
                statement: query.statement().cloned(),
                arguments,
                is_persistent: query.persistent(),
            })
        }

        /// Without arguments it is sent as plain text, and may have several statements.
        pub fn new(sql: &'q str, arguments: Option<PgArguments>, is_persistent: bool) -> Self {
            Self { sql, statement: None, arguments, is_persistent }
        }

        pub fn text(&self) -> &str {
            self.sql
        }
    }

    impl<'q> Execute<'q, Postgres> for Query<'q> {
        fn sql(&self) -> &'q str {
            self.sql
        }

        fn statement(&self) -> Option<&PgStatement<'q>> {
            self.statement.as_ref()
        }

        fn take_arguments(&mut self) -> Result<Option<PgArguments>, BoxDynError> {
            Ok(self.arguments.take())
        }

        fn persistent(&self) -> bool {
            self.is_persistent
        }
    }

    pub(super) fn begin_statement(sql: String) -> Cow<'static, str> {
        sql.into()
    }

    /// The methods of an `Executor` that run nothing, and so go straight to sqlx.
    macro_rules! preparing {
        ($c:lifetime, |$this:ident| $inner:expr) => {
            fn prepare_with<'e, 'q: 'e>(
                $this,
                sql: &'q str,
                parameters: &'e [sqlx_postgres_08::PgTypeInfo],
            ) -> BoxFuture<'e, Result<sqlx_postgres_08::PgStatement<'q>, Error>>
            where
                $c: 'e,
            {
                $inner.prepare_with(sql, parameters)
            }

            fn describe<'e, 'q: 'e>(
                $this,
                sql: &'q str,
            ) -> BoxFuture<'e, Result<sqlx_core_08::describe::Describe<Postgres>, Error>>
            where
                $c: 'e,
            {
                $inner.describe(sql)
            }
        };
    }
    pub(super) use preparing;
}
