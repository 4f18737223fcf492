//! How one load's error reaches the callers that waited for it.

use std::any::Any;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;

/// Why a call has no value.
#[derive(Debug)]
pub enum Fault<E> {
    /// The origin's error, or a copy of it.
    Origin(E),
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
    original: Option<Arc<dyn Any + Send + Sync>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, original: None }
    }
}

impl Failure {
    fn saying(message: impl Into<Arc<str>>, original: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { error: Error::Load { message: message.into() }, original }
    }

    fn original<T: Any>(&self) -> Option<&T> {
        self.original.as_ref()?.downcast_ref()
    }
}

/// What waiters get of an error of type `E`.
pub struct Sharing<E> {
    pub(crate) share: fn(&E) -> Failure,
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
    pub fn cloned() -> Self
    where
        E: Clone + Send,
    {
        Self {
            share: |error| Failure::saying("the origin failed", Some(Arc::new(Mutex::new(error.clone())))),
            copy: |failure| Some(failure.original::<Mutex<E>>()?.lock().clone()),
        }
    }

    /// Its text, in [`Error::Load`]. Errors that callers commonly match on keep their kind.
    pub fn described() -> Self
    where
        E: Display,
    {
        Self {
            share: |error| Failure::saying(format!("{error:#}"), Kind::of(error).map(|kind| Arc::new(kind) as _)),
            copy: |failure| failure.original::<Kind>()?.rebuild(&failure.error).downcast().ok().map(|error| *error),
        }
    }

    /// Only that there was one.
    pub fn opaque() -> Self {
        Self { share: |_| shared_load_failed().into(), copy: |_| None }
    }
}

/// What a waiter is told when it cannot be told more.
pub fn shared_load_failed() -> Error {
    Error::Load { message: "the origin failed".into() }
}

enum Kind {
    Io(io::ErrorKind),
    #[cfg(feature = "sqlx")]
    RowNotFound,
    #[cfg(feature = "sqlx")]
    PoolTimedOut,
}

impl Kind {
    fn of(error: &dyn Any) -> Option<Self> {
        #[cfg(feature = "sqlx")]
        match error.downcast_ref() {
            Some(sqlx::Error::RowNotFound) => return Some(Self::RowNotFound),
            Some(sqlx::Error::PoolTimedOut) => return Some(Self::PoolTimedOut),
            _ => {}
        }
        error.downcast_ref::<io::Error>().map(|error| Self::Io(error.kind()))
    }

    fn rebuild(&self, cause: &Error) -> Box<dyn Any> {
        match self {
            Self::Io(kind) => Box::new(io::Error::new(*kind, cause.clone())),
            #[cfg(feature = "sqlx")]
            Self::RowNotFound => Box::new(sqlx::Error::RowNotFound),
            #[cfg(feature = "sqlx")]
            Self::PoolTimedOut => Box::new(sqlx::Error::PoolTimedOut),
        }
    }
}
