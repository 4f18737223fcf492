//! The log of a namespace's messages.
//!
//! Its head is one record with the latest batches, so a poll is one read. Older batches move to pages, each of
//! which is found by the id that the next one begins after. The ids are random, so a reader that does not find
//! its own last one knows that it has missed something, even if the store has gone back in time.

use serde::{Deserialize, Serialize};

use super::breaker::Lane;
use super::turn::{self, Turn};
use crate::key::Token;
use crate::remote::records::{Attempts, Layout, Records, Slot, Wake, time_of};
use crate::remote::store::Swap;
use crate::remote::{Notice, Outage};
use crate::time::{Millis, Tick};
use crate::value::{Codec, MessagePack};

/// The head's batches move to a page before it would be longer than this. Every poll reads it, and DynamoDB counts in 4 KB.
const PAGE_BYTES: usize = 3_600;

const PAGE_LIFETIME: Millis = 30_000;
const HEAD_LIFETIME: Millis = 24 * 60 * 60 * 1_000;

const FAILURES_BEFORE_TURN: u32 = 3;

/// After this long an append neither waits for turns nor claims one, whatever the store says of them.
const LONGEST_GIVING_WAY: Millis = 2_000;

/// For a reader that is further behind, a gap is quicker.
const MAX_PAGES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Message {
    /// These are about to be invalidated.
    Begun {
        id: Token,
        notices: Vec<Notice>,
    },
    Ended {
        id: Token,
    },
    Wake(Wake),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Batch {
    pub id: Token,
    pub sender: Token,
    pub messages: Vec<Message>,
}

#[derive(Serialize, Deserialize)]
struct Page {
    /// The id of the batch before the first.
    after: Token,
    batches: Vec<Batch>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    /// It changes whenever a pod subscribes.
    latest_subscriber: Token,
    page: Page,
}

/// What a poll found.
pub(super) struct News {
    /// The newest batch that the reader knows, and those after it, oldest first. `None` if there is no such batch.
    pub batches: Option<(Token, Vec<Batch>)>,
    pub store_time: Millis,
}

pub(super) struct Log<'a> {
    pub lane: Lane<'a>,
    pub layout: &'a Layout,
}

impl Log<'_> {
    /// Returns the head's `latest_subscriber`. A batch without messages is a subscription, and changes that.
    pub async fn append(&self, batch: &Batch) -> Result<Token, Outage> {
        let keys = [self.layout.log_head(), self.layout.turn()];
        let mut attempts = Attempts::default();
        let (mut failures, mut last_took, mut has_turn) = (0, 0, false);
        let began = Tick::now();
        loop {
            let asked_at = Tick::now();
            let mut snapshot = self.lane.read(&keys).await?;
            let now = time_of(&snapshot);
            let turn = Slot::<Turn>::new(self.layout.turn(), snapshot.records.pop().flatten());
            let slot = Slot::<Head>::new(self.layout.log_head(), snapshot.records.pop().flatten());
            if !has_turn && asked_at - began < LONGEST_GIVING_WAY {
                if turn::give_way(&turn, now).await {
                    continue;
                }
                if failures >= FAILURES_BEFORE_TURN {
                    has_turn = turn::claim(&self.lane, &turn, now, last_took).await?;
                    continue;
                }
            }
            let end_of_turn = std::mem::take(&mut has_turn).then_some(Swap::Delete { key: turn.key });
            if let Some(latest_subscriber) = self.try_append(slot, batch, end_of_turn).await? {
                return Ok(latest_subscriber);
            }
            (failures, last_took) = (failures + 1, Tick::now() - asked_at);
            attempts.next().await?;
        }
    }

    /// `None` if another pod was quicker. `along` is made in the same call.
    async fn try_append(
        &self,
        mut slot: Slot<Head>,
        batch: &Batch,
        along: Option<Swap>,
    ) -> Result<Option<Token>, Outage> {
        let mut head = slot.content.take().unwrap_or_else(Head::new);
        if batch.messages.is_empty() {
            head.latest_subscriber = batch.id;
        }
        let length: usize =
            [MessagePack::encode(&head), MessagePack::encode(batch)].iter().flatten().map(Vec::len).sum();
        if length > PAGE_BYTES && !head.page.batches.is_empty() {
            head.page = self.turn_page(head.page).await?;
        }
        head.page.batches.push(batch.clone());
        let swaps = Vec::from_iter([slot.swap_for(&head, HEAD_LIFETIME)].into_iter().chain(along));
        Ok((self.lane.swap(&swaps).await?.first() == Some(&true)).then_some(head.latest_subscriber))
    }

    /// Stores a full page, and returns the empty one that follows it.
    async fn turn_page(&self, full: Page) -> Result<Page, Outage> {
        let last = full.last_id();
        // If this fails, another pod has stored the same page.
        Slot::new(self.layout.log_page(last), None).write(&self.lane, &full, PAGE_LIFETIME).await?;
        Ok(Page { after: last, batches: Vec::new() })
    }

    /// Reads back from the log's end to a batch whose id `is_known`.
    pub async fn read_after(&self, is_known: impl Fn(Token) -> bool) -> Result<News, Outage> {
        let (head, store_time) = Slot::<Head>::read(&self.lane, self.layout.log_head()).await?;
        let mut next = head.content.map(|head| head.page);
        let mut newest_first = Vec::new();
        for _ in 0..MAX_PAGES {
            let Some(Page { after, batches }) = next else { break };
            let known = batches.iter().rev().map(|batch| batch.id).chain([after]).find(|id| is_known(*id));
            newest_first.extend(batches.into_iter().rev().take_while(|batch| Some(batch.id) != known));
            if let Some(known) = known {
                newest_first.reverse();
                return Ok(News { batches: Some((known, newest_first)), store_time });
            }
            next = Slot::read(&self.lane, self.layout.log_page(after)).await?.0.content;
        }
        Ok(News { batches: None, store_time })
    }
}

impl Head {
    fn new() -> Self {
        Self { latest_subscriber: Token::new(), page: Page { after: Token::new(), batches: Vec::new() } }
    }
}

impl Page {
    fn last_id(&self) -> Token {
        self.batches.last().map_or(self.after, |batch| batch.id)
    }
}

impl Message {
    pub fn weight(&self) -> usize {
        if let Self::Begun { notices, .. } = self { 1 + notices.len() } else { 1 }
    }
}
