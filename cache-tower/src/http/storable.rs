//! Decides whether a response may be stored, and makes the stored form of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_core::raw::Terms;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode, request, response};
use http_body::Body;
use tokio::time::Instant;

use super::request::CacheRead;
use super::settings::Settings;
use crate::response::body::ResponseBody;
use crate::response::recorder::{Recording, UNKNOWN_LENGTH_TIMEOUT};
use crate::response::stored::{Reuse, Stored};
use crate::rules::cache_control::CacheControl;
use crate::rules::date::{date, since_epoch};
use crate::rules::detail::Detail;
use crate::rules::duration::millis;
use crate::rules::failure::{blames_request, refuses_caller};
use crate::rules::fields::{self, end_to_end_filter, lines};
use crate::rules::freshness::{Arrival, Freshness};
use crate::rules::storing::{is_endless, may_share_despite_authorization};
use crate::rules::validation::entity_tag_for;
use crate::rules::vary::{Selection, selecting_fields};
use crate::target::hosts;

/// A request's extension that says when the inner service will give up on it. Other callers may have more patience.
#[derive(Clone, Copy)]
pub(crate) struct OwnTimeout(pub Duration);

/// What the rules need to know of the request that a response answers.
pub(super) struct Asked {
    pub headers: Arc<HeaderMap>,
    pub own_timeout: Option<Duration>,
    has_authorization: bool,
    has_uppercase_host: bool,
    has_unkeyed_query: bool,
}

impl Asked {
    pub fn new(headers: Arc<HeaderMap>, read: &CacheRead, head: &request::Parts) -> Self {
        Self {
            headers,
            own_timeout: head.extensions.get().map(|OwnTimeout(timeout)| *timeout),
            has_authorization: read.has_authorization,
            has_uppercase_host: hosts(head).flatten().any(u8::is_ascii_uppercase),
            has_unkeyed_query: read.as_sent.is_some(),
        }
    }

    /// Whether the status speaks of this one caller or request, and not of the resource.
    pub fn is_about_caller(&self, status: StatusCode) -> bool {
        blames_request(status) || refuses_caller(status) || self.may_have_caused(status)
    }

    /// Whether the status may be due to something that the key leaves out. Others must then not get it.
    pub fn may_have_caused(&self, status: StatusCode) -> bool {
        // The key ignores a host's letter case, but the origin may not.
        (self.has_uppercase_host || self.has_unkeyed_query) && !status.is_success()
    }
}

/// The head of a response that may be stored once its body has arrived.
pub(super) struct StorableHead {
    status: StatusCode,
    headers: HeaderMap,
    reuse: Reuse,
    freshness: Freshness,
    arrived: Instant,
    needs_entity_tag: bool,
    pub body_timeout: Duration,
}

impl StorableHead {
    /// `began` is when the request was sent.
    pub fn of<B: Body>(
        settings: &Settings,
        terms: Terms,
        asked: &Asked,
        response: &mut Response<ResponseBody<B>>,
        began: Instant,
    ) -> Result<Self, Detail> {
        // The user's closures take `Parts`, which only a response that is taken apart can give.
        let (head, body) = std::mem::take(response).into_parts();
        let storable = Self::of_parts(settings, terms, asked, &head, body.size_hint().exact().is_some(), began);
        *response = Response::from_parts(head, body);
        storable
    }

    fn of_parts(
        settings: &Settings,
        terms: Terms,
        asked: &Asked,
        head: &response::Parts,
        has_length: bool,
        began: Instant,
    ) -> Result<Self, Detail> {
        let control = settings.control_of(&head.headers);
        check_beyond_directives(settings, asked, head, &control)?;
        let now = SystemTime::now();
        let arrival = Arrival { at: since_epoch(now), delay: millis(began.elapsed()) };
        let freshness = Freshness::of(head, &control, &settings.options_for(head, terms), arrival)?;
        let names = selecting_fields(&asked.headers, &head.headers).ok_or(Detail::Vary)?;
        let selection = Selection::new(names, &asked.headers);

        let headers = stored_fields(settings, &head.headers, &control, now).ok_or(Detail::TooLarge)?;
        let will_end = has_length || freshness.is_explicit() || headers.contains_key(header::CONTENT_LENGTH);
        Ok(Self {
            status: head.status,
            needs_entity_tag: settings.generates_etags
                && head.status == StatusCode::OK
                && !headers.contains_key(header::ETAG),
            headers,
            reuse: Reuse { selection, validated: None, answers_authorization: asked.has_authorization },
            freshness,
            arrived: Instant::now(),
            body_timeout: if will_end { terms.load_limit } else { UNKNOWN_LENGTH_TIMEOUT },
        })
    }

    /// Fails if the response cannot be stored after all, as when its body was cut short.
    pub fn with_body(mut self, settings: &Settings, mut content: Recording) -> Result<Arc<Stored>, Detail> {
        if let Some(trailers) = &mut content.trailers {
            if trailers.contains_key(header::SET_COOKIE) {
                return Err(Detail::SetCookie);
            }
            settings.common.per_request.remove_from(trailers);
        }
        let length = content.data.len();
        let is_actual_length = |line: &[u8]| str::from_utf8(line).is_ok_and(|text| text.trim().parse() == Ok(length));
        if !lines(&self.headers, header::CONTENT_LENGTH).all(is_actual_length) {
            return Err(Detail::Incomplete);
        }
        // The length is stored as a field, because the answer to a `HEAD` has no body to measure.
        if content.trailers.is_none() && self.status != StatusCode::NO_CONTENT {
            self.headers.try_insert(header::CONTENT_LENGTH, length.into()).map_err(|_| Detail::TooLarge)?;
        }
        if self.needs_entity_tag
            && let Some(tag) = entity_tag_for(&content.data)
        {
            self.headers.try_insert(header::ETAG, tag).map_err(|_| Detail::TooLarge)?;
        }
        let elapsed = self.arrived.elapsed().as_millis().try_into().map_err(|_| Detail::Expired)?;
        let freshness = self.freshness.after(elapsed);
        let lifetime = freshness.lifetime(self.reuse.selection.is_some());
        let reuse = Reuse { validated: freshness.age_limit_if_validation_fails(), ..self.reuse };
        Ok(Arc::new(Stored::new(self.status, self.headers, content, reuse, lifetime)))
    }
}

fn check_beyond_directives(
    settings: &Settings,
    asked: &Asked,
    head: &response::Parts,
    control: &CacheControl,
) -> Result<(), Detail> {
    // The inner service may be a client of this crate's, which has a reason of its own.
    if let Some(detail) = head.extensions.get() {
        return Err(*detail);
    }
    if asked.has_authorization && !may_share_despite_authorization(control) {
        return Err(Detail::Credentials);
    }
    if asked.may_have_caused(head.status) {
        return Err(if head.status.is_redirection() { Detail::Redirect } else { Detail::Status });
    }
    if is_endless(&head.headers) {
        return Err(Detail::Stream);
    }
    if settings.store_if.as_ref().is_none_or(|store_if| store_if(head)) { Ok(()) } else { Err(Detail::StoreIf) }
}

/// `None` if there are too many.
fn stored_fields(
    settings: &Settings,
    response: &HeaderMap,
    control: &CacheControl,
    now: SystemTime,
) -> Option<HeaderMap> {
    let is_end_to_end = end_to_end_filter(response);
    let is_shared = |name: &HeaderName| !control.withheld.contains(name) && !settings.common.per_request.contains(name);
    let mut headers = fields::copy(response, |name| is_end_to_end(name) && is_shared(name))?;
    if date(&headers, header::DATE).is_none() {
        let value = HeaderValue::try_from(httpdate::fmt_http_date(now)).ok()?;
        headers.try_insert(header::DATE, value).ok()?;
    }
    Some(headers)
}
