//! The future of a read that memory could not answer at once.

use std::sync::Arc;

use cache_core::Error;
use cache_core::raw::{Served, Source, Tally};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode, header};
use http_body::Body;
use tokio::time::Instant;

use super::cache_status::{ForwardReason, Storage};
use super::load::Load;
use super::lookup::{Found, SlotSearch};
use super::request::CacheRead;
use super::settings::Settings;
use super::storable::Asked;
use super::{respond, revalidate};
use crate::handoff::{EngineAnswer, EngineCall, InnerCall, LentRequest, LoadFailure, Reclaimed, ResponseResult};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::response::stored::Stored;
use crate::rules::detail::Detail;
use crate::rules::duration::millis;
use crate::rules::failure::{blames_service, retry_after};
use crate::rules::range::whole_length;
use crate::settings::Place;

pub(super) struct PendingRead {
    settings: Arc<Settings>,
    read: CacheRead,
    search: SlotSearch,
    /// This is a copy, because the request's own fields go with it to the inner service.
    request: Arc<HeaderMap>,
    /// What `Cache-Status` will say if the request reaches the inner service.
    reason: ForwardReason,
    began: Instant,
    tally: Tally,
    /// Whether a load that this request waited for has left it nothing. The request starts over the
    /// first time, and goes straight to the inner service the second time.
    has_started_over: bool,
}

/// What a read does next.
enum Step<B: Body, E> {
    /// Look in memory again, from the present slot on.
    LookAgain(InnerCall<B, E>),
    /// Have the engine fetch or load the present slot's entry.
    AskEngine(InnerCall<B, E>),
    /// Decide whether the present slot's entry can answer the request.
    CheckEntry(InnerCall<B, E>, Served<Entry>),
    /// Send the request to the inner service, and store nothing.
    Forward(InnerCall<B, E>, Detail),
    Done(ResponseResult<B, E>),
}

impl PendingRead {
    pub fn new(settings: Arc<Settings>, read: CacheRead, search: SlotSearch, request: &HeaderMap) -> Self {
        Self {
            tally: settings.common.entries.tally(),
            settings,
            read,
            search,
            request: Arc::new(request.clone()),
            reason: ForwardReason::Miss,
            began: Instant::now(),
            has_started_over: false,
        }
    }

    pub async fn run<B, E>(mut self, found: Found, call: InnerCall<B, E>) -> ResponseResult<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        let mut step = self.after_lookup(found, call);
        loop {
            step = match step {
                Step::LookAgain(call) => {
                    let found = self.search.find(&self.settings, &self.read, &self.request);
                    self.after_lookup(found, call)
                }
                Step::AskEngine(call) => self.ask_engine(call).await,
                Step::CheckEntry(call, entry) => self.check_entry(call, entry).await,
                Step::Forward(call, detail) => return self.forward(call, detail).await,
                Step::Done(result) => return result,
            };
        }
    }

    fn after_lookup<B: Body, E>(&mut self, found: Found, call: InnerCall<B, E>) -> Step<B, E> {
        if self.reason == ForwardReason::Miss && !self.search.is_at_first_slot() {
            self.reason = ForwardReason::VaryMiss;
        }
        match found {
            Found::Hit(served) => Step::CheckEntry(call, served.map(Some)),
            Found::Miss => Step::AskEngine(call),
            Found::Pass(detail) => Step::Forward(call, detail),
        }
    }

    async fn check_entry<B, E>(&mut self, call: InnerCall<B, E>, entry: Served<Entry>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        // An entry with no response is a pass marker.
        let Some(served) = entry.transpose() else { return Step::Forward(call, Detail::Uncacheable) };
        if !served.value.is_variant_for(&self.request) {
            let has_next_slot = self.search.advance(&served.value, &self.request);
            return if has_next_slot { Step::LookAgain(call) } else { Step::Forward(call, Detail::RareVariant) };
        }
        if let Some(detail) = self.read.obstacle(&self.settings, &served.value) {
            return Step::Forward(call, detail);
        }
        if self.read.accepts(&served) {
            return Step::Done(Ok(self.replay(&served)));
        }
        if !self.read.may_store || self.read.has_authorization {
            return Step::Forward(call, Detail::ReadOnly);
        }
        if served.value.needs_validation() {
            return Step::Done(self.validate(call, served).await);
        }
        self.reload(call, &served.value).await
    }

    /// For a client that wants a younger response than the `old` one.
    async fn reload<B, E>(&mut self, mut call: InnerCall<B, E>, old: &Stored) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        self.reason = ForwardReason::Request;
        // Should another client's reload take the place of this one, then whatever it leaves in the cache will do.
        self.read.younger_than = None;
        let Some(engine) = self.engine_call(&mut call.head) else { return self.bypass(call, Detail::RouteParameter) };
        let limit = engine.terms().load_limit;
        let load = match self.load(engine, &call.head) {
            Ok(load) => load,
            Err(detail) => return Step::Forward(call, detail),
        };
        if self.settings.common.pauses.has(load.entry) {
            return Step::LookAgain(call);
        }
        let Some(turn) = self.settings.reloads.take_turn(load.entry, limit).await else { return Step::LookAgain(call) };
        self.tally.count_miss("unconfirmed");
        let (result, storage) = load.reload(call, old, turn).await;
        Step::Done(self.finish_own_request(result, None, storage))
    }

    /// For a response that each request must have confirmed.
    async fn validate<B, E>(&mut self, call: InnerCall<B, E>, served: Served<Arc<Stored>>) -> ResponseResult<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        self.reason = ForwardReason::Stale;
        let pauses = &self.settings.common.pauses;
        let entry = self.settings.common.hash_of(&self.read.key.full, self.search.place());
        if served.value.may_replace_failed_validation(served.age) && pauses.has(entry) {
            return Ok(self.replay(&self.as_stand_in(served)));
        }
        self.tally.count_miss("unconfirmed");
        let result = revalidate::send(Arc::clone(&self.settings), call, Some(Arc::clone(&served.value))).await;
        if let Ok(response) = &result
            && blames_service(response.status())
            && let Some(pause) = retry_after(response.headers())
        {
            pauses.add(entry, pause);
        }
        self.finish_own_request(result, Some(served), Storage::Unstated)
    }

    fn as_stand_in(&self, mut old: Served<Arc<Stored>>) -> Served<Arc<Stored>> {
        old.age += millis(self.began.elapsed());
        old.fresh_for = -1;
        old.source = Source::StandIn;
        old
    }

    async fn ask_engine<B, E>(&mut self, mut call: InnerCall<B, E>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        let Some(engine) = self.engine_call(&mut call.head) else { return self.bypass(call, Detail::RouteParameter) };
        if engine.count_if_bypassed() {
            return self.bypass(call, Detail::Disabled);
        }
        if self.read.has_authorization && !self.read.may_store {
            return self.bypass(call, Detail::Credentials);
        }
        if !self.read.may_store {
            return match engine.peek().await {
                Ok(Some(entry)) => Step::CheckEntry(call, entry),
                Ok(None) | Err(_) => Step::Forward(call, Detail::ReadOnly),
            };
        }

        let load = match self.load(engine.clone(), &call.head) {
            Ok(load) => load,
            Err(detail) => return Step::Forward(call, detail),
        };
        if self.read.has_authorization {
            self.tally.count_bypass(Detail::Credentials.as_str());
            let result = load.run_with_authorization(call).await;
            let report =
                |response| respond::forwarded(&self.settings, response, ForwardReason::Bypass, Storage::Unstated);
            return Step::Done(result.map(report));
        }
        let run_load = |borrowed, info| load.run_shared(borrowed, info);
        let (answer, lent) = LentRequest::get_or_load(&engine, call, run_load).await;
        self.after_engine(answer, lent).await
    }

    /// Fails if the request may not make an entry.
    fn load(&self, engine: EngineCall, head: &Parts) -> Result<Load, Detail> {
        let common = &self.settings.common;
        Ok(Load {
            seat: common.take_seat(&self.read.key, head).inspect_err(|detail| engine.note_unstored(detail.as_str()))?,
            settings: Arc::clone(&self.settings),
            engine,
            entry: common.hash_of(&self.read.key.full, self.search.place()),
            asked: Asked::new(Arc::clone(&self.request), &self.read, head),
        })
    }

    async fn after_engine<B, E>(&mut self, answer: EngineAnswer, lent: LentRequest<B, E>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        // If this request's own load made the entry, the caller gets the inner service's response
        // itself. Only a response from elsewhere is replayed.
        let served = match &answer {
            EngineAnswer::CacheFailed(error) => return self.fail(error),
            EngineAnswer::Entry(entry) => entry.clone().transpose(),
            EngineAnswer::LoadFailed(LoadFailure::Unreachable(old)) => Some(old.clone()),
            EngineAnswer::LoadFailed(_) | EngineAnswer::Streaming => None,
        };
        let (own, from_elsewhere) = match served {
            Some(served) if matches!(served.source, Source::Loaded | Source::LoadedUnstored) => (Some(served), None),
            served => (None, served),
        };
        if let Some(served) = from_elsewhere.as_ref().filter(|served| self.may_replay(served)) {
            return Step::Done(Ok(self.replay(served)));
        }

        let call = match lent.reclaim().await {
            Reclaimed::Answered(mut result) => {
                let storage = own.map_or(Storage::Unstated, |own| note_own_entry(&own, &mut result, &self.tally));
                return Step::Done(self.finish_own_request(result, from_elsewhere, storage));
            }
            Reclaimed::Lost => return self.fail(&Error::Panicked),
            Reclaimed::Unsent(call) => call,
        };
        match answer {
            EngineAnswer::Entry(entry) => Step::CheckEntry(call, entry),
            EngineAnswer::LoadFailed(LoadFailure::ServiceFailed | LoadFailure::Unreachable(_)) => {
                self.fail(&Error::origin_failed())
            }
            EngineAnswer::LoadFailed(_) if self.has_started_over => Step::Forward(call, Detail::Uncacheable),
            EngineAnswer::LoadFailed(LoadFailure::StoredIsObsolete | LoadFailure::ForOneCaller) => {
                self.has_started_over = true;
                Step::LookAgain(call)
            }
            // Neither happens: a cache error has returned above, and a streaming request was sent.
            EngineAnswer::CacheFailed(_) | EngineAnswer::Streaming => Step::LookAgain(call),
        }
    }

    fn may_replay(&self, served: &Served<Arc<Stored>>) -> bool {
        self.read.accepts(served)
            && served.value.is_variant_for(&self.request)
            && self.read.obstacle(&self.settings, &served.value).is_none()
    }

    /// Answers with the result of this caller's own request, or with the `old` response if the
    /// request failed and that response may replace an error.
    fn finish_own_request<B: Body, E>(
        &self,
        result: ResponseResult<B, E>,
        old: Option<Served<Arc<Stored>>>,
        storage: Storage,
    ) -> ResponseResult<B, E> {
        let has_failed = match &result {
            Ok(response) => blames_service(response.status()),
            Err(_) => true,
        };
        if has_failed && let Some(old) = old {
            let old = self.as_stand_in(old);
            // Its age is the most that it can have been stale for.
            let is_unreachable = result.is_err() && self.settings.serves_if_unreachable(&old.value, old.age);
            if (is_unreachable || old.value.may_replace_failed_validation(old.age))
                && old.value.is_variant_for(&self.request)
            {
                return Ok(self.replay(&old));
            }
        }
        // The request was sent without the client's conditions, so they are applied here.
        let detail = result.as_ref().ok().and_then(|response| response.extensions().get::<Detail>());
        self.tally.count_load(detail.map(|detail| detail.as_str()));
        let mut response = result?;
        respond::adapt_to_request(&mut response, &self.read, &self.request);
        Ok(respond::forwarded(&self.settings, response, self.reason, storage))
    }

    async fn forward<B: Body + 'static, E: 'static>(
        &self,
        call: InnerCall<B, E>,
        detail: Detail,
    ) -> ResponseResult<B, E> {
        self.tally.count_bypass(detail.as_str());
        if self.read.only_if_cached {
            return Ok(respond::empty(StatusCode::GATEWAY_TIMEOUT));
        }
        let response = call.send().await?;
        let common = &self.settings.common;
        let fits = |length| length <= common.limits.max_body_bytes as u64;
        if self.read.ranges.is_some()
            && response.status().is_success()
            && whole_length(response.headers()).is_some_and(fits)
        {
            self.settings.short_enough.is_repeat(common.hash_of(&self.read.key.full, Place::Slot(0)));
        }
        Ok(respond::forwarded(&self.settings, response, self.reason, Storage::NotStored(detail)))
    }

    fn bypass<B: Body, E>(&mut self, call: InnerCall<B, E>, detail: Detail) -> Step<B, E> {
        self.reason = ForwardReason::Bypass;
        Step::Forward(call, detail)
    }

    fn replay<B: Body>(&self, served: &Served<Arc<Stored>>) -> Response<ResponseBody<B>> {
        self.tally.count_served(served);
        respond::from_cache(&self.settings, served, &self.read, &self.request)
    }

    fn fail<B: Body, E>(&self, error: &Error) -> Step<B, E> {
        Step::Done(Ok(respond::for_error(&self.settings, error)))
    }

    /// `None` if the entry would lack one of its route's tags.
    fn engine_call(&self, head: &mut Parts) -> Option<EngineCall> {
        let settings = &self.settings;
        let tags = settings.route_tags.add_to(settings.own_tags(head), head)?;
        let entry = (&self.read.key.full, self.search.place());
        Some(settings.common.engine_call(entry, head, &settings.policy, tags, Some(&self.tally)))
    }
}

/// Gives a caller's own response the `ETag` that the cache may have made for it.
fn note_own_entry<B: Body, E>(
    entry: &Served<Arc<Stored>>,
    result: &mut ResponseResult<B, E>,
    tally: &Tally,
) -> Storage {
    if let (Ok(response), Some(tag)) = (result, entry.value.headers.get(header::ETAG)) {
        _ = response.headers_mut().try_insert(header::ETAG, tag.clone());
    }
    if entry.source == Source::Loaded {
        Storage::Stored
    } else {
        Storage::NotStored(Detail::of_unstored(tally.unstored()))
    }
}
