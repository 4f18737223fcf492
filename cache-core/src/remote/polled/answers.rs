//! Answers to roll calls. Each pod keeps its own in a record, which the pods that have called read until it has theirs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::breaker::{Breaker, Priority};
use super::log::Message;
use super::pace::TIME_TO_ANSWER;
use crate::key::{Digest, Token};
use crate::remote::records::{Layout, Records, Slot, Waiters, Wake};
use crate::remote::{LONGEST_PLACE, Listener, Outage, Roster};
use crate::time::{Millis, Tick};

/// A pod of release 0.2 would take a new kind of message for a damaged log. So a roll call is a wake-up for this key,
/// which no entry has, with its number in place of the waiter.
const ROLL_CALL: [u8; 32] = [0; 32];

/// It is far longer than an answer matters, so that a reader whose clock is ahead finds it too.
const LIFETIME: Millis = 30_000;

const READ_INTERVAL: Duration = Duration::from_millis(5);

/// A writer that still waits after this long has called again.
const LONGEST_READING: Millis = TIME_TO_ANSWER + 100;

pub(super) fn roll_call(number: Token) -> Message {
    Message::Wake(Wake { waiters: Waiters::One(number), key: Digest::from_bytes(ROLL_CALL) })
}

/// `None` if it is an ordinary wake-up.
pub(super) fn number_of_roll_call(wake: &Wake) -> Option<Token> {
    match wake.waiters {
        Waiters::One(number) if *wake.key.as_bytes() == ROLL_CALL => Some(number),
        _ => None,
    }
}

/// Each pod that has called lately, with the number of its last call.
type Record = Vec<(Token, Token)>;

pub(super) struct Answers {
    breaker: Arc<Breaker>,
    layout: Arc<Layout>,
    pod: Token,
    listener: Weak<dyn Listener>,
    /// By caller: the number, and when it was read.
    heard: Mutex<BTreeMap<Token, (Token, Tick)>>,
    has_heard: Notify,
    awaited: Mutex<Option<Awaited>>,
    has_called: Notify,
}

/// This pod's last roll call, and the pods that have not answered it.
struct Awaited {
    number: Token,
    pods: Vec<Token>,
    until: Tick,
}

impl Answers {
    pub fn new(breaker: Arc<Breaker>, layout: Arc<Layout>, pod: Token, listener: Weak<dyn Listener>) -> Self {
        let (heard, awaited) = (Mutex::default(), Mutex::default());
        Self { breaker, layout, pod, listener, heard, has_heard: Notify::new(), awaited, has_called: Notify::new() }
    }

    /// Call it when all that the log has before the roll call has been delivered.
    pub fn give(&self, caller: Token, number: Token) {
        self.heard.lock().insert(caller, (number, Tick::now()));
        self.has_heard.notify_one();
    }

    pub fn expect(&self, number: Token, roster: &Roster) {
        let pods = roster.pods.iter().map(|pod| pod.id).filter(|pod| *pod != self.pod).collect();
        *self.awaited.lock() = Some(Awaited { number, pods, until: Tick::now() + LONGEST_READING });
        self.has_called.notify_one();
    }

    /// A call that fails is passed over, since the writer calls the roll again.
    pub async fn run(self: Arc<Self>) {
        let writing = async {
            loop {
                self.has_heard.notified().await;
                _ = self.write().await;
            }
        };
        let reading = async {
            loop {
                self.has_called.notified().await;
                while let Some(pods) = self.missing() {
                    sleep(READ_INTERVAL.max(self.breaker.store.poll_interval())).await;
                    _ = self.read(&pods).await;
                }
            }
        };
        tokio::join!(writing, reading);
    }

    async fn write(&self) -> Result<bool, Outage> {
        let lane = self.breaker.lane(Priority::Upkeep);
        let (slot, _) = Slot::<Record>::read(&lane, self.layout.answers(self.pod)).await?;
        let record = {
            let (mut heard, now) = (self.heard.lock(), Tick::now());
            heard.retain(|_, (_, at)| now - *at <= LONGEST_PLACE);
            heard.iter().map(|(caller, (number, _))| (*caller, *number)).collect()
        };
        slot.write(&lane, &record, LIFETIME).await
    }

    fn missing(&self) -> Option<Vec<Token>> {
        let awaited = self.awaited.lock();
        let awaited = awaited.as_ref().filter(|awaited| !awaited.pods.is_empty() && Tick::now() < awaited.until)?;
        Some(awaited.pods.clone())
    }

    async fn read(&self, pods: &[Token]) -> Result<(), Outage> {
        let keys = Vec::from_iter(pods.iter().map(|pod| self.layout.answers(*pod)));
        let snapshot = self.breaker.lane(Priority::Upkeep).read(&keys).await?;
        let Some(listener) = self.listener.upgrade() else { return Ok(()) };
        for ((pod, key), record) in pods.iter().zip(keys).zip(snapshot.records) {
            let answers = Slot::<Record>::new(key, record).content.unwrap_or_default();
            let Some((_, number)) = answers.into_iter().find(|(caller, _)| *caller == self.pod) else { continue };
            listener.answered(*pod, number);
            if let Some(awaited) = self.awaited.lock().as_mut().filter(|awaited| awaited.number <= number) {
                awaited.pods.retain(|other| other != pod);
            }
        }
        Ok(())
    }
}
