//! One attempt to get a key's value, and what its waiters see of it.

use std::iter::successors;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, SetOnce};

use super::permits::Seating;
use super::{Convoy, Engine, Job};
use crate::clock::Tick;
use crate::digest::{Digest, Token};
use crate::failure::Failure;
use crate::fence::Witness;
use crate::l1::Entry;
use crate::names::Variant;
use crate::trust::Vouch;

pub(crate) struct Flight {
    engine: Token,
    pub(super) digest: Digest,
    pub(super) variant: Arc<Variant>,
    pub(super) witness: Witness,
    /// Whether other callers may wait for it.
    pub(super) shared: bool,
    /// The load that made this call.
    pub(super) outer: Option<Arc<Flight>>,
    /// The batch that it is part of.
    pub(super) convoy: Option<Arc<Convoy>>,
    /// Set under the lock of the flights' table: the key was invalidated since this began.
    pub(super) fenced: AtomicBool,
    /// Redis did not answer its leader, though other shards may.
    pub(super) met_outage: AtomicBool,
    /// When the load began, and whether under a lease.
    pub(super) load: OnceLock<(Vouch, bool)>,
    /// The value that this flight is to replace.
    pub(super) old: SetOnce<Arc<Entry>>,
    pub(super) landing: SetOnce<Landing>,
    /// A lease or a permit that the leader waits for may be free.
    pub(super) nudge: Notify,
    pub(super) seating: Mutex<Seating>,
    /// The caches that have handled every notice from before this flight's lease.
    pub(super) caught_up: Mutex<SmallVec<[Token; 1]>>,
}

#[derive(Clone)]
pub(super) enum Landing {
    Value(Arc<Entry>),
    Failed(Failure),
    /// The origin says that the thing is gone, so no old value may stand in.
    Evicted(Failure),
    /// The load passed its `load_limit`.
    Expired,
    /// There is no result. A waiter takes over.
    Vacated,
}

impl Flight {
    pub(super) fn new<V, E>(job: &Job<V, E>, outer: Option<Arc<Self>>, shared: bool) -> Self {
        Self {
            engine: job.engine.id,
            digest: job.place.digest,
            variant: Arc::clone(&job.variant),
            witness: job.engine.fences.witness(&job.variant.name, job.tags.digests()),
            shared,
            outer,
            convoy: job.member.as_ref().map(|member| Arc::clone(&member.convoy)),
            fenced: AtomicBool::new(false),
            met_outage: AtomicBool::new(false),
            load: OnceLock::new(),
            old: SetOnce::new(),
            landing: SetOnce::new(),
            nudge: Notify::new(),
            seating: Mutex::default(),
            caught_up: Mutex::default(),
        }
    }

    fn and_outer(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |flight| flight.outer.as_deref())
    }

    pub(super) fn nearest_leased(&self) -> Option<&Self> {
        self.and_outer().find(|flight| {
            flight.load.get().is_some_and(|(_, leased)| *leased)
                || flight.convoy.as_deref().is_some_and(Convoy::is_leased)
        })
    }

    pub(super) fn nearest_in(&self, engine: &Engine) -> Option<&Self> {
        self.and_outer().find(|flight| flight.engine == engine.id)
    }

    /// Also in another cache, which may share the lease.
    pub(super) fn is_loading(&self, key: &Digest) -> bool {
        self.and_outer()
            .any(|flight| flight.digest == *key || flight.convoy.as_ref().is_some_and(|it| it.is_loading(key)))
    }

    pub(super) fn is_current(&self) -> bool {
        !self.fenced.load(SeqCst) && self.witness.is_untouched()
    }

    pub(super) fn has_expired(&self) -> bool {
        matches!(self.landing.get(), Some(Landing::Expired))
    }

    /// The old value, if `stale_if_error` allows it now.
    pub(super) fn rescue(&self) -> Option<&Arc<Entry>> {
        self.old.get().filter(|old| !self.fenced.load(SeqCst) && old.stands_in(Tick::now()))
    }
}
