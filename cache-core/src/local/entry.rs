//! A value in memory.

use std::any::{Any, TypeId};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::check_state::CheckState;
use super::extras::Extras;
use super::fence_set::FenceSet;
use super::idle::IdleTimer;
use super::key::Key;
use super::names::Name;
use crate::key::Fingerprint;
use crate::runtime::UserValue;
use crate::time::{AtomicTick, Deadlines, PackedDeadlines, Policy, Share, Tick, Window, backoff};

/// What an entry costs beyond its key, its tags and its value.
const OVERHEAD_BYTES: usize = 400;

/// Hits are counted only this far, so a hot entry is not written to.
const MOST_USES: u8 = 3;

/// The moment up to which a value is known to reflect every invalidation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VerifiedAt {
    /// Counts the gaps in the pod's subscription up to that moment.
    pub epoch: u32,
    pub at: Tick,
}

/// A value, with all that decides whether it may be served.
pub(crate) struct Entry {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub fences: FenceSet,
    deadlines: PackedDeadlines,
    extras: OnceBox<Extras>,
    pub check: CheckState,
    /// These two are a [`VerifiedAt`].
    verified_epoch: AtomicU32,
    verified_at: AtomicTick,
    value: UserValue,
    weight: u32,
    /// Recent hits, for eviction.
    uses: AtomicU8,
    is_in_main_queue: AtomicBool,
}

// With the counts of its `Arc`, it then fills a block of 176 bytes in the usual allocators.
const _: () = assert!(size_of::<Entry>() <= 152);

/// What an [`Entry`] is made from.
pub(crate) struct NewEntry<'a> {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub fences: FenceSet,
    pub verified: VerifiedAt,
    pub deadlines: Deadlines,
    pub policy: &'a Policy,
    pub value: UserValue,
    pub value_weight: usize,
}

impl Entry {
    pub fn new(new: NewEntry<'_>) -> Self {
        let NewEntry { key, fingerprint, fences, verified, deadlines, policy, value, value_weight } = new;
        let weight = value_weight.saturating_add(OVERHEAD_BYTES + key.components().len() + fences.weight());
        Self {
            key,
            fingerprint,
            fences,
            deadlines: PackedDeadlines::new(deadlines),
            extras: Extras::of(policy).map(Box::new).map_or_else(OnceBox::new, OnceBox::with_value),
            check: CheckState::default(),
            verified_epoch: AtomicU32::new(verified.epoch),
            verified_at: AtomicTick::new(verified.at),
            value,
            weight: u32::try_from(weight).unwrap_or(u32::MAX),
            uses: AtomicU8::new(0),
            is_in_main_queue: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn value(&self) -> &dyn Any {
        self.value.get()
    }

    pub fn value_type(&self) -> TypeId {
        self.value().type_id()
    }

    #[inline]
    pub fn name(&self) -> &Name {
        self.fences.name()
    }

    /// As they were stored, before any mark.
    #[inline]
    pub fn deadlines(&self) -> Deadlines {
        self.deadlines.unpack()
    }

    #[inline]
    pub fn verified(&self) -> VerifiedAt {
        VerifiedAt { epoch: self.verified_epoch.load(Relaxed), at: self.verified_at.get() }
    }

    /// For a value that the store has just accepted. Call it before any reader can have the entry.
    pub fn verify(&self, verified: VerifiedAt) {
        self.verified_epoch.store(verified.epoch, Relaxed);
        self.verified_at.set(verified.at);
    }

    /// What it counts against `max_bytes`.
    pub fn weight(&self) -> u64 {
        self.weight.into()
    }

    /// The hit path's form of `window(now) == Window::Fresh`. It may say no where that holds.
    #[inline(always)]
    pub fn is_plainly_fresh(&self, now: Tick) -> bool {
        now < self.deadlines.refresh()
            && self.extras.get().is_none_or(|extras| extras.are_plain(now))
            && self.fences.is_untouched()
    }

    /// The window that it is in, after invalidations, marks and `idle`.
    pub fn window(&self, now: Tick) -> Window {
        if self.fences.is_invalidated() || self.is_idle(now) {
            return Window::Expired;
        }
        self.deadlines().marked_stale(self.marked_at()).at(now)
    }

    pub(super) fn is_idle(&self, now: Tick) -> bool {
        self.idle_timer().is_some_and(|idle| idle.has_run_out(now))
    }

    fn idle_timer(&self) -> Option<&IdleTimer> {
        self.extras.get()?.idle.as_ref()
    }

    /// The `verify` of the policy that it was stored under.
    pub fn verify_share(&self) -> Share {
        self.extras.get().map_or(Share::NONE, |extras| extras.verify)
    }

    /// Whether it was stored in shadow mode. Only a call, which knows its own policy, may then serve it.
    pub fn is_shadow(&self) -> bool {
        self.extras.get().is_some_and(|extras| extras.is_shadow)
    }

    /// Call it for each read that [`is_plainly_fresh`](Self::is_plainly_fresh) does not cover.
    pub fn note_read(&self, now: Tick) {
        if let Some(idle) = self.idle_timer()
            && now >= idle.noted_until()
        {
            idle.note_read(now);
        }
    }

    /// When it was first marked as stale, or [`Tick::NEVER`].
    pub fn marked_at(&self) -> Tick {
        let noticed = || self.extras.get().map_or(Tick::NEVER, |extras| extras.marked_at.get());
        // It is kept here, so that later hits need not lock the fences' histories.
        if noticed() == Tick::NEVER
            && let first = self.fences.marked_at()
            && first != Tick::NEVER
        {
            self.extras().marked_at.lower_to(first);
        }
        noticed()
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub fn is_marked(&self) -> bool {
        self.marked_at() != Tick::NEVER
    }

    /// Whether an invalidation, or a mark with no window left after it, has ended it.
    pub fn is_invalidated(&self) -> bool {
        self.fences.is_invalidated() || (self.is_marked() && self.window(Tick::now()) == Window::Expired)
    }

    /// Whether it may be served in place of an error.
    pub fn may_stand_in(&self, now: Tick) -> bool {
        self.window(now) <= Window::IfError
    }

    pub fn mark_stale(&self, at: Tick) {
        if at < self.marked_at() {
            self.extras().marked_at.lower_to(at);
        }
    }

    pub fn may_refresh(&self, now: Tick) -> bool {
        self.extras.get().is_none_or(|extras| now >= extras.retry_at.get())
    }

    pub fn pause_refreshes_until(&self, retry_at: Tick) {
        self.extras().retry_at.set(retry_at);
    }

    /// Notes that a load which was meant to replace this entry did not.
    pub fn back_off(&self) {
        let failures = self.extras().failures.load(Relaxed).saturating_add(1);
        self.extras().failures.store(failures, Relaxed);
        self.pause_refreshes_until(Tick::now() + backoff(failures.into()));
    }

    pub fn excused_until(&self) -> Tick {
        self.extras.get().map_or(Tick::LONG_AGO, |extras| extras.excused_until.get())
    }

    /// How often it has been excused.
    pub fn excuses(&self) -> u8 {
        self.extras.get().map_or(0, |extras| extras.excuses.load(Relaxed))
    }

    pub fn excuse_until(&self, until: Tick, excuses: u8) {
        self.extras().excuses.store(excuses, Relaxed);
        self.extras().excused_until.set(until);
    }

    /// Two threads may count as one, which is good enough for eviction.
    #[inline]
    pub(super) fn note_use(&self) {
        let uses = self.uses();
        if uses < MOST_USES {
            self.set_uses(uses + 1);
        }
    }

    #[inline]
    pub(super) fn uses(&self) -> u8 {
        self.uses.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_uses(&self, uses: u8) {
        self.uses.store(uses, Relaxed);
    }

    /// Eviction's lock guards it.
    pub(super) fn is_in_main_queue(&self) -> bool {
        self.is_in_main_queue.load(Relaxed)
    }

    pub(super) fn set_in_main_queue(&self, is_in_main_queue: bool) {
        self.is_in_main_queue.store(is_in_main_queue, Relaxed);
    }
}
