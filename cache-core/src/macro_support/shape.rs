//! The typed steps of an expansion. Each closure goes straight to a parameter of its type, so the
//! user need not annotate it.

use std::pin::Pin;

use futures_util::future::BoxFuture;

use super::probe::{Conversion, Encodes, MakesErrors, NoConversion, Shape, SharesErrors, Weighs};
use super::site::Site;
use crate::api::Cache;
use crate::engine::{Answer, Miss};
use crate::error::Error;
use crate::invalidation::Tags;
use crate::key::KeyWriter;
use crate::local::Identity;
use crate::raw::hooks::Hooks;
use crate::raw::{Call, Served};
use crate::time::Policy;
use crate::value::{Codec, Fault, Sharing, Traits, Value, ValueType};

/// The engine's answer, which only [`Shape::restore`] can look into.
pub struct OwnedAnswer(Answer);

/// The future of an [`OwnedAnswer`]. It is the same type for every function.
pub struct OwnedCall<'a>(BoxFuture<'a, Answer>);

impl Future for OwnedCall<'_> {
    type Output = OwnedAnswer;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<OwnedAnswer> {
        self.0.as_mut().poll(context).map(OwnedAnswer)
    }
}

/// A `fallback`, and how to call it. It has no bound, so a wrong one is reported once.
pub struct StandIn<F, V>(F, fn(F, &Error) -> V);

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

    /// For a function in shadow mode, which no hit answers.
    pub fn skip_lookup(
        self,
        site: &Site,
        cache: Option<&Cache>,
        closure: &'static str,
        key: impl FnOnce(&mut KeyWriter),
    ) -> Result<R, Miss> {
        Err(site.address(cache, closure, key))
    }

    pub fn shared_type(self, found: impl Encodes<V>) -> ValueType
    where
        V: Value,
    {
        found.shared_type()
    }

    pub fn local_type(self, found: impl Weighs<V>) -> ValueType {
        found.local_type()
    }

    pub fn codec<C: Codec<V>>(self) -> ValueType
    where
        V: Value,
    {
        ValueType::with_codec::<V, C>()
    }

    pub fn hooks(self, mut value: ValueType, traits: Traits, sharing: Sharing<E>) -> Hooks<V, E>
    where
        V: 'static,
        E: 'static,
    {
        value.traits = traits;
        Hooks::new(value, sharing)
    }

    /// Tells the engine which of its own errors the function can return or stand in for.
    pub fn answering<C: Converts<E>>(self, mut hooks: Hooks<V, E>, _: &C, has_fallback: bool) -> Hooks<V, E> {
        hooks.options.takes_load_errors = C::CAN;
        hooks.options.takes_cache_errors = C::CAN || has_fallback;
        hooks
    }

    pub fn call(self, miss: Miss, identity: &Identity, policy: Policy, tags: Tags, hooks: Hooks<V, E>) -> Call<V, E>
    where
        V: Value,
        E: 'static,
    {
        Call::new(miss, identity, policy, tags, hooks)
    }

    pub fn get_owned<'a, F>(self, call: &Call<V, E>, make_origin: impl FnOnce() -> F + Send + 'a) -> OwnedCall<'a>
    where
        V: Value,
        E: Send + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        OwnedCall(call.get_owned(None, make_origin))
    }

    pub fn restore(self, call: &Call<V, E>, answer: OwnedAnswer) -> Result<Served<V>, Fault<E>>
    where
        V: Value,
        E: 'static,
    {
        call.restore(answer.0)
    }

    /// Boxed, so that a hit does not carry the state of a miss, and a function can call itself.
    pub fn get_borrowed<M: FnOnce() -> F, F: Future<Output = Result<V, E>>>(
        self,
        call: Call<V, E>,
        make_origin: M,
    ) -> Pin<Box<impl Future<Output = Result<Served<V>, Fault<E>>> + use<R, V, E, M, F>>>
    where
        V: Value,
        E: 'static,
    {
        Box::pin(call.get_borrowed(make_origin))
    }

    pub fn run_uncached<F: Future<Output = Result<V, E>>>(self, make_origin: impl FnOnce() -> F) -> Pin<Box<F>> {
        Box::pin(make_origin())
    }

    pub async fn run(self, body: impl Future<Output = R>) -> Result<V, E> {
        (self.split)(body.await)
    }

    pub fn map_err<F: FnOnce(Error) -> E>(self, convert: F) -> Conversion<F> {
        Conversion(convert)
    }

    pub fn fallback<F: FnOnce(&Error) -> V>(self, stand_in: F) -> Option<StandIn<F, V>> {
        Some(StandIn(stand_in, |stand_in, error| stand_in(error)))
    }

    pub fn fallback_from<Arguments, F: Fallback<Arguments, V>>(self, stand_in: F) -> Option<StandIn<F, V>> {
        Some(StandIn(stand_in, F::call))
    }

    pub fn no_fallback(self) -> Option<StandIn<(), V>> {
        None
    }

    pub fn must_make_errors(self, _: &impl MakesErrors<E>) {}

    pub fn must_share_errors(self, _: impl SharesErrors<E>) {}

    pub fn finish<F>(
        self,
        answer: Result<Served<V>, Fault<E>>,
        conversion: impl Converts<E>,
        fallback: Option<StandIn<F, V>>,
    ) -> R {
        let fallback = fallback.map(|StandIn(stand_in, call)| move |error: &Error| call(stand_in, error));
        let settle = |fault: Fault<E>| fault.settle(fallback, |error| conversion.convert(error));
        (self.join)(answer.map(|served| served.value).or_else(settle))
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
