//! Turning the inner service's response into an entry.

use std::sync::Arc;

use cache_core::raw::Lifetime;
use http::{StatusCode, header};
use http_body::Body;
use tonic::Code;

use super::layer::Settings;
use super::wire::{self, code, only_message};
use crate::shared::control::Control;
use crate::shared::exchange::{Call, Exchange, Failed};
use crate::shared::fields::{self, is_end_to_end};
use crate::shared::record::STREAM_PATIENCE;
use crate::shared::stored::{Entry, Reuse, Stored};

pub(super) async fn load<B: Body + 'static, E: 'static>(
    settings: Arc<Settings>,
    lifetime: Lifetime,
    mut exchange: Exchange<B, E>,
    previous: Entry,
) -> Result<Entry, Failed> {
    let had_answer = previous.is_some();
    // Others wait for this load, so its leader's deadline is not its own.
    let without_deadline = |mut call: Call<B, E>| {
        call.head.headers.remove(wire::TIMEOUT);
        call.send()
    };
    let response = exchange.send(without_deadline).await?;
    let (status, headers) = (response.status(), response.headers());
    if let Some(code) = code(headers) {
        return unstored(code, had_answer);
    } else if status.is_server_error() {
        return Err(Failed::Unwell);
    }

    let control = Control::of(headers);
    let is_personal = headers.contains_key(header::SET_COOKIE)
        || (control.private && !settings.common.audience.is_one_user)
        || (control.no_store || control.no_cache || !control.withheld.is_empty());
    let headers = fields::copy(headers, is_end_to_end(headers));
    let Some(headers) = headers.filter(|_| status == StatusCode::OK && !is_personal) else { return Ok(None) };
    let Some(mut content) = exchange.record(&settings.common.limits, STREAM_PATIENCE).await else { return Ok(None) };

    let Some(trailers) = content.trailers.as_deref_mut() else { return Err(Failed::Unwell) };
    let code = code(trailers).unwrap_or(Code::Unknown);
    if code != Code::Ok || only_message(&content.data).is_none() || trailers.contains_key(header::SET_COOKIE) {
        return unstored(code, had_answer);
    }
    let Some(copy) = fields::copy(trailers, |_| true) else { return Ok(None) };
    *trailers = copy;
    Ok(Some(Arc::new(Stored { status, headers, content, reuse: Reuse::default(), lifetime })))
}

/// A server's own trouble keeps its waiters away. Any other status is an answer for one caller.
fn unstored(code: Code, had_answer: bool) -> Result<Entry, Failed> {
    match code {
        Code::Unknown
        | Code::Cancelled
        | Code::DeadlineExceeded
        | Code::ResourceExhausted
        | Code::Internal
        | Code::Unavailable
        | Code::DataLoss => Err(Failed::Unwell),
        Code::NotFound | Code::PermissionDenied | Code::Unauthenticated if had_answer => Err(Failed::Gone),
        _ => Ok(None),
    }
}
