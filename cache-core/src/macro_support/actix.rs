//! Lets a function return actix-web's `Json<T>` and `Error`, of which neither is `Clone`.
//!
//! The cache holds the `T` of a `Json<T>`. Of an error it holds the response, which unlike the error can
//! go to another thread.

use std::convert::Infallible;
use std::fmt;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, SET_COOKIE};
use actix_web::web::{Bytes, Json};
use actix_web::{HttpResponse, ResponseError};

use super::probe::{Probe, Shape, declare_probes};
use crate::error::Error;

declare_probes! {
    IsJsonOrActixError [V] for &&&Probe<actix_web::Result<Json<V>>> []
    fn __shape() -> Shape<actix_web::Result<Json<V>>, V, ErrorResponse> {
        Shape { split: |result| Ok(result?.0), join: |result| Ok(Json(result?)) }
    }
    IsJsonResult [V, E] for &&Probe<Result<Json<V>, E>> [] fn __shape() -> Shape<Result<Json<V>, E>, V, E> {
        Shape { split: |result| result.map(Json::into_inner), join: |result| result.map(Json) }
    }
    IsActixResult [V] for &&Probe<actix_web::Result<V>> [] fn __shape() -> Shape<actix_web::Result<V>, V, ErrorResponse> {
        Shape { split: |result| Ok(result?), join: |result| Ok(result?) }
    }
    IsJson [V] for &Probe<Json<V>> [] fn __shape() -> Shape<Json<V>, V, Infallible> {
        Shape { split: |json| Ok(json.0), join: |Ok(value)| Json(value) }
    }
}

/// What an `actix_web::Error` answers.
#[derive(Debug)]
pub struct ErrorResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    text: String,
}

/// A clone is for another caller, who must not get this one's cookies.
impl Clone for ErrorResponse {
    fn clone(&self) -> Self {
        let mut headers = self.headers.clone();
        headers.remove(SET_COOKIE);
        Self { status: self.status, headers, body: self.body.clone(), text: self.text.clone() }
    }
}

impl From<actix_web::Error> for ErrorResponse {
    fn from(error: actix_web::Error) -> Self {
        let text = error.to_string();
        let (head, body) = error.error_response().into_parts();
        // A stream cannot be given to several callers.
        let body = body.try_into_bytes().unwrap_or_default();
        Self { status: head.status(), headers: head.headers().clone(), body, text }
    }
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        actix_web::Error::from(error).into()
    }
}

impl fmt::Display for ErrorResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl ResponseError for ErrorResponse {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::with_body(self.status, BoxBody::new(self.body.clone()));
        *response.headers_mut() = self.headers.clone();
        response
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Timeout | Self::LockTimeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Overloaded | Self::Unavailable { .. } | Self::Behind { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// The text is left out, since it can name a store or quote the origin's error.
    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.status_code() == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header(("retry-after", "1"));
        }
        response.finish()
    }
}
