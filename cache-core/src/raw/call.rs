//! The typed shell around the engine. It erases the types of value, error and origin on the way in,
//! and restores them on the way out. Every line here is compiled once for each cached function.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::hooks::Hooks;
use super::lifetime::Terms;
use super::load::{Load, UnsharedLoad};
use super::served::Served;
use crate::engine::{self, Answer, Begun, MakeOrigin, Member, Miss, Origin, Parts, Peeked, Placement, Request, Source};
use crate::error::Error;
use crate::explain::{Explanation, explain};
use crate::invalidation::Tags;
use crate::local::{Entry, Identity};
use crate::remote::Effect;
use crate::time::{Policy, Tick};
use crate::value::{AnyValue, Failure, Fault, Value, typed, unbox};

/// One key with its policy and tags, from [`Entries::call`](super::Entries::call).
#[must_use]
pub struct Call<V, E> {
    request: Arc<Request>,
    copy_error: fn(&Failure) -> Option<E>,
    value: PhantomData<fn(V) -> V>,
}

impl<V: Value, E: 'static> Call<V, E> {
    /// The call's durations.
    pub fn terms(&self) -> Terms {
        Terms::of(&self.request)
    }

    /// Whether the name is switched off, or the call has too many tags. If so the call is counted as
    /// uncached, and the caller should run its origin itself.
    #[must_use]
    #[doc(hidden)]
    pub fn count_if_bypassed(&self) -> bool {
        engine::count_if_bypassed(&self.request)
    }

    /// Returns the key's value, and runs `origin` if there is none to serve.
    ///
    /// The origin runs on a task of its own, so it goes on if this future is dropped. If it is not
    /// needed, it is dropped without being called.
    ///
    /// # Errors
    ///
    /// The error of this call's origin or of the one that it waited for, or one of the cache's own.
    pub async fn get<F>(&self, origin: impl FnOnce(Load<V>) -> F + Send + 'static) -> Result<Served<V>, Fault<E>>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Send,
    {
        let request = Arc::clone(&self.request);
        let make_origin = move |checked: Option<&Entry>| {
            let check = checked.map(|entry| Load::of_check(typed::<V>(entry.value()).clone()));
            erase(async move { origin(check.unwrap_or_else(|| Load::current(&request))).await })
        };
        let answer = self.read_owned(None, Placement::Task, Box::new(make_origin)).await;
        self.restore(answer)
    }

    /// Begins a load whose result may turn out to be for its caller alone, so that nobody may wait
    /// for it. Call it before asking the origin.
    pub async fn load_unshared(&self) -> UnsharedLoad<V> {
        UnsharedLoad::new(engine::begin_unshared(&self.request).await)
    }

    /// Returns the fresh or stale value, from memory or the store, and never loads.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if memory has no value and the store does not answer.
    pub async fn peek(&self) -> Result<Option<Served<V>>, Error> {
        Ok(match engine::peek(&self.request).await? {
            Peeked::InMemory(entry) => {
                Some(Served::of(typed::<V>(entry.value()).clone(), &entry, Tick::now(), Source::Memory))
            }
            Peeked::InStore(value, remaining) => {
                let value = unbox(value);
                Some(Served {
                    value,
                    age: -remaining.born,
                    fresh_for: remaining.fresh,
                    source: Source::Store,
                    is_stale: false,
                })
            }
            Peeked::Absent => None,
        })
    }

    /// Says where the entry is and what last happened to it. It loads nothing.
    pub async fn explain(&self) -> Explanation {
        explain(&self.request).await
    }

    /// Gives [`explain`](Self::explain) the reason why the origin's answer was not stored.
    #[doc(hidden)]
    pub fn note_unstored(&self, reason: &'static str) {
        self.request.note_unstored(reason);
    }

    /// Removes the key's value on every pod. No load that began earlier can store its result.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub async fn invalidate(&self) -> Result<(), Error> {
        self.request.invalidate(Effect::Remove).await
    }
}

/// What the attribute and `Named` need besides.
impl<V: Value, E: 'static> Call<V, E> {
    pub(crate) fn new(miss: Miss, identity: &Identity, policy: Policy, tags: Tags, hooks: Hooks<V, E>) -> Self {
        let parts = Parts { policy, tags, options: hooks.options, make_entry: Entry::of_boxed::<V> };
        let request = engine::new_request(miss, identity, parts);
        Self { request, copy_error: hooks.copy_error, value: PhantomData }
    }

    pub(crate) fn note_repeat(&self) {
        engine::count_repeat(&self.request);
    }

    pub(crate) async fn mark_stale(&self) -> Result<(), Error> {
        self.request.invalidate(Effect::MarkStale).await
    }

    pub(crate) async fn set(&self, value: V) -> Result<(), Error> {
        engine::set(&self.request, Box::new(value)).await
    }

    /// For an origin that owns what it uses. The policy decides whether it may outlive the call.
    pub(crate) fn get_owned<'a, F>(
        &self,
        member: Option<Arc<Member>>,
        make_origin: impl FnOnce() -> F + Send + 'a,
    ) -> BoxFuture<'a, Answer>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Send,
    {
        self.read_owned(member, Placement::under(&self.request.policy), Box::new(|_| erase(make_origin())))
    }

    fn read_owned<'a>(
        &self,
        member: Option<Arc<Member>>,
        placement: Placement,
        make_origin: MakeOrigin<'a>,
    ) -> BoxFuture<'a, Answer> {
        engine::read_owned(Arc::clone(&self.request), member, placement, make_origin)
    }

    /// For an origin that may borrow, and so runs on its caller's task.
    pub(crate) fn get_borrowed<M: FnOnce() -> F, F: Future<Output = Result<V, E>>>(
        self,
        make_origin: M,
    ) -> impl Future<Output = Result<Served<V>, Fault<E>>> {
        self.run_inline(engine::begin_read, make_origin)
    }

    /// Invalidates the key, then loads it on the caller's task.
    pub(crate) fn refresh<M: FnOnce() -> F, F: Future<Output = Result<V, E>>>(
        self,
        make_origin: M,
    ) -> impl Future<Output = Result<Served<V>, Fault<E>>> {
        self.run_inline(engine::begin_refresh, make_origin)
    }

    /// Never holds an `E` across an await, so the error need not be `Send`.
    async fn run_inline<F: Future<Output = Result<V, E>>>(
        self,
        begin: fn(Arc<Request>) -> BoxFuture<'static, Begun>,
        make_origin: impl FnOnce() -> F,
    ) -> Result<Served<V>, Fault<E>> {
        let mut run = match begin(Arc::clone(&self.request)).await {
            Ok(run) => run,
            Err(answer) => return self.restore(answer),
        };
        let mut origin = pin!(make_origin());
        let polled = poll_fn(|context| {
            let mut result = None;
            let mut poll_origin = |context: &mut Context<'_>| origin.as_mut().poll(context).map(|it| result = Some(it));
            let instead = std::task::ready!(run.poll(context, &mut poll_origin));
            Poll::Ready(instead.ok_or(result))
        });
        let storing = match polled.await {
            Ok(instead) => return self.restore(instead),
            Err(Some(Ok(value))) => run.succeed(Box::new(value)),
            Err(Some(Err(error))) => {
                return run.fail(&error).map_or(Err(Fault::Origin(error)), |old| self.restore(old));
            }
            Err(None) => unreachable!("the origin has ended, so it has a result"),
        };
        self.restore(storing.await)
    }

    pub(crate) fn restore(&self, answer: Answer) -> Result<Served<V>, Fault<E>> {
        answer.pass_to_outer_load(&self.request);
        match answer {
            Answer::Entry(entry, source) => {
                Ok(Served::of(typed::<V>(entry.value()).clone(), &entry, Tick::now(), source))
            }
            Answer::OwnValue(value) => Ok(Served::uncached(unbox(value))),
            Answer::OwnError(error) => Err(Fault::Origin(unbox(error))),
            Answer::Failure(failure) => {
                Err((self.copy_error)(&failure).map_or(Fault::Cache(failure.error), Fault::Origin))
            }
        }
    }
}

fn erase<V: Value, E: Send + 'static>(origin: impl Future<Output = Result<V, E>> + Send + 'static) -> Origin {
    Box::pin(async {
        match origin.await {
            Ok(value) => Ok(Box::new(value) as AnyValue),
            Err(error) => Err(Box::new(error) as _),
        }
    })
}

impl<V, E> Clone for Call<V, E> {
    fn clone(&self) -> Self {
        Self { request: Arc::clone(&self.request), ..*self }
    }
}

impl<V, E> fmt::Debug for Call<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.request.id;
        f.debug_struct("Call").field("name", &id.name).field("digest", &id.digest).finish_non_exhaustive()
    }
}
