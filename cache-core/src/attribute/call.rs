//! The typed steps of an expansion. Each closure goes straight to a parameter of its type, so the
//! user need not annotate it.

use std::sync::Arc;
use std::time::Duration;

use super::probe::{Conversion, Encodes, MakesErrors, NoConversion, Shape, SharesErrors};
use super::site::Site;
use crate::codec::Encoding;
use crate::engine::{Answer, Hooks, Job, Loader, Miss, Value};
use crate::failure::{Fault, Sharing};
use crate::names::Identity;
use crate::tag::Tags;
use crate::{Cache, Codec, Error, KeyWriter, Policy};

impl<R, V, E> Shape<R, V, E> {
    /// The first `return` of a body, which gives the later ones their type.
    pub fn never(self) -> Option<R> {
        None
    }

    #[inline]
    pub fn lookup(
        self,
        site: &Site,
        cache: Option<&Cache>,
        closure: &'static str,
        key: impl FnOnce(&mut KeyWriter),
    ) -> Result<R, Miss>
    where
        V: Value,
    {
        site.lookup(cache, closure, key).map(|value| (self.join)(Ok(value)))
    }

    pub fn hooks(self, encoding: Option<Encoding<V>>, sharing: Sharing<E>) -> Hooks<V, E> {
        Hooks::new(encoding, sharing)
    }

    pub fn job(self, miss: Miss, identity: &Identity, policy: Policy, tags: Tags, hooks: Hooks<V, E>) -> Arc<Job<V, E>>
    where
        V: 'static,
    {
        miss.into_job(identity, policy, tags, hooks)
    }

    pub fn inline<M: FnOnce() -> F, F: Future<Output = Result<V, E>>>(self, make: M) -> Loader<V, E, M, F> {
        Loader::inline(make)
    }

    pub fn detachable<M, F>(self, make: M) -> Loader<V, E, M, F>
    where
        V: Value,
        E: Send + 'static,
        M: FnOnce() -> F,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        Loader::detachable(make)
    }

    pub async fn run(self, body: impl Future<Output = R>) -> Result<V, E> {
        (self.split)(body.await)
    }

    pub fn encoding(self, found: impl Encodes<V>) -> Option<Encoding<V>> {
        Some(found.encoding())
    }

    pub fn codec<C: Codec<V>>(self) -> Option<Encoding<V>> {
        Some(Encoding::of::<C>())
    }

    pub fn map_err<F: FnOnce(Error) -> E>(self, convert: F) -> Conversion<F> {
        Conversion(convert)
    }

    pub fn fallback<F: FnOnce(&Error) -> V>(self, stand_in: F) -> Option<F> {
        Some(stand_in)
    }

    pub fn fallback_from<Arguments>(self, stand_in: impl Fallback<Arguments, V>) -> Option<impl FnOnce(&Error) -> V> {
        Some(|error: &Error| stand_in.call(error))
    }

    pub fn no_fallback(self) -> Option<fn(&Error) -> V> {
        None
    }

    pub fn must_make_errors(self, _: &impl MakesErrors<E>) {}

    pub fn must_share_errors(self, _: impl SharesErrors<E>) {}

    pub fn finish(
        self,
        answer: Answer<V, E>,
        conversion: impl Converts<E>,
        fallback: Option<impl FnOnce(&Error) -> V>,
    ) -> R {
        let settle = |fault: Fault<E>| fault.settle(fallback, |error| conversion.convert(error));
        (self.join)(answer.map(|served| served.value).or_else(settle))
    }
}

impl<V, E> Hooks<V, E> {
    pub fn answering<C: Converts<E>>(self, _: &C, has_fallback: bool) -> Self {
        Self { converts: C::CAN, rejects: C::CAN || has_fallback, ..self }
    }

    pub fn ttl_with(self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self { ttl_with: Some(Arc::new(ttl)), ..self }
    }

    pub fn store_if(self, accepts: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self { store_if: Some(Arc::new(accepts)), ..self }
    }

    pub fn evict_on(self, is_definite: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        Self { evict_on: Some(Arc::new(is_definite)), ..self }
    }
}

pub trait Converts<E> {
    const CAN: bool;
    fn convert(self, error: Error) -> E;
}

impl<E, F: FnOnce(Error) -> E> Converts<E> for Conversion<F> {
    const CAN: bool = true;

    fn convert(self, error: Error) -> E {
        self.0(error)
    }
}

impl<E> Converts<E> for NoConversion {
    const CAN: bool = false;

    fn convert(self, error: Error) -> E {
        unreachable!("a caller that cannot take an error waits instead, yet it got: {error}")
    }
}

#[diagnostic::on_unimplemented(
    message = "this `fallback` does not give a `{V}`",
    label = "expected a function of no arguments, or of `&cache_core::Error`, that returns `{V}`"
)]
pub trait Fallback<Arguments, V> {
    fn call(self, error: &Error) -> V;
}

impl<V, F: FnOnce() -> V> Fallback<(), V> for F {
    fn call(self, _: &Error) -> V {
        self()
    }
}

impl<V, F: FnOnce(&Error) -> V> Fallback<Error, V> for F {
    fn call(self, error: &Error) -> V {
        self(error)
    }
}
