//! Finds a request's variant in this pod's memory.
//!
//! A URI has a fixed number of slots. That bounds its variants in memory and in Redis, without
//! counting them. The first slot holds any one variant, whose `Vary` tells which request fields
//! matter. A hash of the request's values for those fields picks a few of the other slots to try.
//!
//! Any client can fill the slots with variants that nobody else wants. So a variant that finds its slots taken, and
//! is asked for a second time, gets a place of its own.

use std::sync::Arc;

use cache_core::raw::{Lookup, Served};
use http::HeaderMap;
use sha2::{Digest, Sha256};

use super::request::CacheRead;
use super::settings::Settings;
use crate::response::entry::Entry;
use crate::response::stored::Stored;
use crate::rules::detail::Detail;
use crate::rules::vary::variant_of;
use crate::settings::Place;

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
    Pass(Detail),
}

/// How far a request has got in looking for its variant.
#[derive(Default)]
pub(super) struct SlotSearch {
    tries: u32,
    /// Its lowest bits pick the present slot, and the higher ones pick the slots after that.
    hash: u32,
    /// The request's values for the fields that matter.
    variant: Vec<u8>,
}

impl SlotSearch {
    pub fn is_at_first_slot(&self) -> bool {
        self.tries == 0
    }

    pub fn place(&self) -> Place {
        match self.tries {
            0 => Place::Slot(0),
            1..=MAX_TRIES => Place::Slot(1 + (self.hash % (1 << SLOT_BITS)) as u8),
            _ => Place::Own(Sha256::digest(&self.variant).into()),
        }
    }

    /// Moves on from a place that holds another variant. Returns false if none is left to try.
    pub fn advance(&mut self, other: &Stored, request: &HeaderMap) -> bool {
        if self.is_at_first_slot() {
            self.variant = variant_of(request, other.reuse.selection.as_ref());
            self.hash = crc32fast::hash(&self.variant);
        } else {
            self.hash >>= SLOT_BITS;
        }
        self.tries += 1;
        self.tries <= MAX_TRIES + 1
    }

    /// Looks in memory from the present slot on, and stops at the first that holds no other variant.
    #[inline]
    pub fn find(&mut self, settings: &Settings, read: &CacheRead, request: &HeaderMap) -> Found {
        let is_wanted = |entry: &Entry| {
            entry.as_ref().is_some_and(|stored| read.may_receive(stored) && read.wants_variant(stored, request))
        };
        loop {
            let place = self.place();
            let is_repeat = || settings.common.sightings.is_repeat(settings.common.hash_of(&read.key.full, place));
            match settings.common.lookup(&read.key.full, place, is_wanted) {
                Lookup::Hit(served) => return served.transpose().map_or(Found::Pass(Detail::Uncacheable), Found::Hit),
                Lookup::Miss if matches!(place, Place::Own(_)) && !is_repeat() => {
                    return Found::Pass(Detail::RareVariant);
                }
                Lookup::Unwanted { value: Some(other), .. } if !other.is_variant_for(request) => {
                    if !self.advance(&other, request) {
                        return Found::Pass(Detail::RareVariant);
                    }
                }
                // The slot has a pass marker, or a response that a request with `Authorization` may
                // not get. The engine is needed only if this request could replace that entry. A range request
                // does not try, since the marker may stand for a response that is far too large.
                Lookup::Unwanted { value, is_due, .. } => {
                    let may_replace = read.may_store && read.ranges.is_none() && (is_due || read.has_authorization);
                    let detail = if value.is_some() { Detail::Credentials } else { Detail::Uncacheable };
                    return if may_replace { Found::Miss } else { Found::Pass(detail) };
                }
                _ => return Found::Miss,
            }
        }
    }
}
