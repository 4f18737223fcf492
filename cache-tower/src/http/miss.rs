//! A request that memory could not simply answer.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use cache_core::Error;
use cache_core::raw::{Fault, Served, Source};
use http::{HeaderMap, StatusCode};
use http_body::Body;
use tokio::time::Instant;

use super::layer::Settings;
use super::load::Load;
use super::reply::{Why, empty, fit};
use super::request::Ask;
use super::service::Found;
use super::validation;
use super::vary::{self, Search};
use crate::shared::exchange::{Call, Failed, LayerJob, Loan, Outcome, Returned};
use crate::shared::stored::{Entry, Stored};
use crate::shared::target::hosts;
use crate::shared::time::millis;

pub(super) struct Visit {
    settings: Arc<Settings>,
    ask: Ask,
    search: Search,
    /// The request's own fields go with it to the inner service.
    request: Arc<HeaderMap>,
    why: Why,
    began: Instant,
    has_seen_eviction: bool,
}

/// The answer, or the request with what its place holds. `None` is to look again.
type Step<B, E> = ControlFlow<Outcome<B, E>, (Call<B, E>, Option<Served<Entry>>)>;

impl Visit {
    pub fn new(settings: Arc<Settings>, ask: Ask, search: Search, request: &HeaderMap) -> Self {
        let request = Arc::new(request.clone());
        Self { settings, ask, search, request, why: Why::Miss, began: Instant::now(), has_seen_eviction: false }
    }

    pub async fn answer<B, E>(mut self, mut found: Found, mut call: Call<B, E>) -> Outcome<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        loop {
            if self.why == Why::Miss && !self.search.is_at_start() {
                self.why = Why::VaryMiss;
            }
            let held;
            (call, held) = match found {
                Found::Hit(served) => (call, Some(served.map(Some))),
                Found::Nothing => return self.forward(call).await,
                Found::Miss => match self.consult(call).await {
                    Continue(next) => next,
                    Break(outcome) => return outcome,
                },
            };
            if let Some(held) = held {
                let Some(served) = held.transpose() else { return self.forward(call).await };
                if !vary::matches(&served.value, &self.request) {
                    if !self.search.pass_over(&served.value, &self.request) {
                        return self.forward(call).await;
                    }
                } else if self.is_ready(&served) {
                    return Ok(self.settings.replay(&served, &self.ask, &self.request));
                } else if !self.ask.may_fill || self.ask.is_authorized {
                    return self.forward(call).await;
                } else if served.value.reuse.validated.is_some() {
                    self.why = Why::Stale;
                    let outcome = validation::send(call, Some(Arc::clone(&served.value))).await;
                    return self.own(outcome, Some(served), false);
                } else {
                    (self.why, self.ask.younger_than) = (Why::Request, None);
                    // If Redis does not confirm, this pod has dropped its copy all the same.
                    _ = self.job(&call).invalidate().await;
                }
            }
            found = self.settings.look(&self.ask, &mut self.search, &self.request);
        }
    }

    fn is_ready(&self, served: &Served<Arc<Stored>>) -> bool {
        self.ask.accepts(served) && vary::matches(&served.value, &self.request)
    }

    fn job<B: Body, E>(&self, call: &Call<B, E>) -> LayerJob {
        let tags = self.settings.tags.as_ref().map(|tags| tags(&call.head)).unwrap_or_default();
        self.settings.common.job(&self.ask.key, self.search.place(), &call.head, &self.settings.policy, tags)
    }

    async fn consult<B, E>(&mut self, call: Call<B, E>) -> Step<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        let job = self.job(&call);
        let load = Load {
            settings: Arc::clone(&self.settings),
            job: job.clone(),
            request: Arc::clone(&self.request),
            has_mixed_case_host: hosts(&call.head).flatten().any(u8::is_ascii_uppercase),
        };
        if job.take_bypass() || (self.ask.is_authorized && !self.ask.may_fill) {
            self.why = Why::Bypass;
            return Break(self.forward(call).await);
        } else if self.ask.is_authorized {
            return Break(load.aside(call).await.map(|own| self.settings.forwarded(own, Why::Bypass, false)));
        } else if !self.ask.may_fill {
            return match job.peek().await {
                Ok(Some(held)) => Continue((call, Some(held))),
                _ => Break(self.forward(call).await),
            };
        }

        let (answer, loan) = Loan::to(&job, call, |exchange, previous| load.shared(exchange, previous)).await;
        let (held, failed) = match answer {
            Some(Ok(served)) => (Some(served), None),
            Some(Err(Fault::Origin(failed))) => (None, Some(failed)),
            Some(Err(Fault::Cache(error))) => return Break(Ok(self.settings.refusal(&error))),
            None => (None, None),
        };
        let shared = held.clone().and_then(Served::transpose);
        let is_stored = shared.as_ref().is_some_and(|served| served.source == Source::Stored);
        let shared = shared.filter(|served| !matches!(served.source, Source::Stored | Source::Unstored));
        if let Some(served) = shared.as_ref().filter(|served| self.is_ready(served)) {
            return Break(Ok(self.settings.replay(served, &self.ask, &self.request)));
        }
        match (loan.reclaim().await, failed) {
            (Returned::Answered(outcome), _) => Break(self.own(outcome, shared, is_stored)),
            (Returned::Unsent(call), None) => Continue((call, held)),
            (Returned::Unsent(call), Some(Failed::Gone)) if !self.has_seen_eviction => {
                self.has_seen_eviction = true;
                Continue((call, None))
            }
            (Returned::Unsent(call), Some(Failed::Gone)) => Break(self.forward(call).await),
            (Returned::Unsent(_), Some(Failed::Unwell)) => Break(Ok(self.settings.refusal(&Error::origin_failed()))),
            (Returned::Lost, _) => Break(Ok(self.settings.refusal(&Error::Panicked))),
        }
    }

    /// The answer to this request, which was sent without its own conditions.
    fn own<B: Body, E>(
        &self,
        outcome: Outcome<B, E>,
        held: Option<Served<Arc<Stored>>>,
        is_stored: bool,
    ) -> Outcome<B, E> {
        let has_failed = !outcome.as_ref().is_ok_and(|response| !response.status().is_server_error());
        let stands_in = |old: &Served<Arc<Stored>>| {
            old.value.reuse.validated.is_some_and(|until| old.age < until) && vary::matches(&old.value, &self.request)
        };
        let waited = millis(self.began.elapsed());
        let old = held.map(|mut old| {
            old.age += waited;
            old.fresh_for = -1;
            old.source = Source::StandIn;
            old
        });
        if let Some(old) = old.filter(|old| has_failed && stands_in(old)) {
            return Ok(self.settings.replay(&old, &self.ask, &self.request));
        }
        let mut response = outcome?;
        fit(&mut response, &self.ask, &self.request);
        Ok(self.settings.forwarded(response, self.why, is_stored))
    }

    async fn forward<B: Body + 'static, E: 'static>(&self, call: Call<B, E>) -> Outcome<B, E> {
        if self.ask.only_if_cached {
            return Ok(empty(StatusCode::GATEWAY_TIMEOUT));
        }
        Ok(self.settings.forwarded(call.send().await?, self.why, false))
    }
}
