//! Sends a request to the inner service, and turns its response into an entry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_core::raw;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Response, StatusCode, request, response};
use http_body::Body;
use tokio::time::{Instant, timeout};

use super::request::CacheRead;
use super::revalidate;
use super::settings::Settings;
use crate::handoff::{BorrowedRequest, EngineCall, InnerCall, LoadFailure, ResponseResult};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::response::recorder::{Recorder, Recording, STREAMING_DELAY, UNKNOWN_LENGTH_TIMEOUT};
use crate::response::stored::{Reuse, Stored};
use crate::rules::cache_control::CacheControl;
use crate::rules::date::{date, since_epoch};
use crate::rules::duration::millis;
use crate::rules::fields::{self, end_to_end_filter, lines};
use crate::rules::freshness::{Arrival, Freshness};
use crate::rules::storing::{is_endless, may_share_despite_authorization};
use crate::rules::validation::Revalidation;
use crate::rules::vary::{Selection, selecting_fields};
use crate::target::hosts;

/// One request's load of one slot.
pub(super) struct Load {
    settings: Arc<Settings>,
    engine: EngineCall,
    request: Arc<HeaderMap>,
    has_authorization: bool,
    has_uppercase_host: bool,
}

impl Load {
    pub fn new(
        settings: Arc<Settings>,
        engine: EngineCall,
        request: Arc<HeaderMap>,
        read: &CacheRead,
        head: &request::Parts,
    ) -> Self {
        let has_uppercase_host = hosts(head).flatten().any(u8::is_ascii_uppercase);
        Self { settings, engine, request, has_authorization: read.has_authorization, has_uppercase_host }
    }

    /// Runs the load that other callers wait for. A response that may not be stored gives a pass marker.
    pub async fn run_shared<B, E>(
        self,
        mut borrowed: BorrowedRequest<B, E>,
        info: raw::Load<Entry>,
    ) -> Result<Entry, LoadFailure>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        let previous = info.previous().cloned().flatten();
        let previous = previous.filter(|previous| previous.is_variant_for(&self.request));
        let previous_status = previous.as_ref().map(|previous| previous.status);
        let began = Instant::now();
        let response = borrowed.send(|call| revalidate::send(call, previous)).await?;

        let status = response.status();
        let has_status_changed = previous_status.is_some_and(|previous| previous != status);
        let is_withdrawn = has_status_changed && matches!(status.as_u16(), 401 | 403 | 404 | 410 | 451);
        if is_withdrawn || response.extensions().get() == Some(&Revalidation::Unconfirmed) {
            return Err(LoadFailure::StoredIsObsolete);
        }
        // A handler that answers 304 may return before the code that names its tags.
        if response.extensions().get::<Revalidation>().is_some() {
            info.keep_previous_tags();
        }
        let Some(head) = self.storable_head(response, began) else {
            return if status.is_server_error() { Err(LoadFailure::ServiceFailed) } else { Ok(None) };
        };
        let recording = borrowed.record(&self.settings.common.limits, head.body_timeout).await;
        Ok(recording.and_then(|recording| head.with_body(recording)))
    }

    /// Runs the load of a request with `Authorization`, which nobody may wait for. It has no lease,
    /// so its response is stored only in this pod.
    pub async fn run_unshared<B, E>(self, call: InnerCall<B, E>) -> ResponseResult<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        let unshared = self.engine.load_unshared().await;
        let began = Instant::now();
        let mut response = unshared.run(async { call.send().await }).await?;
        let Some(head) = self.storable_head(&mut response, began) else { return Ok(response) };

        let recorder = Recorder::attach(response.body_mut(), &self.settings.common.limits);
        let record_and_store = tokio::spawn(async move {
            let Some(recording) = unshared.run(recorder.run(head.body_timeout)).await else { return };
            if let Some(stored) = head.with_body(recording) {
                unshared.store(Some(stored)).await;
            }
        });
        // A quick body is stored before the caller gets it. A slow one streams while the task goes on.
        _ = timeout(STREAMING_DELAY, record_and_store).await;
        Ok(response)
    }

    /// Returns `None` if the response may not be stored.
    fn storable_head<B: Body>(&self, response: &mut Response<ResponseBody<B>>, began: Instant) -> Option<StorableHead> {
        // The user's closures take `Parts`, which only a response that is taken apart can give.
        let (head, body) = std::mem::take(response).into_parts();
        let has_length = body.size_hint().exact().is_some();
        let storable = self.apply_rules(&head, has_length, began);
        *response = Response::from_parts(head, body);
        storable
    }

    fn apply_rules(&self, head: &response::Parts, has_length: bool, began: Instant) -> Option<StorableHead> {
        let control = CacheControl::parse(&head.headers);
        let now = SystemTime::now();
        if !self.allows_storing(head, &control) {
            return None;
        }
        let arrival = Arrival { at: since_epoch(now), delay: millis(began.elapsed()) };
        let options = self.settings.options_for(head, self.engine.terms());
        let freshness = Freshness::of(head, &control, &options, arrival)?;
        let selection = Selection::new(selecting_fields(&head.headers)?, &self.request);

        let is_end_to_end = end_to_end_filter(&head.headers);
        let mut headers = fields::copy(&head.headers, |name| is_end_to_end(name) && !control.withheld.contains(name))?;
        if date(&headers, header::DATE).is_none() {
            let value = HeaderValue::try_from(httpdate::fmt_http_date(now)).ok()?;
            headers.try_insert(header::DATE, value).ok()?;
        }
        let will_end = has_length || freshness.is_explicit() || headers.contains_key(header::CONTENT_LENGTH);
        Some(StorableHead {
            status: head.status,
            headers,
            reuse: Reuse { selection, validated: None, answers_authorization: self.has_authorization },
            freshness,
            arrived: Instant::now(),
            body_timeout: if will_end { self.engine.terms().load_limit } else { UNKNOWN_LENGTH_TIMEOUT },
        })
    }

    fn allows_storing(&self, head: &response::Parts, control: &CacheControl) -> bool {
        if self.has_authorization && !may_share_despite_authorization(control) {
            return false;
        }
        // The key ignores a host's letter case, but the origin may not. If it refuses this spelling,
        // that refusal must not be served to everyone.
        if self.has_uppercase_host && !head.status.is_success() {
            return false;
        }
        if is_endless(&head.headers) {
            return false;
        }
        self.settings.store_if.as_ref().is_none_or(|store_if| store_if(head))
    }
}

/// The head of a response that may be stored once its body has arrived.
struct StorableHead {
    status: StatusCode,
    headers: HeaderMap,
    reuse: Reuse,
    freshness: Freshness,
    arrived: Instant,
    body_timeout: Duration,
}

impl StorableHead {
    /// Returns `None` if the response cannot be stored after all, as when its body was cut short.
    fn with_body(mut self, content: Recording) -> Option<Arc<Stored>> {
        let length = content.data.len();
        let is_actual_length = |line: &[u8]| str::from_utf8(line).is_ok_and(|text| text.trim().parse() == Ok(length));
        if !lines(&self.headers, header::CONTENT_LENGTH).all(is_actual_length) {
            return None;
        }
        // The length is stored as a field, because the answer to a `HEAD` has no body to measure.
        if content.trailers.is_none() && self.status != StatusCode::NO_CONTENT {
            self.headers.try_insert(header::CONTENT_LENGTH, length.into()).ok()?;
        }
        let elapsed = self.arrived.elapsed().as_millis().try_into().ok()?;
        let freshness = self.freshness.after(elapsed);
        let lifetime = freshness.lifetime(self.reuse.selection.is_some());
        let reuse = Reuse { validated: freshness.age_limit_if_validation_fails(), ..self.reuse };
        Some(Arc::new(Stored { status: self.status, headers: self.headers, content, reuse, lifetime }))
    }
}
