//! A running load, as the cached calls inside it see it. The keys of a batch share one.

use std::iter::successors;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashSet;
use slab::Slab;
use smallvec::SmallVec;

use super::inputs::Inputs;
use crate::admission::Turn;
use crate::engine::flight::shared::{Flight, RunningLoad};
use crate::engine::limits::permits::{LoadPermit, Loan};
use crate::engine::request::description::Request;
use crate::key::{Digest, Token};
use crate::local::Entry;
use crate::remote::LeaseHandle;
use crate::runtime::Mutex;
use crate::time::Millis;

pub(crate) struct LoadScope {
    pub engine: Token,
    /// The load that made the call which runs this one.
    outer: Option<Arc<LoadScope>>,
    /// How many threads are inside a poll of the load.
    polls: AtomicUsize,
    /// The request of its first key. A batch whose keys are all answered uncached has none.
    request: OnceLock<Arc<Request>>,
    inputs: Mutex<Inputs>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One key is the usual case, and takes no allocation.
    first_key: Option<Digest>,
    other_keys: Option<HashSet<Digest>>,
    leases: Vec<LeaseHandle>,
    loan: Loan,
    previous: Option<Arc<Entry>>,
    /// The caches that have handled every notice from before the leases were granted.
    caught_up: Vec<Token>,
    /// The flights that calls inside this load wait for.
    waits_for: Slab<Arc<Flight>>,
    is_monitored: bool,
    /// The statements for which it has been counted, by their place in the pod's list.
    statements: Vec<usize>,
}

impl LoadScope {
    pub fn new(engine: Token, outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            engine,
            outer,
            polls: AtomicUsize::new(0),
            request: OnceLock::new(),
            inputs: Mutex::default(),
            state: Mutex::default(),
        })
    }

    /// For a run of the origin whose result is only compared. No other load is around it.
    pub fn of_check(request: &Arc<Request>, loan: Loan) -> Arc<Self> {
        let scope = Self::new(request.engine.id, None);
        scope.request.get_or_init(|| Arc::clone(request));
        scope.state.lock().first_key = Some(request.id.digest);
        scope.lend(loan);
        scope
    }

    pub fn lend(&self, loan: Loan) {
        self.state.lock().loan = loan;
    }

    /// Notes that the load is for this flight, or also for it.
    pub fn add(self: &Arc<Self>, request: &Arc<Request>, flight: &Flight) {
        flight.set_load(Arc::<Self>::downgrade(self));
        let key = request.id.digest;
        let lease = flight.lease();
        let loan = flight.permit.as_deref().map(Loan::of).unwrap_or_default();
        let previous = flight.old();
        self.request.get_or_init(|| Arc::clone(request));
        let mut state = self.state.lock();
        match state.first_key {
            None => state.first_key = Some(key),
            Some(_) => _ = state.other_keys.get_or_insert_default().insert(key),
        }
        if let Some(lease) = lease {
            state.leases.push(lease);
            state.caught_up.clear();
        }
        state.loan = loan;
        state.previous = previous;
    }

    /// Counts the load as being polled until the result is dropped.
    pub fn count_poll(&self) -> impl Drop + '_ {
        self.polls.fetch_add(1, SeqCst);
        scopeguard::guard((), |()| _ = self.polls.fetch_sub(1, SeqCst))
    }

    pub fn previous(&self) -> Option<Arc<Entry>> {
        self.state.lock().previous.clone()
    }

    /// Whether this load or one around it is for the key. Another cache counts too, since it may
    /// share the lease.
    pub fn is_loading(&self, key: &Digest) -> bool {
        self.and_outer().any(|scope| {
            let state = scope.state.lock();
            state.first_key == Some(*key) || state.other_keys.as_ref().is_some_and(|keys| keys.contains(key))
        })
    }

    /// The load whose entry is built from what runs here.
    pub fn nearest_cached(&self) -> Option<&Self> {
        self.and_outer().find(|scope| scope.request().is_some())
    }

    pub fn request(&self) -> Option<&Arc<Request>> {
        self.request.get()
    }

    pub fn inherits(&self) -> bool {
        self.request().is_some_and(|request| request.inherits)
    }

    /// For one of the keys that it loads.
    pub fn inputs(&self) -> Inputs {
        let is_batch = self.state.lock().other_keys.is_some();
        let mut inputs = self.inputs.lock();
        if is_batch { inputs.for_key_of_batch() } else { inputs.clone() }
    }

    /// The loads that inherit from this one get the change at once, since they may end first. That
    /// happens when a layer streams a response to its caller while it is still being stored.
    pub fn change_inputs(&self, change: impl Fn(&mut Inputs)) {
        let heirs =
            successors(Some(self), |load| load.outer.as_ref()?.nearest_cached().filter(|outer| outer.inherits()));
        for load in heirs {
            // What one load has already, its heirs have too.
            if !load.inputs.lock().apply(&change) {
                break;
            }
        }
    }

    /// For what holds for every load around this one too, even for one that does not inherit.
    pub fn change_all_inputs(&self, change: impl Fn(&mut Inputs)) {
        self.and_outer().for_each(|load| change(&mut load.inputs.lock()));
    }

    /// The most tags that it has, or any load around it.
    pub fn most_tags(&self) -> usize {
        self.and_outer().map(|load| load.inputs.lock().tags()).max().unwrap_or(0)
    }

    /// Says whether this is the first time for the statement.
    pub fn note_statement(&self, place: usize) -> bool {
        let statements = &mut self.state.lock().statements;
        let is_new = !statements.contains(&place);
        statements.extend(is_new.then_some(place));
        is_new
    }

    pub fn nearest_leased(&self) -> Option<&Self> {
        self.and_outer().find(|scope| scope.lease_count() > 0)
    }

    /// The permit of the nearest load in this cache.
    pub fn permit_in(&self, engine: Token) -> Option<Weak<LoadPermit>> {
        self.and_outer().find(|scope| scope.engine == engine)?.state.lock().loan.permit.clone()
    }

    /// Those of this load, and of the loads around it.
    pub fn timeouts(&self) -> impl Iterator<Item = Millis> {
        self.and_outer().filter_map(|scope| scope.request.get()?.policy.timeout)
    }

    pub fn lease_count(&self) -> usize {
        self.state.lock().leases.len()
    }

    pub fn leases(&self) -> Vec<LeaseHandle> {
        self.state.lock().leases.clone()
    }

    pub fn has_caught_up(&self, engine: Token) -> bool {
        self.state.lock().caught_up.contains(&engine)
    }

    /// `leases` is the count from before catching up. A batch may have gained a lease since.
    pub fn note_caught_up(&self, engine: Token, leases: usize) {
        let mut state = self.state.lock();
        if state.leases.len() == leases && !state.caught_up.contains(&engine) {
            state.caught_up.push(engine);
        }
    }

    /// Notes that a call inside this load waits for `flight`, until the result is dropped.
    pub fn wait_for(self: &Arc<Self>, flight: &Arc<Flight>) -> WaitEdge {
        let mut state = self.state.lock();
        let (index, turn) = (state.waits_for.insert(Arc::clone(flight)), state.loan.turn.clone());
        drop(state);
        turn.upgrade().into_iter().for_each(|turn| turn.set_waiting(true));
        WaitEdge { scope: Arc::clone(self), index, turn }
    }

    /// Says whether the caller is to start a monitor: the load holds a lease, and has none yet.
    pub fn claim_monitor(&self) -> bool {
        let mut state = self.state.lock();
        !state.leases.is_empty() && !std::mem::replace(&mut state.is_monitored, true)
    }

    /// Says whether the monitor is to end, because the load waits for nothing.
    pub fn release_monitor_if_idle(&self) -> bool {
        let mut state = self.state.lock();
        state.is_monitored = !state.waits_for.is_empty();
        !state.is_monitored
    }

    fn and_outer(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |scope| scope.outer.as_deref())
    }
}

impl RunningLoad for LoadScope {
    fn waits_for(&self) -> SmallVec<[Arc<Flight>; 2]> {
        self.state.lock().waits_for.iter().map(|(_, flight)| Arc::clone(flight)).collect()
    }

    fn is_being_polled(&self) -> bool {
        self.polls.load(SeqCst) > 0
    }
}

pub(crate) struct WaitEdge {
    scope: Arc<LoadScope>,
    index: usize,
    turn: Weak<Turn>,
}

impl Drop for WaitEdge {
    fn drop(&mut self) {
        let _flight = self.scope.state.lock().waits_for.remove(self.index);
        self.turn.upgrade().into_iter().for_each(|turn| turn.set_waiting(false));
    }
}
