//! The pods that this pod's writes have waited for.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::key::Token;

/// Pods come and go, so only this many are kept.
const MOST_PODS: usize = 64;

#[derive(Clone)]
pub(crate) struct SlowPod {
    pub id: Token,
    pub name: Arc<str>,
    pub writes: u64,
}

/// The one that was slow most recently is last.
#[derive(Default)]
pub(crate) struct SlowPods(Mutex<VecDeque<SlowPod>>);

impl SlowPods {
    pub fn add(&self, id: Token, name: &Arc<str>, writes: u64) {
        let mut pods = self.0.lock();
        let earlier = pods.iter().rposition(|pod| pod.id == id).and_then(|index| pods.remove(index));
        if pods.len() == MOST_PODS {
            pods.pop_front();
        }
        pods.push_back(SlowPod { id, name: Arc::clone(name), writes: writes + earlier.map_or(0, |pod| pod.writes) });
    }

    pub fn all(&self) -> Vec<SlowPod> {
        self.0.lock().iter().cloned().collect()
    }
}
