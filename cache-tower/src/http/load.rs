//! Sends a request to the inner service, and decides what its response means for other callers.

use std::sync::Arc;

use cache_core::raw;
use http::{Response, StatusCode};
use http_body::Body;
use tokio::time::Instant;

use super::settings::Settings;
use super::storable::{Asked, StorableHead};
use super::tags::depend_on_response_tags;
use super::{check, revalidate};
use crate::handoff::{BorrowedRequest, EngineCall, LoadFailure};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::rules::detail::Detail;
use crate::rules::duration::millis;
use crate::rules::failure::{blames_service, is_withdrawal, retry_after};
use crate::rules::validation::Revalidation;
use crate::settings::Seat;

/// One request's load of one entry.
pub(super) struct Load {
    pub settings: Arc<Settings>,
    pub engine: EngineCall,
    /// The entry's hash.
    pub entry: u64,
    pub seat: Option<Seat>,
    pub asked: Asked,
}

impl Load {
    /// Runs the load that other callers wait for. A response that may not be stored gives a pass marker.
    ///
    /// While the old response is usable, an error fails the load instead, so that it stays.
    pub async fn run_shared<B, E>(
        self,
        mut borrowed: BorrowedRequest<B, E>,
        info: raw::Load<Entry>,
    ) -> Result<Entry, LoadFailure>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        if let Some(cached) = info.checked() {
            return check::run(&self, borrowed, cached).await;
        }
        let previous = info.previous().cloned().flatten();
        // It may be another variant, which is as much worth keeping.
        let usable_status = previous.as_ref().map(|previous| previous.status);
        let usable_status = usable_status.filter(|status| info.is_previous_usable() && !status.is_server_error());
        if usable_status.is_some() && self.settings.common.pauses.has(self.entry) {
            return Err(LoadFailure::ServiceFailed);
        }
        let previous = previous.filter(|previous| previous.is_variant_for(&self.asked.headers));
        let previous_status = previous.as_ref().map(|previous| previous.status);
        let began = Instant::now();
        let settings = Arc::clone(&self.settings);
        let Ok(response) = borrowed.send(|call| revalidate::send(settings, call, previous)).await else {
            return Err(self.when_unreachable(&info, began));
        };

        let status = response.status();
        let is_withdrawn = is_withdrawal(status) && previous_status.is_some_and(|previous| previous != status);
        let revalidation = response.extensions().get::<Revalidation>().copied();
        if (is_withdrawn && !self.asked.may_have_caused(status)) || revalidation == Some(Revalidation::Unconfirmed) {
            response.extensions_mut().insert(Detail::Status);
            return Err(LoadFailure::StoredIsObsolete);
        }
        if !blames_service(status) {
            self.settings.common.pauses.end(self.entry);
        }
        // A handler that answers 304 may return before the code that names its tags.
        if revalidation.is_some() {
            info.keep_previous_tags();
        }
        if status.as_u16() >= 400 && usable_status.is_some_and(|usable| usable != status) {
            return Err(self.keep_previous(response));
        }

        let stored = match self.storable_head(response, began) {
            Ok(head) => borrowed
                .record(&self.settings.common.limits, head.body_timeout)
                .await
                .and_then(|body| head.with_body(&self.settings, body)),
            Err(detail) => Err(detail),
        };
        stored.inspect(|stored| self.settings.common.hold_seat(self.seat, stored)).map(Some).or_else(|detail| {
            self.engine.note_unstored(detail.as_str());
            if let Some(response) = borrowed.response() {
                response.extensions_mut().insert(detail);
            }
            self.without_storing(status, detail, usable_status.is_some())
        })
    }

    fn when_unreachable(&self, info: &raw::Load<Entry>, began: Instant) -> LoadFailure {
        if self.asked.own_timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            return LoadFailure::ForOneCaller;
        }
        let Some(mut old) = info.previous_served().cloned().and_then(raw::Served::transpose) else {
            return LoadFailure::ServiceFailed;
        };
        let waited = millis(began.elapsed());
        old.age += waited;
        old.fresh_for -= waited;
        if !self.settings.serves_if_unreachable(&old.value, -old.fresh_for) {
            return LoadFailure::ServiceFailed;
        }
        // A caller that came after one of its tags was invalidated must not get it.
        info.keep_previous_tags();
        LoadFailure::Unreachable(old)
    }

    pub fn keep_previous<B: Body>(&self, error: &mut Response<ResponseBody<B>>) -> LoadFailure {
        error.extensions_mut().insert(Detail::Status);
        if !blames_service(error.status()) {
            return LoadFailure::ForOneCaller;
        }
        if let Some(pause) = retry_after(error.headers()) {
            self.settings.common.pauses.add(self.entry, pause);
        }
        LoadFailure::ServiceFailed
    }

    /// A pass marker keeps every caller from being merged, so one caller's mistake or bad luck must not leave one.
    fn without_storing(&self, status: StatusCode, detail: Detail, has_usable: bool) -> Result<Entry, LoadFailure> {
        if status.is_server_error() {
            Err(LoadFailure::ServiceFailed)
        } else if self.asked.is_about_caller(status) || (detail.is_bad_luck() && has_usable) {
            Err(LoadFailure::ForOneCaller)
        } else {
            Ok(None)
        }
    }

    /// Call it inside the load, which gets the response's tags.
    pub fn storable_head<B: Body>(
        &self,
        response: &mut Response<ResponseBody<B>>,
        began: Instant,
    ) -> Result<StorableHead, Detail> {
        if self.settings.takes_response_tags {
            depend_on_response_tags(response.headers());
        }
        StorableHead::of(&self.settings, self.engine.terms(), &self.asked, response, began)
    }
}
