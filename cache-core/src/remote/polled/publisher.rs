//! Appends a pod's messages to the log. Those that come while one append runs share the next.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::breaker::{Breaker, Priority};
use super::log::{Batch, Log, Message};
use crate::key::Token;
use crate::remote::Outage;
use crate::remote::records::Layout;
use crate::runtime::{Driver, Tasks};

/// Keeps a batch at about 100 KB, beyond its first message.
const MAX_BATCH_WEIGHT: usize = 2_048;

/// The log's `latest_subscriber` when the message was appended.
type Published = Result<Token, Outage>;

pub(super) struct Publisher {
    breaker: Arc<Breaker>,
    layout: Arc<Layout>,
    pod: Token,
    queue: Mutex<Queue>,
    tasks: Tasks,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(Message, oneshot::Sender<Published>)>,
    has_task: bool,
}

impl Publisher {
    pub fn new(breaker: Arc<Breaker>, layout: Arc<Layout>, pod: Token, driver: Driver) -> Self {
        Self { breaker, layout, pod, queue: Mutex::default(), tasks: Tasks::new(driver) }
    }

    /// The message is sent whether or not the returned future is polled.
    pub fn publish(self: &Arc<Self>, message: Message) -> impl Future<Output = Published> + use<> {
        let (sender, published) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.messages.push_back((message, sender));
        if !std::mem::replace(&mut queue.has_task, true) {
            self.tasks.spawn(Arc::clone(self).empty_queue());
        }
        async { published.await.unwrap_or_else(|_| Err(Outage::runtime_ended())) }
    }

    /// Waits until the queue is empty.
    pub async fn shutdown(&self) {
        self.tasks.shutdown().await;
    }

    async fn empty_queue(self: Arc<Self>) {
        let log = Log { lane: self.breaker.lane(Priority::Upkeep), layout: &self.layout };
        while let Some((messages, senders)) = self.next_batch() {
            let published = log.append(&Batch { id: Token::new(), sender: self.pod, messages }).await;
            for sender in senders {
                _ = sender.send(published.clone());
            }
        }
    }

    fn next_batch(&self) -> Option<(Vec<Message>, Vec<oneshot::Sender<Published>>)> {
        let mut queue = self.queue.lock();
        let mut weight = 0;
        let fits = |(message, _): &&(Message, _)| {
            let has_room = weight < MAX_BATCH_WEIGHT;
            weight += message.weight();
            has_room
        };
        let count = queue.messages.iter().take_while(fits).count();
        queue.has_task = count > 0;
        (count > 0).then(|| queue.messages.drain(..count).unzip())
    }
}
