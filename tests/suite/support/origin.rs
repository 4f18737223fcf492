use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::soon;

/// A database with one number in it, whose loads can be held, failed or made to panic.
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    writes: u64,
    loads: usize,
    running: usize,
    peak: usize,
    failure: Option<io::ErrorKind>,
    next_gates: VecDeque<Gate>,
    common_gate: Option<Gate>,
}

impl Origin {
    /// Reads the number first, like a query whose reply is slow.
    pub async fn load(self) -> io::Result<u64> {
        let (value, gate) = {
            let mut state = self.0.lock();
            state.loads += 1;
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (state.writes + 1, state.next_gates.pop_front().or(state.common_gate.clone()))
        };
        let _running = Running(&self);
        if let Some(gate) = gate {
            gate.pass().await;
        }
        self.0.lock().failure.map_or(Ok(value), |kind| Err(io::Error::new(kind, "the origin is down")))
    }

    /// The number starts at 1, and this adds one.
    pub fn write(&self) -> u64 {
        let mut state = self.0.lock();
        state.writes += 1;
        state.writes + 1
    }

    pub fn fail_with(&self, kind: impl Into<Option<io::ErrorKind>>) {
        self.0.lock().failure = kind.into();
    }

    pub fn hold_next(&self) -> Gate {
        let gate = Gate::default();
        self.0.lock().next_gates.push_back(gate.clone());
        gate
    }

    pub fn hold_all(&self) -> Gate {
        self.0.lock().common_gate.insert(Gate::default()).clone()
    }

    pub fn loads(&self) -> usize {
        self.0.lock().loads
    }

    pub fn running(&self) -> usize {
        self.0.lock().running
    }

    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }
}

struct Running<'a>(&'a Origin);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

#[derive(Clone, Default)]
pub struct Gate(watch::Sender<Stage>);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Shut,
    Reached,
    Open,
    Trap,
}

impl Gate {
    pub async fn pass(&self) {
        self.0
            .send_if_modified(|stage| *stage == Stage::Shut && std::mem::replace(stage, Stage::Reached) == Stage::Shut);
        let stage = *self.0.subscribe().wait_for(|stage| *stage >= Stage::Open).await.unwrap();
        assert!(stage != Stage::Trap, "the load panics on purpose");
    }

    pub async fn reached(&self) {
        soon(self.0.subscribe().wait_for(|stage| *stage >= Stage::Reached)).await.unwrap();
    }

    pub fn open(&self) {
        self.0.send_replace(Stage::Open);
    }

    pub fn panic(&self) {
        self.0.send_replace(Stage::Trap);
    }
}
