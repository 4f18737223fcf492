//! Polls the log, and passes its messages to the [`Listener`]. It also finds out when the store is back.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::breaker::{Breaker, Priority};
use super::log::{Batch, Log, Message, News};
use crate::key::Token;
use crate::remote::records::Layout;
use crate::remote::{ANNOUNCEMENT_TIMEOUT, CLOCK_TOLERANCE, Listener, Outage};
use crate::runtime::Backoff;
use crate::time::{AtomicTick, Millis, Tick, millis};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const POLL_INTERVAL_WHILE_WAITING: Duration = Duration::from_millis(10);

/// A waiter asks the store again within this time, and then says anew that it waits.
const WAIT: Millis = 600;

pub(super) struct Subscriber {
    breaker: Arc<Breaker>,
    layout: Arc<Layout>,
    pod: Token,
    listener: Weak<dyn Listener>,
    /// A token from before the last poll, or `None` if that failed. A pod's tokens only grow, so comparing
    /// them tells whether the poll began after some other event.
    last_poll: watch::Sender<Option<Token>>,
    poll_now: Notify,
    waits_until: AtomicTick,
}

/// How far the log has been read.
#[derive(Default)]
struct Progress {
    position: Option<Token>,
    store_time: Millis,
    /// Other pods' announcements, with the times at which they count as abandoned.
    announcements: VecDeque<(Tick, Token)>,
}

impl Subscriber {
    pub fn new(breaker: Arc<Breaker>, layout: Arc<Layout>, pod: Token, listener: Weak<dyn Listener>) -> Self {
        Self {
            breaker,
            layout,
            pod,
            listener,
            last_poll: watch::Sender::new(None),
            poll_now: Notify::new(),
            waits_until: AtomicTick::new(Tick::LONG_AGO),
        }
    }

    /// The pod waits for another's lease, so it polls more often for a while.
    pub fn note_waiting(&self) {
        let now = Tick::now();
        if now >= self.waits_until.get() {
            self.poll_now.notify_one();
        }
        self.waits_until.set(now + WAIT);
    }

    /// Waits for a poll that begins after this call, and says whether it succeeded. Concurrent callers share one.
    pub async fn catch_up(&self) -> bool {
        let asked = Token::new();
        self.poll_now.notify_one();
        let mut polls = self.last_poll.subscribe();
        let polled = polls.wait_for(|polled| polled.is_none_or(|began| began > asked)).await;
        polled.is_ok_and(|polled| polled.is_some())
    }

    pub async fn run(self: Arc<Self>) {
        let _ends_waits = scopeguard::guard(&self.last_poll, |polls| _ = polls.send_replace(None));
        let mut progress = Progress::default();
        let mut backoff = Backoff::default();
        loop {
            self.end_abandoned(&mut progress);
            let began = Token::new();
            let result = self.poll(&mut progress).await;
            self.last_poll.send_replace(result.as_ref().ok().map(|_| began));
            match result {
                Ok(Polled::Subscribed) => self.breaker.close(),
                Ok(Polled::Continued) => backoff = Backoff::default(),
                Err(_) => {
                    backoff.pause().await;
                    continue;
                }
            }
            let is_waiting = Tick::now() < self.waits_until.get();
            let interval = if is_waiting { POLL_INTERVAL_WHILE_WAITING } else { POLL_INTERVAL };
            _ = timeout(interval, self.poll_now.notified()).await;
        }
    }

    async fn poll(&self, progress: &mut Progress) -> Result<Polled, Outage> {
        let began = Tick::now();
        let Some(position) = progress.position.take().filter(|_| self.breaker.outage().is_none()) else {
            return self.subscribe(progress).await;
        };
        let News { batches, store_time } = self.log(Priority::Upkeep).read_after(position).await?;
        let Some(batches) = batches else { return self.subscribe(progress).await };
        let Some(listener) = self.listener.upgrade() else { return Err(Outage::runtime_ended()) };

        if std::mem::replace(&mut progress.store_time, store_time) > store_time + CLOCK_TOLERANCE {
            listener.clock_went_back();
        }
        progress.position = Some(batches.last().map_or(position, |batch| batch.id));
        for batch in batches {
            self.deliver(&*listener, batch, progress);
        }
        listener.heard(began);
        Ok(Polled::Continued)
    }

    /// It is a write, so it also shows that a store which was full or read-only is no longer.
    async fn subscribe(&self, progress: &mut Progress) -> Result<Polled, Outage> {
        let began = Tick::now();
        let batch = Batch { id: Token::new(), sender: self.pod, messages: Vec::new() };
        self.log(Priority::Probe).append(&batch).await?;
        let Some(listener) = self.listener.upgrade() else { return Err(Outage::runtime_ended()) };
        progress.position = Some(batch.id);
        listener.gap();
        listener.heard(began);
        Ok(Polled::Subscribed)
    }

    fn deliver(&self, listener: &dyn Listener, batch: Batch, progress: &mut Progress) {
        for message in batch.messages {
            match message {
                Message::Wake(wake) if wake.waiters.may_include(self.pod) => listener.wake(&wake.key),
                Message::Wake(_) => {}
                // A pod applies its own invalidations when it makes them.
                _ if batch.sender == self.pod => {}
                Message::Begun { id, notices } => {
                    for notice in &notices {
                        listener.notice(notice);
                    }
                    listener.announced(id, &notices);
                    progress.announcements.push_back((Tick::now() + millis(ANNOUNCEMENT_TIMEOUT), id));
                }
                Message::Ended { id } if listener.ended(id) => {}
                // Only the announcement said what was invalidated.
                Message::Ended { .. } => listener.gap(),
            }
        }
    }

    fn end_abandoned(&self, progress: &mut Progress) {
        let now = Tick::now();
        while let Some(&(deadline, id)) = progress.announcements.front()
            && deadline <= now
        {
            progress.announcements.pop_front();
            if let Some(listener) = self.listener.upgrade() {
                listener.ended(id);
            }
        }
    }

    fn log(&self, priority: Priority) -> Log<'_> {
        Log { lane: self.breaker.lane(priority), layout: &self.layout }
    }
}

enum Polled {
    /// Whatever came before is lost.
    Subscribed,
    Continued,
}
