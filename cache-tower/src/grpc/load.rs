//! Sends a call to the inner service, and turns its response into an entry.

use std::sync::Arc;

use cache_core::raw;
use http::{HeaderMap, HeaderName, header};
use http_body::Body;
use tonic::Code;

use super::settings::Settings;
use super::wire;
use crate::handoff::{BorrowedRequest, EngineCall, InnerCall, LoadFailure};
use crate::response::entry::Entry;
use crate::response::recorder::UNKNOWN_LENGTH_TIMEOUT;
use crate::response::stored::{Reuse, Stored};
use crate::rules::cache_control::CacheControl;
use crate::rules::detail::Detail;
use crate::rules::failure::retry_after;
use crate::rules::fields::{self, end_to_end_filter};
use crate::rules::vary::{Selection, varying_fields};
use crate::settings::Seat;

/// One call's load.
pub(super) struct Load {
    pub settings: Arc<Settings>,
    /// The entry's hash.
    pub entry: u64,
    pub seat: Option<Seat>,
    /// The metadata of the call.
    pub request: Arc<HeaderMap>,
    pub engine: EngineCall,
}

impl Load {
    /// A response that may not be stored gives `Ok(None)`, which is a pass marker.
    pub async fn run<B: Body + 'static, E: 'static>(
        self,
        borrowed: BorrowedRequest<B, E>,
        info: raw::Load<Entry>,
    ) -> Result<Entry, LoadFailure> {
        // This call would get neither a pass marker nor another variant, so there is nothing to check.
        let is_for_this_call = |entry: &Entry| entry.as_ref().is_some_and(|stored| stored.matches_vary(&self.request));
        if !info.checked().is_none_or(is_for_this_call) {
            return Err(LoadFailure::ForOneCaller);
        }
        let result = self.send(borrowed, Previous::of(&info)).await;
        if matches!(result, Ok(None)) {
            self.engine.note_unstored(Detail::Uncacheable.as_str());
        }
        match result {
            // The engine would count a pass marker as verified.
            Ok(None) if info.checked().is_some() => Err(LoadFailure::ForOneCaller),
            result => result,
        }
    }

    async fn send<B: Body + 'static, E: 'static>(
        &self,
        mut borrowed: BorrowedRequest<B, E>,
        previous: Previous,
    ) -> Result<Entry, LoadFailure> {
        let common = &self.settings.common;
        if previous == Previous::Usable && common.pauses.has(self.entry) {
            return Err(LoadFailure::ServiceFailed);
        }
        // Other callers wait for this load, so the deadline of the one that started it must not end it.
        let send_without_deadline = |mut call: InnerCall<B, E>| {
            call.head.headers.remove(wire::TIMEOUT);
            call.send()
        };
        let response = borrowed.send(send_without_deadline).await?;
        let status = response.status();
        let headers = response.headers();
        if let Some(code) = wire::code_of_head(status, headers) {
            return self.without_storing(code, headers, previous);
        }
        if forbids_sharing(headers, common.sharing.is_per_user) {
            return Ok(None);
        }
        let Some(varying) = varying_fields(headers) else { return Ok(None) };
        let reuse = Reuse { selection: Selection::new(varying, &self.request), ..Reuse::default() };
        let is_end_to_end = end_to_end_filter(headers);
        let is_replayed = |name: &HeaderName| !common.per_request.contains(name);
        let Some(headers) = fields::copy(headers, |name| is_end_to_end(name) && is_replayed(name)) else {
            return Ok(None);
        };

        let mut content = match borrowed.record(&common.limits, UNKNOWN_LENGTH_TIMEOUT).await {
            Ok(content) => content,
            Err(detail) if previous == Previous::Usable && detail != Detail::TooLarge => {
                return Err(LoadFailure::ForOneCaller);
            }
            Err(_) => return Ok(None),
        };
        let Some(trailers) = content.trailers.as_deref_mut() else { return Err(LoadFailure::ServiceFailed) };
        let code = wire::status_code(trailers).unwrap_or(Code::Unknown);
        let is_single_message = wire::single_message(&content.data).is_some();
        if code != Code::Ok || !is_single_message || forbids_sharing(trailers, common.sharing.is_per_user) {
            return self.without_storing(code, trailers, previous);
        }
        let Some(copy) = fields::copy(trailers, is_replayed) else { return Ok(None) };
        *trailers = copy;
        let stored = Stored::new(status, headers, content, reuse, self.engine.terms().lifetime);
        common.hold_seat(self.seat, &stored);
        Ok(Some(Arc::new(stored)))
    }

    /// The result of a load whose response is not stored.
    ///
    /// A status that shows the server to be in trouble fails the load, so that the waiting callers do
    /// not add to its work. Any other status is an answer for one caller, and the others ask for themselves.
    fn without_storing(&self, code: Code, fields: &HeaderMap, previous: Previous) -> Result<Entry, LoadFailure> {
        match code {
            Code::Unknown
            | Code::Cancelled
            | Code::DeadlineExceeded
            | Code::ResourceExhausted
            | Code::Internal
            | Code::Unavailable
            | Code::DataLoss => {
                if let Some(pause) = wire::pushback(fields).or_else(|| retry_after(fields))
                    && previous == Previous::Usable
                {
                    self.settings.common.pauses.add(self.entry, pause);
                }
                Err(LoadFailure::ServiceFailed)
            }
            Code::NotFound | Code::PermissionDenied | Code::Unauthenticated if previous != Previous::None => {
                Err(LoadFailure::StoredIsObsolete)
            }
            _ if code != Code::Ok && previous == Previous::Usable => Err(LoadFailure::ForOneCaller),
            _ => Ok(None),
        }
    }
}

/// The response that the load is to replace.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Previous {
    None,
    Expired,
    Usable,
}

impl Previous {
    fn of(info: &raw::Load<Entry>) -> Self {
        // Nothing but a definite error may say that a checked response is wrong.
        if info.checked().is_some() {
            return Self::Expired;
        }
        match info.previous() {
            None | Some(None) => Self::None,
            Some(Some(_)) if info.is_previous_usable() => Self::Usable,
            Some(Some(_)) => Self::Expired,
        }
    }
}

fn forbids_sharing(headers: &HeaderMap, is_per_user: bool) -> bool {
    let control = CacheControl::parse(headers);
    headers.contains_key(header::SET_COOKIE)
        || (control.private && !is_per_user)
        || control.no_store
        || control.no_cache
        || !control.withheld.is_empty()
}
