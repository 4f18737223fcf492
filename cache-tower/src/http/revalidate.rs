//! Asks the inner service whether a stored response is still current.

use std::sync::Arc;

use http::{StatusCode, header};
use http_body::Body;

use super::settings::Settings;
use crate::handoff::{InnerCall, PendingResponse};
use crate::response::stored::Stored;
use crate::rules::validation::{apply_not_modified, replace_conditions};

/// Sends the request with the stored response's validators in place of the client's, and for the whole response.
///
/// If the inner service answers 304, the result is a full response built from the stored one. It
/// then has a `Revalidation` in its extensions.
pub(super) fn send<B, E>(
    settings: Arc<Settings>,
    mut call: InnerCall<B, E>,
    stored: Option<Arc<Stored>>,
) -> PendingResponse<B, E>
where
    B: Body<Error: Send> + Send + 'static,
    E: 'static,
{
    let stored = stored.filter(|stored| stored.status.is_success());
    let stored_headers = stored.as_ref().map(|stored| &stored.headers);
    let is_conditional = replace_conditions(&mut call.head.headers, stored_headers);
    call.head.headers.remove(header::RANGE);
    call.head.headers.remove(header::IF_RANGE);
    let pending = call.send();
    let Some(stored) = stored else { return pending };
    if !is_conditional {
        return pending;
    }
    Box::pin(async move {
        let response = pending.await?;
        if response.status() != StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        let mut rebuilt = stored.to_response(&settings.common.per_request);
        let revalidation = apply_not_modified(rebuilt.headers_mut(), response.headers());
        rebuilt.extensions_mut().insert(revalidation);
        Ok(rebuilt)
    })
}
