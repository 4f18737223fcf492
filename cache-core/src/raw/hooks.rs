//! The engine's options, with the types that their closures take.

use std::marker::PhantomData;
use std::time::Duration;

use crate::engine::Options;
use crate::invalidation::Tags;
use crate::value::{Comparison, Failure, Hook, Sharing, ValueType};

/// Each closure goes straight to a parameter of its type, so the user need not annotate it.
#[must_use]
pub struct Hooks<V, E> {
    pub(crate) options: Options,
    pub(super) copy_error: fn(&Failure) -> Option<E>,
    value: PhantomData<fn(V) -> V>,
}

impl<V: 'static, E: 'static> Hooks<V, E> {
    /// `value` must be the type of `V`.
    pub(crate) fn new(value: ValueType, sharing: Sharing<E>) -> Self {
        Self { options: Options::new(value, sharing.erased), copy_error: sharing.copy, value: PhantomData }
    }

    /// The same options for the value, and none for the error.
    pub(crate) fn with_error<Other>(&self, sharing: Sharing<Other>) -> Hooks<V, Other> {
        let options = Options { error: sharing.erased, evict_on: None, ..self.options.clone() };
        Hooks { options, copy_error: sharing.copy, value: PhantomData }
    }

    /// Waiters get a clone of the errors for which `clone` gives one. It must also give one for each clone.
    pub fn clone_errors(mut self, clone: fn(&E) -> Option<E>) -> Self
    where
        E: Send,
    {
        let sharing = Sharing::of_clones(self.options.error.share);
        self.options.error = sharing.erased;
        self.copy_error = sharing.copy;
        self.options.clone_error = Some(Hook::new(move |error: &E| Some(Failure::with_clone(clone(error)?, clone))));
        self
    }

    /// A waiter that gets no clone of a failed load's error starts over, and so waits for its turn to load.
    pub fn own_errors(mut self) -> Self {
        self.options.takes_load_errors = false;
        self
    }

    /// As [`Named::ttl_with`](crate::Named::ttl_with).
    pub fn ttl_with(mut self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        self.options.ttl_with = Some(Hook::new(ttl));
        self
    }

    /// As [`Named::store_if`](crate::Named::store_if).
    pub fn store_if(mut self, accepts: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.options.store_if = Some(Hook::new(accepts));
        self
    }

    /// As [`Named::weigh`](crate::Named::weigh).
    pub fn weigh(mut self, bytes: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        self.options.weigh = Some(Hook::new(bytes));
        self
    }

    /// As [`Named::tags_with`](crate::Named::tags_with).
    pub fn tags_with(mut self, tags: impl Fn(&V) -> Tags + Send + Sync + 'static) -> Self {
        self.options.tags_with = Some(Hook::new(tags));
        self
    }

    /// As [`Named::compare`](crate::Named::compare).
    pub fn compare(mut self, is_same: impl Fn(&V, &V) -> bool + Send + Sync + 'static) -> Self {
        self.options.compare = Some(Comparison::new(is_same));
        self
    }

    /// As [`Named::evict_on`](crate::Named::evict_on).
    pub fn evict_on(mut self, is_definite: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.options.evict_on = Some(Hook::new(is_definite));
        self
    }
}

impl<V, E> Clone for Hooks<V, E> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), ..*self }
    }
}
