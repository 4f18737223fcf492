//! Finds a request's variant in this pod's memory.
//!
//! A URI has a fixed number of slots. That bounds its variants in memory and in Redis, without
//! counting them. The first slot holds any one variant, whose `Vary` tells which request fields
//! matter. A hash of the request's values for those fields picks a few of the other slots to try.

use std::sync::Arc;

use cache_core::raw::{Lookup, Served};
use http::HeaderMap;

use super::request::CacheRead;
use crate::response::entry::Entry;
use crate::response::stored::Stored;
use crate::settings::CommonSettings;

/// How many bits of the hash pick one slot.
const SLOT_BITS: u32 = 6;

/// How many slots a request tries after the first.
const MAX_TRIES: u32 = 5;

/// What memory has for a request.
pub(super) enum Found {
    Hit(Served<Arc<Stored>>),
    /// The request must go through the engine.
    Miss,
    /// The request must go straight to the inner service, because memory has a pass marker or only
    /// responses that are not for it.
    Pass,
}

/// How far a request has got in looking for its variant.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotSearch {
    tries: u32,
    /// Its lowest bits pick the present slot, and the higher ones pick the slots after that.
    hash: u32,
}

impl SlotSearch {
    pub fn is_at_first_slot(self) -> bool {
        self.tries == 0
    }

    pub fn slot(self) -> u8 {
        if self.is_at_first_slot() { 0 } else { 1 + (self.hash % (1 << SLOT_BITS)) as u8 }
    }

    /// Moves on from a slot that holds another variant. Returns false if no slot is left to try.
    pub fn advance(&mut self, other: &Stored, request: &HeaderMap) -> bool {
        self.hash = match &other.reuse.selection {
            Some(selection) if self.is_at_first_slot() => selection.hash_of(request),
            _ => self.hash >> SLOT_BITS,
        };
        self.tries += 1;
        self.tries <= MAX_TRIES
    }

    /// Looks in memory from the present slot on, and stops at the first that holds no other variant.
    #[inline]
    pub fn find(&mut self, common: &CommonSettings, read: &CacheRead, request: &HeaderMap) -> Found {
        let is_wanted = |entry: &Entry| {
            entry.as_ref().is_some_and(|stored| read.may_receive(stored) && stored.is_variant_for(request))
        };
        loop {
            match common.lookup(&read.key, self.slot(), is_wanted) {
                Lookup::Hit(served) => return served.transpose().map_or(Found::Pass, Found::Hit),
                Lookup::Miss => return Found::Miss,
                Lookup::Unwanted { value: Some(other), .. } if !other.is_variant_for(request) => {
                    if !self.advance(&other, request) {
                        return Found::Pass;
                    }
                }
                // The slot has a pass marker, or a response that a request with `Authorization` may
                // not get. The engine is needed only if this request could replace that entry.
                Lookup::Unwanted { is_due, .. } => {
                    let may_replace = read.may_store && (is_due || read.has_authorization);
                    return if may_replace { Found::Miss } else { Found::Pass };
                }
            }
        }
    }
}
