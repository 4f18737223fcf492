//! Turning the inner service's response into an entry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_core::raw::Terms;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Response, StatusCode, response};
use http_body::Body;
use tokio::time::{Instant, timeout};

use super::date::{date, since_epoch};
use super::freshness::{Arrival, Freshness, Rules};
use super::layer::Settings;
use super::validation::{self, Validated};
use super::vary;
use crate::shared::body::ResponseBody;
use crate::shared::control::Control;
use crate::shared::exchange::{Call, Exchange, Failed, LayerJob, Outcome, STREAMING_DELAY};
use crate::shared::fields::{self, is_end_to_end, lines};
use crate::shared::record::{Recorder, Recording, STREAM_PATIENCE};
use crate::shared::stored::{Entry, Reuse, Stored};
use crate::shared::time::millis;

/// One request's way to fill one place.
pub(super) struct Load {
    pub settings: Arc<Settings>,
    pub job: LayerJob,
    pub request: Arc<HeaderMap>,
    pub has_mixed_case_host: bool,
}

/// A response that may be stored, once its body has arrived.
struct Draft {
    status: StatusCode,
    headers: HeaderMap,
    reuse: Reuse,
    freshness: Freshness,
    arrived: Instant,
    patience: Duration,
}

impl Load {
    pub async fn shared<B, E>(self, mut exchange: Exchange<B, E>, previous: Entry) -> Result<Entry, Failed>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        let previous = previous.filter(|previous| vary::matches(previous, &self.request));
        let (was, began) = (previous.as_ref().map(|previous| previous.status), Instant::now());
        let response = exchange.send(|call| validation::send(call, previous)).await?;
        let status = response.status();
        let is_withdrawn =
            matches!(status.as_u16(), 401 | 403 | 404 | 410 | 451) && was.is_some_and(|was| was != status);
        if is_withdrawn || response.extensions().get() == Some(&Validated::Unconfirmed) {
            return Err(Failed::Gone);
        }
        let Some(draft) = self.draft(response, began, false) else {
            return if status.is_server_error() { Err(Failed::Unwell) } else { Ok(None) };
        };
        let recording = exchange.record(&self.settings.common.limits, draft.patience).await;
        Ok(recording.and_then(|recording| draft.finish(recording)))
    }

    /// For a request with `Authorization`, which nobody may wait for. Without a lease its response
    /// stays in this pod.
    pub async fn aside<B, E>(self, call: Call<B, E>) -> Outcome<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        let (watch, began) = (self.job.load_unshared().await, Instant::now());
        let mut response = call.send().await?;
        if let Some(draft) = self.draft(&mut response, began, true) {
            let recording = Recorder::tap(response.body_mut(), &self.settings.common.limits).run(draft.patience);
            let keep = async move {
                if let Some(stored) = recording.await.and_then(|recording| draft.finish(recording)) {
                    watch.store(Some(stored)).await;
                }
            };
            _ = timeout(STREAMING_DELAY, tokio::spawn(keep)).await;
        }
        Ok(response)
    }

    fn draft<B: Body>(
        &self,
        response: &mut Response<ResponseBody<B>>,
        began: Instant,
        is_authorized: bool,
    ) -> Option<Draft> {
        let (head, body) = std::mem::take(response).into_parts();
        let draft = self.draft_of(&head, body.size_hint().exact().is_some(), began, is_authorized);
        *response = Response::from_parts(head, body);
        draft
    }

    fn draft_of(&self, head: &response::Parts, has_length: bool, began: Instant, is_authorized: bool) -> Option<Draft> {
        let (control, now) = (Control::of(&head.headers), SystemTime::now());
        let is_refused = (is_authorized && !control.public && control.s_maxage.is_none())
            // An origin that does not know a host in that case must not spoil it for everyone.
            || (self.has_mixed_case_host && !head.status.is_success())
            || is_endless(&head.headers)
            || self.settings.store_if.as_ref().is_some_and(|store_if| !store_if(head));
        if is_refused {
            return None;
        }
        let arrival = Arrival { at: since_epoch(now), delay: millis(began.elapsed()) };
        let freshness = Freshness::of(head, &control, &self.rules(head, self.job.terms()), arrival)?;
        let selection = vary::select(vary::selecting_fields(&head.headers)?, &self.request);

        let is_end_to_end = is_end_to_end(&head.headers);
        let mut headers = fields::copy(&head.headers, |name| is_end_to_end(name) && !control.withheld.contains(name))?;
        if date(&headers, header::DATE).is_none() {
            headers.try_insert(header::DATE, HeaderValue::try_from(httpdate::fmt_http_date(now)).ok()?).ok()?;
        }
        let will_end = has_length || freshness.is_explicit || headers.contains_key(header::CONTENT_LENGTH);
        Some(Draft {
            status: head.status,
            headers,
            reuse: Reuse { selection, validated: None, answers_authorization: is_authorized },
            freshness,
            arrived: Instant::now(),
            patience: if will_end { self.job.terms().load_limit } else { STREAM_PATIENCE },
        })
    }

    fn rules(&self, head: &response::Parts, terms: Terms) -> Rules {
        let settings = &self.settings;
        let ttl = match &settings.ttl_with {
            Some(ttl_with) => Some(millis(ttl_with(head))).filter(|ttl| *ttl > 0),
            None => Some(terms.ttl).filter(|ttl| settings.has_ttl || *ttl > 0),
        };
        Rules {
            ttl: ttl.map(|ttl| if ttl > 0 { ttl + terms.jitter } else { 0 }),
            terms,
            overrides: settings.overrides,
            is_for_one_user: settings.common.audience.is_one_user,
        }
    }
}

fn is_endless(headers: &HeaderMap) -> bool {
    let media_types = lines(headers, header::CONTENT_TYPE).map(|line| line.trim_ascii().to_ascii_lowercase());
    media_types
        .into_iter()
        .any(|it| it.starts_with(b"text/event-stream") || it.starts_with(b"multipart/x-mixed-replace"))
}

impl Draft {
    fn finish(mut self, content: Recording) -> Entry {
        let length = content.data.len();
        let is_whole = |line: &[u8]| str::from_utf8(line).is_ok_and(|text| text.trim().parse() == Ok(length));
        lines(&self.headers, header::CONTENT_LENGTH).all(is_whole).then_some(())?;
        // For `HEAD`, whose answer has no body to measure.
        if content.trailers.is_none() && self.status != StatusCode::NO_CONTENT {
            self.headers.try_insert(header::CONTENT_LENGTH, length.into()).ok()?;
        }
        let freshness = self.freshness.later(self.arrived.elapsed().as_millis().try_into().ok()?);
        let lifetime = freshness.lifetime(self.reuse.selection.is_some());
        let reuse = Reuse { validated: freshness.validated(), ..self.reuse };
        Some(Arc::new(Stored { status: self.status, headers: self.headers, content, reuse, lifetime }))
    }
}
