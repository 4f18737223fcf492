//! Asks the inner service for a response that is only compared with the stored one, for `verify` and shadow mode.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName};
use http_body::Body;
use serde_json::Value;

use super::load::Load;
use super::revalidate;
use crate::handoff::{BorrowedRequest, LoadFailure};
use crate::response::entry::Entry;
use crate::response::stored::Stored;
use crate::rules::detail::Detail;
use crate::rules::failure::blames_service;
use crate::rules::fields::lines;

/// The fields that say what a response means. Others, such as `Date`, may well change while it stays right.
const COMPARED_FIELDS: [HeaderName; 2] = [header::CONTENT_TYPE, header::LOCATION];

/// An error is no difference: it means that this request cannot tell.
pub(super) async fn run<B, E>(
    load: &Load,
    mut borrowed: BorrowedRequest<B, E>,
    cached: &Entry,
) -> Result<Entry, LoadFailure>
where
    B: Body<Error: Send> + Send + 'static,
    E: 'static,
{
    let Some(cached) = cached.as_ref().filter(|cached| cached.is_variant_for(&load.asked.headers)) else {
        return Err(LoadFailure::ForOneCaller);
    };
    let settings = Arc::clone(&load.settings);
    let response = borrowed.send(|call| revalidate::send(settings, call, None)).await?;
    response.extensions_mut().insert(Detail::Shadow);

    let status = response.status();
    let may_be_passing = status != cached.status && (load.asked.is_about_caller(status) || blames_service(status));
    // A response that each use must confirm is allowed to be out of date.
    if may_be_passing || cached.needs_validation() {
        return Err(LoadFailure::ForOneCaller);
    }
    let headers = response.headers().clone();
    let recording = borrowed.record(&load.settings.common.limits, load.engine.terms().load_limit).await;
    let content = recording.map_err(|_| LoadFailure::ForOneCaller)?;
    Ok(Some(Arc::new(Stored::for_comparison(status, headers, content))))
}

pub(super) fn is_same(cached: &Stored, current: &Stored) -> bool {
    let has_same_field = |name: &HeaderName| lines(&cached.headers, name).eq(lines(&current.headers, name));
    let (cached_body, current_body) = (&cached.content.data, &current.content.data);
    cached.status == current.status
        && COMPARED_FIELDS.iter().all(has_same_field)
        && (cached_body == current_body || (is_json(&cached.headers) && is_same_json(cached_body, current_body)))
}

fn is_json(headers: &HeaderMap) -> bool {
    lines(headers, header::CONTENT_TYPE).any(|line| {
        let media_type = line.split(|byte| *byte == b';').next().unwrap_or_default();
        media_type.trim_ascii().to_ascii_lowercase().ends_with(b"json")
    })
}

fn is_same_json(cached: &[u8], current: &[u8]) -> bool {
    let parse = serde_json::from_slice::<Value>;
    matches!((parse(cached), parse(current)), (Ok(cached), Ok(current)) if cached == current)
}
