//! What a client is told when a request fails.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};

pub enum Error {
    NotSignedIn,
    NotFound,
    Unavailable(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::RowNotFound => Self::NotFound,
            sqlx::Error::Database(error) if error.is_foreign_key_violation() => Self::NotFound,
            error => Self::Unavailable(error),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::NotSignedIn => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], "Please sign in.\n").into_response()
            }
            Self::NotFound => (StatusCode::NOT_FOUND, "There is no such article or author.\n").into_response(),
            Self::Unavailable(error) => {
                tracing::error!(%error, "a request failed");
                (StatusCode::SERVICE_UNAVAILABLE, "Please try again later.\n").into_response()
            }
        }
    }
}
