//! The options that depend on the types of value and error, without those types.

use std::any::{Any, TypeId};
use std::time::Duration;

use super::account::SharedAccount;
use crate::invalidation::Tags;
use crate::time::Lifetime;
use crate::value::{CodecError, Comparison, ErrorType, Failure, Hook, ValueType};

#[derive(Clone)]
pub(crate) struct Options {
    pub value: ValueType,
    pub error: ErrorType,
    /// Replaces the policy's windows.
    pub lifetime: Option<Hook<Lifetime>>,
    pub ttl_with: Option<Hook<Duration>>,
    pub store_if: Option<Hook<bool>>,
    pub weigh: Option<Hook<usize>>,
    pub tags_with: Option<Hook<Tags>>,
    pub evict_on: Option<Hook<bool>>,
    pub compare: Option<Comparison>,
    /// `None` counts and logs each call by itself.
    pub account: Option<SharedAccount>,
    /// Picks the errors of one type that `error_ttl` remembers.
    pub error_ttl_if: Option<(TypeId, Hook<bool>)>,
    /// For the errors that waiters get a clone of, although their type is not `Clone`.
    pub clone_error: Option<Hook<Option<Failure>>>,
    /// Whether the caller can be given an `Error` in place of another caller's error.
    pub takes_load_errors: bool,
    /// Whether the caller can be given any other `Error`. If not, it waits.
    pub takes_cache_errors: bool,
}

impl Options {
    pub fn new(value: ValueType, error: ErrorType) -> Self {
        Self {
            value,
            error,
            lifetime: None,
            ttl_with: None,
            store_if: None,
            weigh: None,
            tags_with: None,
            evict_on: None,
            compare: None,
            account: None,
            error_ttl_if: None,
            clone_error: None,
            takes_load_errors: true,
            takes_cache_errors: true,
        }
    }

    /// Whether the caller's types can express the failure.
    pub fn takes(&self, failure: &Failure) -> bool {
        let takes_error = if failure.is_from_origin() { self.takes_load_errors } else { self.takes_cache_errors };
        takes_error || (self.error.can_copy)(failure)
    }

    /// About how many bytes of memory the value holds.
    pub fn weigh(&self, value: &dyn Any, encoded_length: Option<usize>) -> Result<usize, CodecError> {
        match &self.weigh {
            Some(weigh) => Ok(weigh.call(value)),
            None => self.value.weigh(value, encoded_length),
        }
    }
}
