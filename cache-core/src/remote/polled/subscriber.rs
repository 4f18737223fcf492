//! Polls the log, and passes its messages to the [`Listener`]. It also finds out when the store is back.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::answers::{Answers, number_of_roll_call};
use super::breaker::{Breaker, Priority};
use super::history::{History, Unread};
use super::log::{Batch, Log, Message, News};
use super::pace::{Occasion, Pace};
use super::timeline::{self, Sighting};
use crate::key::Token;
use crate::remote::records::Layout;
use crate::remote::{ANNOUNCEMENT_TIMEOUT, CLOCK_TOLERANCE, Listener, Notice, Outage};
use crate::runtime::Backoff;
use crate::time::{AtomicTick, Millis, Tick, millis};

/// A waiter asks the store again within this time, and then says anew that it waits.
const WAIT: Millis = 600;

pub(super) struct Subscriber {
    breaker: Arc<Breaker>,
    layout: Arc<Layout>,
    pod: Token,
    heartbeat: Duration,
    listener: Weak<dyn Listener>,
    /// A token from before the last poll, or `None` if that failed. A pod's tokens only grow, so comparing
    /// them tells whether the poll began after some other event.
    last_poll: watch::Sender<Option<Token>>,
    poll_now: Notify,
    waits_until: AtomicTick,
    pub unread: Unread,
    pub answers: Arc<Answers>,
}

/// How far the log has been read.
#[derive(Default)]
struct Progress {
    position: Option<Token>,
    store_time: Millis,
    /// Those that have not ended, oldest first.
    announcements: VecDeque<Announcement>,
    history: History,
    /// The last one that the log has borne out, and when it was taken.
    sighting: Option<(Sighting, Tick)>,
}

struct Announcement {
    id: Token,
    notices: Vec<Notice>,
    abandoned_at: Tick,
}

impl Subscriber {
    pub fn new(
        breaker: Arc<Breaker>,
        layout: Arc<Layout>,
        pod: Token,
        heartbeat: Duration,
        listener: Weak<dyn Listener>,
    ) -> Self {
        Self {
            answers: Arc::new(Answers::new(Arc::clone(&breaker), Arc::clone(&layout), pod, Weak::clone(&listener))),
            breaker,
            layout,
            pod,
            heartbeat,
            listener,
            last_poll: watch::Sender::new(None),
            poll_now: Notify::new(),
            waits_until: AtomicTick::new(Tick::LONG_AGO),
            unread: Unread::default(),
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
        let (store, head) = (&self.breaker.store, self.layout.log_head());
        let (mut pace, mut occasion, mut changed) = (Pace::new(self.heartbeat), Occasion::Asked, store.changed(&head));
        loop {
            self.end_abandoned(&mut progress);
            let (began, earliest_next, position) =
                (Token::new(), Instant::now() + store.poll_interval(), progress.position);
            let result = self.poll(&mut progress).await;
            if result.is_ok() {
                self.repeat(&self.unread.take_missed_by(began));
            }
            self.last_poll.send_replace(result.as_ref().ok().map(|_| began));
            match result {
                Ok(Polled::Subscribed) => self.breaker.close(),
                Ok(Polled::Continued) => backoff = Backoff::default(),
                Err(_) => {
                    backoff.pause().await;
                    continue;
                }
            }
            pace.note(occasion, progress.position != position);
            occasion = tokio::select! {
                biased;
                () = &mut changed => Occasion::Woken,
                () = self.poll_now.notified() => Occasion::Asked,
                () = sleep(pace.pause(Tick::now() < self.waits_until.get())) => Occasion::Timer,
            };
            if occasion == Occasion::Woken {
                changed = store.changed(&head);
            }
            if Instant::now() < earliest_next {
                sleep_until(earliest_next).await;
            }
        }
    }

    async fn poll(&self, progress: &mut Progress) -> Result<Polled, Outage> {
        let began = Tick::now();
        let Some(position) = progress.position.take().filter(|_| self.breaker.outage().is_none()) else {
            return self.subscribe(progress).await;
        };
        let log = self.log(Priority::Upkeep);
        let is_due = progress.sighting.as_ref().is_none_or(|(_, at)| began - *at >= timeline::INTERVAL / 2);
        // It is taken before the log is read, which then shows that it is not of an older copy.
        let sighting = if is_due { Some(Sighting::take(&log.lane, log.layout).await?) } else { None };
        let News { batches, store_time } = log.read_after(|id| id == position).await?;
        let Some((_, batches)) = batches else { return self.subscribe(progress).await };
        if let Some(sighting) = sighting {
            progress.sighting = Some((sighting, began));
        }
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
        let log = self.log(Priority::Probe);
        log.append(&batch).await?;
        let sighting = Sighting::take(&log.lane, log.layout).await?;
        if let Some((earlier, _)) = &progress.sighting {
            let known = progress.history.batches();
            match log.read_after(|id| known.contains_key(&id)).await?.batches {
                Some((id, _)) => self.repeat(&progress.history.lost_after(known.get(&id).copied())),
                None if sighting.is_older_than(earlier) => self.repeat(&progress.history.lost_after(None)),
                // The store was emptied, or its log has moved on.
                None => {}
            }
        }
        let Some(listener) = self.listener.upgrade() else { return Err(Outage::runtime_ended()) };
        progress.position = Some(batch.id);
        progress.sighting = Some((sighting, began));
        progress.history.journal.record_gap();
        progress.history.note_batch(batch.id);
        listener.gap();
        listener.heard(began);
        Ok(Polled::Subscribed)
    }

    fn repeat(&self, notices: &[Notice]) {
        if let Some(listener) = self.listener.upgrade() {
            listener.lost(notices);
        }
    }

    fn deliver(&self, listener: &dyn Listener, batch: Batch, progress: &mut Progress) {
        // A pod applies its own invalidations when it makes them.
        let is_own = batch.sender == self.pod;
        for message in batch.messages {
            match message {
                Message::Wake(wake) if wake.waiters.may_include(self.pod) => listener.wake(&wake.key),
                Message::Wake(wake) => {
                    if let Some(number) = number_of_roll_call(&wake).filter(|_| !is_own) {
                        self.answers.give(batch.sender, number);
                    }
                }
                Message::Begun { id, notices } => {
                    if !is_own {
                        notices.iter().for_each(|notice| listener.notice(notice));
                        listener.announced(id, &notices);
                    }
                    let abandoned_at = Tick::now() + millis(ANNOUNCEMENT_TIMEOUT);
                    progress.announcements.push_back(Announcement { id, notices, abandoned_at });
                }
                Message::Ended { id } => {
                    let index = progress.announcements.iter().position(|announcement| announcement.id == id);
                    match index.and_then(|index| progress.announcements.remove(index)) {
                        Some(announcement) => progress.history.journal.record(&announcement.notices),
                        None => progress.history.journal.record_gap(),
                    }
                    if is_own {
                        self.unread.note_read(id);
                    } else if !listener.ended(id) {
                        // Only the announcement said what was invalidated.
                        listener.gap();
                    }
                }
            }
        }
        progress.history.note_batch(batch.id);
    }

    fn end_abandoned(&self, progress: &mut Progress) {
        let now = Tick::now();
        while progress.announcements.front().is_some_and(|oldest| oldest.abandoned_at <= now)
            && let Some(Announcement { id, notices, .. }) = progress.announcements.pop_front()
        {
            progress.history.journal.record(&notices);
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
