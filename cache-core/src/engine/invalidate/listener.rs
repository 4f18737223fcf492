//! What this pod hears from the store.

use super::apply::apply;
use crate::engine::pod::state::{Engine, Seen};
use crate::key::{Digest, Token};
use crate::remote::{Effect, Listener, Notice};
use crate::time::Tick;

impl Listener for Engine {
    fn notice(&self, notice: &Notice) {
        apply(self, notice, None);
        self.show(|| Seen::Notice(notice.clone()));
    }

    fn announced(&self, id: Token, notices: &[Notice]) {
        if let Some(shared) = &self.shared {
            self.announced.add(id, notices.iter().map(|notice| shared.outbox.note_sending(notice)).collect());
        }
    }

    fn ended(&self, id: Token) -> bool {
        self.announced.end(id, |invalidation| apply(self, invalidation.notice(), None))
    }

    fn clock_went_back(&self) {
        self.invalidate_soon(&Notice::Namespace(Effect::Remove));
    }

    fn lost(&self, notices: &[Notice]) {
        if let Some(shared) = &self.shared {
            shared.outbox.add_lost(notices);
        }
        // The pod may have read the old values back before their loss was noticed.
        for notice in notices {
            apply(self, notice, None);
        }
    }

    fn wake(&self, key: &Digest) {
        if let Some(shared) = &self.shared {
            shared.waiting.lock().get(key).into_iter().flatten().for_each(|flight| flight.lease_ended.notify_one());
        }
        self.locks.wake(key);
    }

    fn gap(&self) {
        self.trust.note_gap();
        if let Some(shared) = &self.shared {
            shared.presence.wake_if_due(&self.trust);
        }
        self.show(|| Seen::Gap);
    }

    fn heard(&self, until: Tick) {
        self.trust.note_heard(until);
        if let Some(shared) = &self.shared {
            shared.presence.wake_if_due(&self.trust);
        }
    }

    fn answered(&self, pod: Token, number: Token) {
        if let Some(shared) = &self.shared {
            shared.roll_calls.note_answer(pod, number);
        }
    }
}
