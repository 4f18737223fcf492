//! How a call ends.

use std::any::Any;
use std::sync::Arc;

use crate::engine::request::description::Request;
use crate::engine::tags::{context, inherit};
use crate::error::Error;
use crate::local::Entry;
use crate::value::{AnyValue, Failure};

/// Where a value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// This pod's memory.
    Memory,
    /// The store that the pods share.
    Store,
    /// This call's load, whose value was kept.
    Loaded,
    /// This call's load, whose value was not kept.
    LoadedUnstored,
    /// Another call's load.
    Coalesced,
    /// An old value, in place of an error.
    StandIn,
}

impl Source {
    /// Its word in the log.
    pub(crate) fn outcome(self) -> &'static str {
        match self {
            Self::Memory => "hit",
            Self::Store => "store-hit",
            Self::Loaded | Self::LoadedUnstored => "loaded",
            Self::Coalesced => "coalesced",
            Self::StandIn => "old-value",
        }
    }
}

/// How a call ends, without its types.
pub(crate) enum Answer {
    Entry(Arc<Entry>, Source),
    /// From this call's origin, which ran uncached.
    OwnValue(AnyValue),
    /// From this call's origin.
    OwnError(Box<dyn Any + Send>),
    /// From another call's origin, or the cache's own.
    Failure(Failure),
}

impl Answer {
    /// Its word in the log.
    pub(crate) fn outcome(&self) -> &'static str {
        match self {
            Self::Entry(_, source) => source.outcome(),
            Self::OwnValue(_) => "loaded",
            Self::OwnError(_) => "failed",
            Self::Failure(failure) => match failure.error {
                Error::Timeout => "timed-out",
                Error::Overloaded | Error::Unavailable { .. } => "rejected",
                _ => "failed",
            },
        }
    }

    /// Call it in the caller's context, for the sake of a load that the caller is part of.
    pub fn pass_to_outer_load(&self, request: &Request) {
        let outer @ Some(_) = context::load() else { return };
        match self {
            Self::Entry(entry, source) => {
                inherit::note_entry(outer.as_ref(), request, entry);
                if *source == Source::StandIn || entry.is_marked() {
                    inherit::note_old_value(outer.as_ref(), request, entry);
                }
            }
            Self::OwnValue(value) => inherit::note_uncached_value(outer.as_ref(), request, &**value),
            Self::OwnError(_) | Self::Failure(_) => {}
        }
    }
}
