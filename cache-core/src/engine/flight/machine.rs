//! The stages of a flight, as a pure function of its events.
//!
//! ```text
//! Queued → Unstarted → Fetching ⇄ WaitingForPod
//!                         ├→ Fetched → Decoding ──────→ Ended
//!                         └→ Ready → Loading → Storing → Ended
//! ```

/// The watchdog probes this many times in a lease.
pub(crate) const PROBES_PER_LEASE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The key has as many loads running as it may have.
    Queued,
    Unstarted,
    /// The driver asks the store, or waits for a permit.
    Fetching,
    /// The driver waits for another pod's load.
    WaitingForPod,
    /// The store's value waits for a caller to decode it.
    Fetched,
    Decoding,
    /// The flight has a permit and, if the store gave one, the lease.
    Ready,
    Loading,
    /// The load has ended, and its result is on its way to the store or to memory.
    Storing,
    Ended,
}

/// A *candidate* is a caller whose origin the flight may run. Other callers only wait.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    CandidateJoined,
    CandidateLeft,
    Polled {
        is_candidate: bool,
    },
    Dequeued,
    AskingStore,
    WaitingForPod,
    ValueFetched,
    ValueRejected,
    MayLoad,
    LoadEnded,
    /// The watchdog has come. The future that has the present step has left this many probes unanswered.
    Probed {
        unanswered: u32,
    },
    End(When),
}

/// The stages in which a flight is to end. It may have moved on since that was decided.
#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    Always,
    Queued,
    /// Before the load, with no candidate left.
    Deserted,
    Loading,
}

/// What whoever brought the event has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Nothing,
    /// The event does not apply in this stage.
    Refuse,
    WakeCallers,
    Fetch,
    Decode,
    Load,
    /// Nobody is left to take the next step, so end the flight.
    GiveUp,
    /// The load goes on, though nobody waits for it.
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Machine {
    stage: Stage,
    candidates: usize,
    /// Probes since a candidate was last polled.
    unanswered_probes: u32,
}

impl Machine {
    /// Its creator is its first candidate.
    pub fn new(is_queued: bool) -> Self {
        Self { stage: if is_queued { Stage::Queued } else { Stage::Unstarted }, candidates: 1, unanswered_probes: 0 }
    }

    pub fn stage(self) -> Stage {
        self.stage
    }

    #[inline]
    pub fn step(&mut self, event: Event) -> Effect {
        use Stage::*;
        let is_before_load = self.stage < Loading;
        if matches!(event, Event::Polled { is_candidate: true }) {
            self.unanswered_probes = 0;
        }
        let (stage, effect) = match (self.stage, event) {
            (Ended, _) => (Ended, Effect::Refuse),
            (stage, Event::CandidateJoined) => {
                self.candidates += 1;
                (stage, Effect::Nothing)
            }
            (stage, Event::CandidateLeft) => {
                self.candidates -= 1;
                match stage {
                    _ if self.candidates > 0 => (stage, Effect::Nothing),
                    Loading => (stage, Effect::Orphan),
                    _ => (stage, if is_before_load { Effect::GiveUp } else { Effect::Nothing }),
                }
            }
            (Unstarted, Event::Polled { is_candidate: true }) => (Fetching, Effect::Fetch),
            (Fetched, Event::Polled { .. }) => (Decoding, Effect::Decode),
            (Ready, Event::Polled { is_candidate: true }) => (Loading, Effect::Load),
            (stage, Event::Polled { .. }) | (stage @ Fetching, Event::AskingStore) => (stage, Effect::Nothing),
            (Queued, Event::Dequeued) | (Decoding, Event::ValueRejected) => (Unstarted, Effect::WakeCallers),
            (Unstarted | WaitingForPod, Event::AskingStore) => (Fetching, Effect::WakeCallers),
            (Fetching, Event::WaitingForPod) => (WaitingForPod, Effect::WakeCallers),
            (Fetching, Event::ValueFetched) => (Fetched, Effect::WakeCallers),
            (Unstarted | Fetching, Event::MayLoad) => (Ready, Effect::WakeCallers),
            (Loading, Event::LoadEnded) => (Storing, Effect::Nothing),
            (stage, Event::Probed { unanswered }) => (stage, self.probe(unanswered)),
            (_, Event::End(When::Always)) | (Queued, Event::End(When::Queued)) => (Ended, Effect::WakeCallers),
            (Loading, Event::End(When::Loading)) => (Ended, Effect::WakeCallers),
            (_, Event::End(When::Deserted)) if is_before_load && self.candidates == 0 => (Ended, Effect::WakeCallers),
            (stage, _) => (stage, Effect::Refuse),
        };
        self.stage = stage;
        effect
    }

    /// Until the load begins, a candidate must show that it is still polled, by answering when it is woken.
    fn probe(&mut self, unanswered_by_step: u32) -> Effect {
        let needs_candidate = self.stage < Stage::Loading && self.stage != Stage::Decoding;
        let unanswered = self.unanswered_probes.max(unanswered_by_step);
        self.unanswered_probes = if needs_candidate { (self.unanswered_probes + 1).min(PROBES_PER_LEASE) } else { 0 };
        match unanswered {
            PROBES_PER_LEASE.. => Effect::GiveUp,
            _ if needs_candidate => Effect::WakeCallers,
            _ => Effect::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Every step from every state that a flight with up to three candidates can reach.
    fn all_steps() -> Vec<(Machine, Event, Machine, Effect)> {
        use Event::*;
        let mut events = vec![Dequeued, AskingStore, WaitingForPod, ValueFetched, ValueRejected, MayLoad, LoadEnded];
        events.extend([true, false].map(|is_candidate| Polled { is_candidate }));
        events.extend([0, PROBES_PER_LEASE].map(|unanswered| Probed { unanswered }));
        events.extend([When::Always, When::Queued, When::Deserted, When::Loading].map(End));
        let mut to_visit = vec![Machine::new(true), Machine::new(false)];
        let (mut seen, mut steps) = (BTreeSet::from_iter(to_visit.clone()), Vec::new());
        while let Some(before) = to_visit.pop() {
            let joined = (before.candidates < 3).then_some(CandidateJoined);
            for event in events.iter().copied().chain(joined).chain((before.candidates > 0).then_some(CandidateLeft)) {
                let mut after = before;
                let effect = after.step(event);
                steps.push((before, event, after, effect));
                to_visit.extend(seen.insert(after).then_some(after));
            }
        }
        assert_eq!(BTreeSet::from_iter(seen.iter().map(|machine| machine.stage)).len(), Stage::Ended as usize + 1);
        steps
    }

    #[test]
    fn a_flight_loads_at_most_once_and_only_with_a_candidates_origin() {
        for (before, event, after, effect) in all_steps() {
            let begins_load = before.stage < Stage::Loading && matches!(after.stage, Stage::Loading | Stage::Storing);
            assert_eq!(begins_load, effect == Effect::Load, "{before:?} {event:?}");
            assert!(!begins_load || matches!(event, Event::Polled { is_candidate: true }));
            assert!(before.stage < Stage::Loading || after.stage >= before.stage, "{before:?} {event:?}");
        }
    }

    #[test]
    fn callers_are_woken_whenever_there_is_something_for_them_to_do() {
        for (before, event, after, effect) in all_steps() {
            let is_for_callers = matches!(after.stage, Stage::Unstarted | Stage::Fetched | Stage::Ready | Stage::Ended);
            if is_for_callers && before.stage != after.stage {
                assert_eq!(effect, Effect::WakeCallers, "{before:?} {event:?}");
            }
            assert!(before.stage != Stage::Ended || effect == Effect::Refuse);
        }
    }

    #[test]
    fn a_flight_that_no_candidate_attends_is_given_up_after_a_lease_and_no_sooner() {
        let mut machine = Machine::new(false);
        machine.step(Event::MayLoad);
        for _ in 0..PROBES_PER_LEASE {
            assert_eq!(machine.step(Event::Probed { unanswered: 0 }), Effect::WakeCallers);
            assert_eq!(machine.step(Event::Polled { is_candidate: false }), Effect::Nothing);
        }
        assert_eq!(machine.step(Event::Probed { unanswered: 0 }), Effect::GiveUp);
    }
}
