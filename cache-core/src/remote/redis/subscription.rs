//! The state of the subscription to one primary. The subscriber's task updates it.

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::error::ServerError;
use crate::key::Token;
use crate::time::{AtomicTick, Tick};

pub(super) struct Subscription {
    state: watch::Sender<SubscriptionState>,
    heard_until: AtomicTick,
    ping_requested: Notify,
    /// The token of the last check of the address that has arrived.
    address_check: Mutex<Option<Token>>,
    /// The connection for commands whose echo last arrived, and which therefore leads to the same server.
    proven_link: Mutex<Option<Token>>,
}

#[derive(Clone)]
pub(super) enum SubscriptionState {
    Opening,
    /// Holds a token that was made just before the last answered ping was sent. A pod's tokens only
    /// grow, so comparing them tells whether that ping was sent after some other event.
    /// It is `None` if that heartbeat proved less than usual.
    Up(Option<Token>),
    Down(ServerError),
}

impl Subscription {
    pub fn new() -> Self {
        Self {
            state: watch::Sender::new(SubscriptionState::Opening),
            heard_until: AtomicTick::new(Tick::LONG_AGO),
            ping_requested: Notify::new(),
            address_check: Mutex::default(),
            proven_link: Mutex::default(),
        }
    }

    pub fn state(&self) -> SubscriptionState {
        self.state.borrow().clone()
    }

    pub fn set_state(&self, state: SubscriptionState) {
        self.state.send_replace(state);
    }

    /// Every notice that was published between the last gap and this moment has been handled.
    pub fn heard_until(&self) -> Tick {
        self.heard_until.get()
    }

    pub fn set_heard_until(&self, moment: Tick) {
        self.heard_until.set(moment);
    }

    pub fn proven_link(&self) -> Option<Token> {
        *self.proven_link.lock()
    }

    pub fn set_proven_link(&self, link: Option<Token>) {
        *self.proven_link.lock() = link;
    }

    pub fn note_address_check(&self, token: Token) {
        *self.address_check.lock() = Some(token);
    }

    pub fn has_heard(&self, address_check: Token) -> bool {
        *self.address_check.lock() == Some(address_check)
    }

    pub async fn wait_for_first_attempt(&self) {
        _ = self.state.subscribe().wait_for(|state| !matches!(state, SubscriptionState::Opening)).await;
    }

    /// Waits for the answer to a ping that is sent after this call. Concurrent callers share one ping.
    /// Returns false if the subscription is not up.
    pub async fn catch_up(&self) -> bool {
        let asked = Token::new();
        self.ping_requested.notify_one();
        let is_behind =
            |state: &SubscriptionState| matches!(state, SubscriptionState::Up(pinged) if *pinged < Some(asked));
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| !is_behind(state)).await;
        state.is_ok_and(|state| matches!(*state, SubscriptionState::Up(_)))
    }

    pub async fn ping_requested(&self) {
        self.ping_requested.notified().await;
    }
}
