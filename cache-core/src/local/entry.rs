//! A value in memory.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::check_state::CheckState;
use super::dependencies::Dependencies;
use super::extras::{Extras, Retries};
use super::idle::IdleTimer;
use super::key::Key;
use super::log::{Changes, Checked, Sequence};
use super::names::Name;
use super::status::{AtomicStatus, HAS_OPTIONS, INVALIDATED, MARKED, REMOVED, Status};
use crate::key::Fingerprint;
use crate::runtime::InlineValue;
use crate::time::{AtomicTick, Deadlines, PackedDeadlines, Policy, Share, Tick, Window};
use crate::value::{AnyValue, Held, Plain, unbox};

/// What an entry costs beyond its key, its tags and its value.
pub(super) const OVERHEAD_BYTES: usize = 240;

/// The moment up to which a value is known to reflect every invalidation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VerifiedAt {
    /// Counts the gaps in the pod's subscription up to that moment.
    pub epoch: u32,
    pub at: Tick,
}

/// A value, with all that decides whether it may be served.
pub(crate) struct Entry<V: ?Sized = dyn Held> {
    head: Head,
    value: V,
}

/// The part of an entry that is the same for every type of value.
// The fields keep this order, so that those which eviction reads lie beside the counts of the entry's `Arc`.
#[repr(C)]
pub(crate) struct Head {
    status: AtomicStatus,
    /// Names its place in eviction's queues. The shard's lock guards it.
    ticket: AtomicU32,
    weight: u32,
    fingerprint: Fingerprint,
    dependencies: Dependencies,
    extras: OnceBox<Extras>,
    deadlines: PackedDeadlines,
    /// These two are a [`VerifiedAt`].
    verified_epoch: AtomicU32,
    verified_at: AtomicTick,
    key: Key,
}

// With the counts of its `Arc` and a number as its value, an entry then fills 160 bytes in the usual allocators.
const _: () = assert!(size_of::<Head>() <= 128);

/// What a [`Head`] is made from.
pub(crate) struct NewEntry<'a> {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub dependencies: Dependencies,
    pub checked: Checked,
    pub verified: VerifiedAt,
    pub deadlines: Deadlines,
    pub policy: &'a Policy,
    pub value_weight: usize,
}

/// [`Entry::of_boxed`] for one type of value.
pub(crate) type MakeEntry = fn(Head, AnyValue) -> Arc<Entry>;

impl Head {
    #[inline]
    pub fn new(new: NewEntry<'_>) -> Self {
        let NewEntry { key, fingerprint, dependencies, checked, verified, deadlines, policy, value_weight } = new;
        let weight = value_weight.saturating_add(OVERHEAD_BYTES + key.components().len() + dependencies.weight());
        let (deadlines, far_deadlines) = PackedDeadlines::new(deadlines);
        let has_options = policy.idle > 0 || policy.verify != Share::NONE || policy.shadow;
        let extras = if has_options || far_deadlines.is_some() || !checked.changes.is_none() {
            OnceBox::with_value(Extras::new(policy, far_deadlines, checked.changes.marked_at))
        } else {
            OnceBox::new()
        };
        let flags = flags_for(checked.changes) | if has_options { HAS_OPTIONS } else { 0 };
        Self {
            key,
            fingerprint,
            dependencies,
            status: AtomicStatus::new(checked.up_to, flags),
            deadlines,
            verified_epoch: AtomicU32::new(verified.epoch),
            verified_at: AtomicTick::new(verified.at),
            extras,
            weight: u32::try_from(weight).unwrap_or(u32::MAX),
            ticket: AtomicU32::new(0),
        }
    }
}

fn flags_for(changes: Changes) -> u64 {
    match changes {
        Changes { is_removed: true, .. } => INVALIDATED,
        _ if changes.is_none() => 0,
        _ => MARKED,
    }
}

impl Entry {
    pub fn of_boxed<V: Any + Send + Sync>(head: Head, value: AnyValue) -> Arc<Self> {
        let value: V = unbox(value);
        if const { std::mem::needs_drop::<V>() } {
            Arc::new(Entry { head, value: InlineValue::new(value) })
        } else {
            Arc::new(Entry { head, value: Plain(value) })
        }
    }

    /// `None` if the value has another type.
    #[inline(always)]
    pub fn get<V: Any + Send + Sync>(&self) -> Option<&V> {
        self.value.get()
    }

    pub fn value(&self) -> &dyn Any {
        self.value.value()
    }

    #[inline]
    pub fn value_type(&self) -> TypeId {
        self.value.value_type()
    }

    #[inline]
    pub fn key(&self) -> &Key {
        &self.head.key
    }

    /// The fingerprint of its key.
    pub fn fingerprint(&self) -> Fingerprint {
        self.head.fingerprint
    }

    #[inline]
    pub fn dependencies(&self) -> &Dependencies {
        &self.head.dependencies
    }

    #[inline]
    pub fn name(&self) -> &Name {
        self.head.dependencies.name()
    }

    /// As they were stored, before any mark.
    #[inline]
    pub fn deadlines(&self) -> Deadlines {
        let far = self.head.extras.get().and_then(|extras| extras.far_deadlines);
        far.unwrap_or_else(|| self.head.deadlines.unpack())
    }

    #[inline]
    pub fn verified(&self) -> VerifiedAt {
        VerifiedAt { epoch: self.head.verified_epoch.load(Relaxed), at: self.head.verified_at.get() }
    }

    /// For a value that the store has just accepted. Call it before any reader can have the entry.
    pub fn verify(&self, verified: VerifiedAt) {
        self.head.verified_epoch.store(verified.epoch, Relaxed);
        self.head.verified_at.set(verified.at);
    }

    /// What it counts against `max_bytes`.
    pub fn weight(&self) -> u64 {
        self.head.weight.into()
    }

    /// The hit path's form of `window(now) == Window::Fresh`. It may say no where that holds. `last` is the number of
    /// the pod's last invalidation.
    #[inline(always)]
    pub fn is_plainly_fresh(&self, now: Tick, last: Sequence) -> bool {
        let status = self.status_at(last);
        now < self.head.deadlines.refresh()
            && !status.has_any(INVALIDATED | MARKED | REMOVED)
            && (!status.has_any(HAS_OPTIONS) || self.extras().are_plain(now))
    }

    /// The window that it is in, after invalidations, marks and `idle`.
    pub fn window(&self, now: Tick) -> Window {
        let status = self.checked_status();
        if status.has_any(INVALIDATED) || self.is_idle(now) {
            return Window::Expired;
        }
        self.deadlines().marked_stale(self.time_of_mark(status)).at(now)
    }

    /// When it was first marked as stale, or [`Tick::NEVER`].
    pub fn marked_at(&self) -> Tick {
        self.time_of_mark(self.checked_status())
    }

    pub fn is_marked(&self) -> bool {
        self.checked_status().has_any(MARKED)
    }

    /// Whether an invalidation or a mark has come since its load began.
    pub fn is_overtaken(&self) -> bool {
        self.checked_status().has_any(INVALIDATED | MARKED)
    }

    /// Whether an invalidation, or a mark with no window left after it, has ended it.
    pub fn is_invalidated(&self) -> bool {
        let status = self.checked_status();
        status.has_any(INVALIDATED) || (status.has_any(MARKED) && self.window(Tick::now()) == Window::Expired)
    }

    /// Whether it may be served in place of an error.
    pub fn may_stand_in(&self, now: Tick) -> bool {
        self.window(now) <= Window::IfError
    }

    /// For a mark that the log does not have, such as one that the store reports.
    pub fn mark_stale(&self, at: Tick) {
        self.extras().marked_at.lower_to(at);
        self.head.status.set(MARKED);
    }

    /// The `verify` of the policy that it was stored under.
    pub fn verify_share(&self) -> Share {
        self.head.extras.get().map_or(Share::NONE, |extras| extras.verify)
    }

    /// Whether it was stored in shadow mode. Only a call, which knows its own policy, may then serve it.
    pub fn is_shadow(&self) -> bool {
        self.head.extras.get().is_some_and(|extras| extras.is_shadow)
    }

    pub fn check(&self) -> &CheckState {
        &self.extras().check
    }

    /// Whether a hit has asked for a check. Only one caller is told so.
    pub fn take_check_request(&self) -> bool {
        self.head.extras.get().is_some_and(|extras| extras.check.take_request())
    }

    /// Call it for each read that [`is_plainly_fresh`](Self::is_plainly_fresh) does not cover.
    pub fn note_read(&self, now: Tick) {
        if let Some(idle) = self.idle_timer()
            && now >= idle.noted_until()
        {
            idle.note_read(now);
        }
    }

    pub fn retries(&self) -> &Retries {
        &self.extras().retries
    }

    pub fn may_refresh(&self, now: Tick) -> bool {
        self.head.extras.get().is_none_or(|extras| extras.retries.may_refresh(now))
    }

    pub(super) fn is_idle(&self, now: Tick) -> bool {
        self.idle_timer().is_some_and(|idle| idle.has_run_out(now))
    }

    #[inline]
    pub(super) fn status(&self) -> &AtomicStatus {
        &self.head.status
    }

    pub(super) fn ticket(&self) -> u32 {
        self.head.ticket.load(Relaxed)
    }

    pub(super) fn set_ticket(&self, ticket: u32) {
        self.head.ticket.store(ticket, Relaxed);
    }

    /// Its status after every invalidation so far.
    pub(super) fn checked_status(&self) -> Status {
        self.status_at(self.head.dependencies.log().last())
    }

    #[inline(always)]
    fn status_at(&self, last: Sequence) -> Status {
        let status = self.head.status.get();
        if status.checked_up_to() >= last { status } else { self.check_against_log(status, last) }
    }

    #[inline(never)]
    fn check_against_log(&self, status: Status, last: Sequence) -> Status {
        if status.has_any(INVALIDATED) {
            return status;
        }
        let changes = self.head.dependencies.changes(self.head.fingerprint, status.checked_up_to());
        let flags = flags_for(changes);
        if flags == MARKED {
            self.extras().marked_at.lower_to(changes.marked_at);
        }
        self.head.status.note_checked(last, flags)
    }

    fn time_of_mark(&self, status: Status) -> Tick {
        if status.has_any(MARKED) { self.extras().marked_at.get() } else { Tick::NEVER }
    }

    fn idle_timer(&self) -> Option<&IdleTimer> {
        self.head.extras.get()?.idle.as_ref()
    }

    fn extras(&self) -> &Extras {
        self.head.extras.get_or_init(Box::default)
    }
}
