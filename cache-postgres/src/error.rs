use std::error::Error as _;

use crate::follow::FOLLOW_SQL;

/// Why PostgreSQL cannot be used. No variant holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, or a file that it names, cannot be used.
    #[error("invalid PostgreSQL URL: {reason}")]
    #[non_exhaustive]
    Url {
        /// What is wrong with it.
        reason: String,
    },

    /// The server cannot be reached, or has refused something.
    #[error("PostgreSQL: {reason}")]
    #[non_exhaustive]
    Database {
        /// What went wrong.
        reason: String,
        /// The SQLSTATE, if the server gave one.
        code: Option<String>,
    },

    /// The database lacks the `cache` schema.
    #[error(
        "the database has no `cache` schema to follow: call `cache_sqlx::install` or `cache_postgres::install`, or run the SQL in \
         `cache_postgres::FOLLOW_SQL`, which is the crate's file `sql/follow.sql`"
    )]
    NotInstalled,

    /// The `cache` schema is from an earlier release.
    #[error(
        "the `cache` schema is from an earlier release: as its owner, call `cache_postgres::install`, or run the SQL in \
         `cache_postgres::FOLLOW_SQL`. Pods of that release go on following meanwhile"
    )]
    NotMigrated,

    /// The role may not read the log.
    #[error("this role may not follow the database. As the owner of the `cache` schema, run: {sql}")]
    #[non_exhaustive]
    MissingRight {
        /// The statements that grant the right.
        sql: String,
    },

    /// The cache could not start to follow.
    #[error(transparent)]
    Cache(#[from] cache_core::Error),
}

impl Error {
    /// The SQL that would put it right, if there is any.
    pub fn sql(&self) -> Option<&str> {
        match self {
            Self::NotInstalled | Self::NotMigrated => Some(FOLLOW_SQL),
            Self::MissingRight { sql } => Some(sql),
            _ => None,
        }
    }

    pub(crate) fn url(reason: impl Into<String>) -> Self {
        Self::Url { reason: reason.into() }
    }

    pub(crate) fn database(reason: impl Into<String>) -> Self {
        Self::Database { reason: reason.into(), code: None }
    }

    /// This is no `From`, which would make the driver's release a part of our API.
    pub(crate) fn from_driver(error: tokio_postgres::Error) -> Self {
        Self::Database { reason: describe(&error), code: error.code().map(|code| code.code().to_owned()) }
    }

    /// Its text, without the kind of error before it.
    pub(crate) fn reason(&self) -> String {
        if let Self::Database { reason, .. } = self { reason.clone() } else { self.to_string() }
    }

    pub(crate) fn code(&self) -> Option<&str> {
        if let Self::Database { code, .. } = self { code.as_deref() } else { None }
    }
}

/// The driver's own message leaves out the cause.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
