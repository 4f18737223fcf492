//! How one load's error reaches the callers that waited for it.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::erased::typed;
use super::well_known::{self, Rebuild};
use crate::error::Error;
use crate::runtime::UserValue;

/// Why a call has no value. There are only these two sides, so it can be matched in full.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault<E> {
    /// The origin's error, or a copy of it.
    #[error(transparent)]
    Origin(E),
    /// An error of the cache's own.
    #[error(transparent)]
    Cache(Error),
}

impl<E> Fault<E> {
    /// A stand-in covers the cache's own errors. Another caller's failed load stays an error.
    pub(crate) fn settle<V>(
        self,
        fallback: Option<impl FnOnce(&Error) -> V>,
        convert: impl FnOnce(Error) -> E,
    ) -> Result<V, E> {
        match (self, fallback) {
            (Self::Origin(error), _) => Err(error),
            (Self::Cache(error), Some(fallback)) if !matches!(error, Error::Load { .. }) => Ok(fallback(&error)),
            (Self::Cache(error), _) => Err(convert(error)),
        }
    }
}

/// A failed load, without its error type.
#[derive(Clone)]
pub(crate) struct Failure {
    /// For callers that cannot have a copy.
    pub error: Error,
    /// What copies are made from.
    original: Option<Arc<UserValue>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, original: None }
    }
}

impl Failure {
    fn new(error: Error, original: impl Any + Send + Sync) -> Self {
        Self { error, original: Some(Arc::new(UserValue::new(Box::new(original)))) }
    }

    /// `clone` must give `Some` for `error`.
    pub fn with_clone<E: Send + 'static>(error: E, clone: fn(&E) -> Option<E>) -> Self {
        Self::new(Error::origin_failed(), Original { error: ReentrantMutex::new(error), clone })
    }

    fn original<T: Any>(&self) -> Option<&T> {
        self.original.as_ref()?.get().downcast_ref()
    }

    /// Whether the origin failed, as opposed to the cache.
    pub fn is_from_origin(&self) -> bool {
        matches!(self.error, Error::Load { .. })
    }

    /// About how many bytes it holds. A copy of the error is taken to be as large as its text.
    pub fn weight(&self) -> usize {
        if let Error::Load { message } = &self.error { 2 * message.len() } else { 0 }
    }
}

/// An error that waiters get clones of.
struct Original<E> {
    /// The mutex is there only because `E` need not be `Sync`. It is reentrant because `clone` is the
    /// user's code, which may call the cache and meet this same failure.
    error: ReentrantMutex<E>,
    clone: fn(&E) -> Option<E>,
}

impl<E> Original<E> {
    fn make_clone(&self) -> Option<E> {
        (self.clone)(&self.error.lock())
    }
}

/// What the engine can do with the errors of one type.
#[derive(Clone, Copy)]
pub(crate) struct ErrorType {
    pub share: fn(&dyn Any) -> Failure,
    /// Whether [`Sharing::copy`] gives an error.
    pub can_copy: fn(&Failure) -> bool,
}

/// What waiters get of an error of type `E`.
pub struct Sharing<E> {
    pub(crate) erased: ErrorType,
    pub(crate) copy: fn(&Failure) -> Option<E>,
}

impl<E> Clone for Sharing<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Sharing<E> {}

impl<E: 'static> Sharing<E> {
    /// A clone.
    pub(crate) fn cloned() -> Self
    where
        E: Clone + Send,
    {
        Self::of_clones(|error| Failure::with_clone(typed::<E>(error).clone(), |error| Some(error.clone())))
    }

    /// A clone, if the failure was made by [`Failure::with_clone`].
    pub(crate) fn of_clones(share: fn(&dyn Any) -> Failure) -> Self {
        let erased = ErrorType { share, can_copy: |failure| failure.original::<Original<E>>().is_some() };
        Self { erased, copy: |failure| failure.original::<Original<E>>()?.make_clone() }
    }

    /// Its text, in [`Error::Load`]. Errors that callers commonly match on keep their kind.
    pub(crate) fn described() -> Self
    where
        E: Display,
    {
        let erased = ErrorType {
            share: |error| describe(error, typed::<E>(error)),
            can_copy: |failure| rebuild(failure).is_some_and(|error| error.is::<E>()),
        };
        Self { erased, copy: |failure| rebuild(failure)?.downcast().ok().map(|error| *error) }
    }

    /// Only that there was one.
    pub(crate) fn opaque() -> Self {
        let erased = ErrorType { share: |_| Error::origin_failed().into(), can_copy: |_| false };
        Self { erased, copy: |_| None }
    }
}

impl Sharing<Failure> {
    /// For an error that is already in the form that waiters get.
    pub(crate) fn unchanged() -> Self {
        let erased = ErrorType { share: |error| typed::<Failure>(error).clone(), can_copy: Failure::is_from_origin };
        Self { erased, copy: |failure| failure.is_from_origin().then(|| failure.clone()) }
    }
}

fn describe(error: &dyn Any, text: &dyn Display) -> Failure {
    let described = Error::Load { message: format!("{text:#}").into() };
    match well_known::rebuilder(error) {
        Some(rebuild) => Failure::new(described, rebuild),
        None => described.into(),
    }
}

fn rebuild(failure: &Failure) -> Option<Box<dyn Any>> {
    Some(failure.original::<Rebuild>()?(&failure.error))
}
