//! The future of a read that memory could not answer at once.

use std::sync::Arc;

use cache_core::Error;
use cache_core::raw::{Served, Source, Tags};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use tokio::time::Instant;

use super::cache_status::ForwardReason;
use super::load::Load;
use super::lookup::{Found, SlotSearch};
use super::request::CacheRead;
use super::settings::Settings;
use super::{respond, revalidate};
use crate::handoff::{EngineAnswer, EngineCall, InnerCall, LentRequest, LoadFailure, Reclaimed, ResponseResult};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::response::stored::Stored;
use crate::rules::duration::millis;

pub(super) struct PendingRead {
    settings: Arc<Settings>,
    read: CacheRead,
    search: SlotSearch,
    /// This is a copy, because the request's own fields go with it to the inner service.
    request: Arc<HeaderMap>,
    /// What `Cache-Status` will say if the request reaches the inner service.
    reason: ForwardReason,
    began: Instant,
    /// Whether a load that this request waited for has evicted the stored response. The request
    /// starts over the first time, and goes straight to the inner service the second time.
    has_seen_eviction: bool,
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
    Forward(InnerCall<B, E>),
    Done(ResponseResult<B, E>),
}

impl PendingRead {
    pub fn new(settings: Arc<Settings>, read: CacheRead, search: SlotSearch, request: &HeaderMap) -> Self {
        Self {
            settings,
            read,
            search,
            request: Arc::new(request.clone()),
            reason: ForwardReason::Miss,
            began: Instant::now(),
            has_seen_eviction: false,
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
                    let found = self.search.find(&self.settings.common, &self.read, &self.request);
                    self.after_lookup(found, call)
                }
                Step::AskEngine(call) => self.ask_engine(call).await,
                Step::CheckEntry(call, entry) => self.check_entry(call, entry).await,
                Step::Forward(call) => return self.forward(call).await,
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
            Found::Pass => Step::Forward(call),
        }
    }

    async fn check_entry<B, E>(&mut self, call: InnerCall<B, E>, entry: Served<Entry>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        // An entry with no response is a pass marker.
        let Some(served) = entry.transpose() else { return Step::Forward(call) };
        if !served.value.is_variant_for(&self.request) {
            let has_next_slot = self.search.advance(&served.value, &self.request);
            return if has_next_slot { Step::LookAgain(call) } else { Step::Forward(call) };
        }
        if self.read.accepts(&served) {
            return Step::Done(Ok(self.replay(&served)));
        }
        if !self.read.may_store || self.read.has_authorization {
            return Step::Forward(call);
        }
        if served.value.needs_validation() {
            self.reason = ForwardReason::Stale;
            let result = revalidate::send(call, Some(Arc::clone(&served.value))).await;
            return Step::Done(self.finish_own_request(result, Some(served), false));
        }

        // The client wants a younger response, so this one is removed. Whatever replaces it will do.
        self.reason = ForwardReason::Request;
        self.read.younger_than = None;
        let engine = self.engine_call(&call.head);
        // An error is ignored, because this pod drops its copy even if Redis does not confirm.
        _ = engine.invalidate().await;
        Step::LookAgain(call)
    }

    async fn ask_engine<B, E>(&mut self, call: InnerCall<B, E>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        let engine = self.engine_call(&call.head);
        if engine.take_bypass() || (self.read.has_authorization && !self.read.may_store) {
            self.reason = ForwardReason::Bypass;
            return Step::Forward(call);
        }
        if !self.read.may_store {
            return match engine.peek().await {
                Ok(Some(entry)) => Step::CheckEntry(call, entry),
                Ok(None) | Err(_) => Step::Forward(call),
            };
        }

        let load =
            Load::new(Arc::clone(&self.settings), engine.clone(), Arc::clone(&self.request), &self.read, &call.head);
        if self.read.has_authorization {
            let result = load.run_unshared(call).await;
            let report = |response| respond::forwarded(&self.settings, response, ForwardReason::Bypass, false);
            return Step::Done(result.map(report));
        }
        let run_load = |borrowed, info| load.run_shared(borrowed, info);
        let (answer, lent) = LentRequest::get_or_load(&engine, call, run_load).await;
        self.after_engine(answer, lent).await
    }

    async fn after_engine<B, E>(&mut self, answer: EngineAnswer, lent: LentRequest<B, E>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        // If this request's own load made the entry, the caller gets the inner service's response
        // itself. Only a response from elsewhere is replayed.
        let mut is_stored = false;
        let mut from_elsewhere = None;
        if let EngineAnswer::CacheFailed(error) = &answer {
            return self.fail(error);
        }
        if let EngineAnswer::Entry(entry) = &answer
            && let Some(served) = entry.clone().transpose()
        {
            match served.source {
                Source::Stored => is_stored = true,
                Source::Unstored => {}
                _ => from_elsewhere = Some(served),
            }
        }
        if let Some(served) = &from_elsewhere
            && self.read.accepts(served)
            && served.value.is_variant_for(&self.request)
        {
            return Step::Done(Ok(self.replay(served)));
        }

        let call = match lent.reclaim().await {
            Reclaimed::Answered(result) => {
                return Step::Done(self.finish_own_request(result, from_elsewhere, is_stored));
            }
            Reclaimed::Lost => return self.fail(&Error::Panicked),
            Reclaimed::Unsent(call) => call,
        };
        match answer {
            EngineAnswer::Entry(entry) => Step::CheckEntry(call, entry),
            EngineAnswer::LoadFailed(LoadFailure::ServiceFailed) => self.fail(&Error::origin_failed()),
            EngineAnswer::LoadFailed(LoadFailure::StoredIsObsolete) if self.has_seen_eviction => Step::Forward(call),
            EngineAnswer::LoadFailed(LoadFailure::StoredIsObsolete) => {
                self.has_seen_eviction = true;
                Step::LookAgain(call)
            }
            // Neither happens: a cache error has returned above, and a streaming request was sent.
            EngineAnswer::CacheFailed(_) | EngineAnswer::Streaming => Step::LookAgain(call),
        }
    }

    /// Answers with the result of this caller's own request, or with the `old` response if the
    /// request failed and that response may replace an error.
    fn finish_own_request<B: Body, E>(
        &self,
        result: ResponseResult<B, E>,
        old: Option<Served<Arc<Stored>>>,
        is_stored: bool,
    ) -> ResponseResult<B, E> {
        let has_failed = match &result {
            Ok(response) => response.status().is_server_error(),
            Err(_) => true,
        };
        if has_failed && let Some(mut old) = old {
            old.age += millis(self.began.elapsed());
            old.fresh_for = -1;
            old.source = Source::StandIn;
            if old.value.may_replace_failed_validation(old.age) && old.value.is_variant_for(&self.request) {
                return Ok(self.replay(&old));
            }
        }
        // The request was sent without the client's conditions, so they are applied here.
        let mut response = result?;
        respond::adapt_to_request(&mut response, &self.read, &self.request);
        Ok(respond::forwarded(&self.settings, response, self.reason, is_stored))
    }

    async fn forward<B: Body + 'static, E: 'static>(&self, call: InnerCall<B, E>) -> ResponseResult<B, E> {
        if self.read.only_if_cached {
            return Ok(respond::empty(StatusCode::GATEWAY_TIMEOUT));
        }
        let response = call.send().await?;
        Ok(respond::forwarded(&self.settings, response, self.reason, false))
    }

    fn replay<B: Body>(&self, served: &Served<Arc<Stored>>) -> Response<ResponseBody<B>> {
        respond::from_cache(&self.settings, served, &self.read, &self.request)
    }

    fn fail<B: Body, E>(&self, error: &Error) -> Step<B, E> {
        Step::Done(Ok(respond::for_error(&self.settings, error)))
    }

    fn engine_call(&self, head: &Parts) -> EngineCall {
        let tags = match &self.settings.tags {
            Some(tags_of) => tags_of(head),
            None => Tags::default(),
        };
        self.settings.common.engine_call(&self.read.key, self.search.slot(), head, &self.settings.policy, tags)
    }
}
