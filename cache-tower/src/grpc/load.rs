//! Sends a call to the inner service, and turns its response into an entry.

use std::sync::Arc;

use cache_core::raw::Lifetime;
use http::{HeaderMap, StatusCode, header};
use http_body::Body;
use tonic::Code;

use super::settings::Settings;
use super::wire;
use crate::handoff::{BorrowedRequest, InnerCall, LoadFailure};
use crate::response::entry::Entry;
use crate::response::recorder::UNKNOWN_LENGTH_TIMEOUT;
use crate::response::stored::{Reuse, Stored};
use crate::rules::cache_control::CacheControl;
use crate::rules::fields::{self, end_to_end_filter};

/// A response that may not be stored gives `Ok(None)`, which is a pass marker.
pub(super) async fn load<B: Body + 'static, E: 'static>(
    settings: Arc<Settings>,
    lifetime: Lifetime,
    mut borrowed: BorrowedRequest<B, E>,
    previous: Entry,
) -> Result<Entry, LoadFailure> {
    let had_response = previous.is_some();
    // Other callers wait for this load, so the deadline of the one that started it must not end it.
    let send_without_deadline = |mut call: InnerCall<B, E>| {
        call.head.headers.remove(wire::TIMEOUT);
        call.send()
    };
    let response = borrowed.send(send_without_deadline).await?;
    let status = response.status();
    let headers = response.headers();
    // A gRPC status in the headers means that no message follows.
    if let Some(code) = wire::status_code(headers) {
        return without_storing(code, had_response);
    }
    if status.is_server_error() {
        return Err(LoadFailure::ServiceFailed);
    }
    if status != StatusCode::OK || forbids_sharing(headers, settings.common.sharing.is_per_user) {
        return Ok(None);
    }
    let Some(headers) = fields::copy(headers, end_to_end_filter(headers)) else { return Ok(None) };

    let recording = borrowed.record(&settings.common.limits, UNKNOWN_LENGTH_TIMEOUT).await;
    let Some(mut content) = recording else { return Ok(None) };
    let Some(trailers) = content.trailers.as_deref_mut() else { return Err(LoadFailure::ServiceFailed) };
    let code = wire::status_code(trailers).unwrap_or(Code::Unknown);
    let is_single_message = wire::single_message(&content.data).is_some();
    if code != Code::Ok || !is_single_message || trailers.contains_key(header::SET_COOKIE) {
        return without_storing(code, had_response);
    }
    let Some(copy) = fields::copy(trailers, |_| true) else { return Ok(None) };
    *trailers = copy;
    Ok(Some(Arc::new(Stored { status, headers, content, reuse: Reuse::default(), lifetime })))
}

fn forbids_sharing(headers: &HeaderMap, is_per_user: bool) -> bool {
    let control = CacheControl::parse(headers);
    headers.contains_key(header::SET_COOKIE)
        || (control.private && !is_per_user)
        || control.no_store
        || control.no_cache
        || !control.withheld.is_empty()
}

/// The result of a load whose response is not stored.
///
/// A status that shows the server to be in trouble fails the load, so that the waiting callers do
/// not add to its work. Any other status is an answer for one caller, and the others ask for themselves.
fn without_storing(code: Code, had_response: bool) -> Result<Entry, LoadFailure> {
    match code {
        Code::Unknown
        | Code::Cancelled
        | Code::DeadlineExceeded
        | Code::ResourceExhausted
        | Code::Internal
        | Code::Unavailable
        | Code::DataLoss => Err(LoadFailure::ServiceFailed),
        Code::NotFound | Code::PermissionDenied | Code::Unauthenticated if had_response => {
            Err(LoadFailure::StoredIsObsolete)
        }
        _ => Ok(None),
    }
}
