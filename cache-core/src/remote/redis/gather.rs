//! Gathers the calls of one kind that are made while an earlier one is on its way, and sends them together.
//!
//! Most of what a small call costs, here and in Redis, does not depend on how much it carries. A call that finds
//! none on its way is sent at once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::router::Router;
use crate::remote::Outage;
use crate::runtime::Driver;

pub(super) type Reply<A> = oneshot::Sender<Result<A, Outage>>;

/// A kind of call that can be sent together with others.
pub(super) trait Gathered: Send + Sized + 'static {
    type Answer: Send;

    /// How long a group waits for the answer to the one before it. With a longer wait, a call to a distant server could
    /// take the time of two round trips.
    const PATIENCE: Duration = Duration::from_millis(1);

    fn send(router: &Router, group: Vec<(Self, Reply<Self::Answer>)>) -> impl Future<Output = ()> + Send;
}

/// Only the task that is to send it keeps it alive. That task takes the calls out, and then no more can join.
type Group<C> = Mutex<Option<Vec<(C, Reply<<C as Gathered>::Answer>)>>>;

struct Latest<C: Gathered> {
    group: Weak<Group<C>>,
    /// Closes once the group has been answered.
    answered: Option<oneshot::Receiver<()>>,
}

pub(super) struct Gatherer<C: Gathered> {
    router: Arc<Router>,
    driver: Driver,
    latest: Mutex<Latest<C>>,
}

impl<C: Gathered> Gatherer<C> {
    pub fn new(router: &Arc<Router>, driver: &Driver) -> Self {
        let latest = Mutex::new(Latest { group: Weak::new(), answered: None });
        Self { router: Arc::clone(router), driver: driver.clone(), latest }
    }

    /// The call is sent after this has begun, also if its caller leaves.
    pub async fn call(&self, call: C) -> Result<C::Answer, Outage> {
        let (reply, answer) = oneshot::channel();
        self.add(call, reply);
        answer.await.unwrap_or_else(|_| Err(Outage::runtime_ended()))
    }

    fn add(&self, call: C, reply: Reply<C::Answer>) {
        let mut latest = self.latest.lock();
        if let Some(group) = latest.group.upgrade()
            && let Some(calls) = &mut *group.lock()
        {
            return calls.push((call, reply));
        }
        let group = Arc::new(Mutex::new(Some(vec![(call, reply)])));
        let (unanswered, answered) = oneshot::channel();
        latest.group = Arc::downgrade(&group);
        let earlier = latest.answered.replace(answered);
        drop(latest);
        let router = Arc::clone(&self.router);
        self.driver.spawn(async move {
            if let Some(earlier) = earlier {
                _ = timeout(C::PATIENCE, earlier).await;
            }
            let calls = group.lock().take().unwrap_or_default();
            Box::pin(C::send(&router, calls)).await;
            drop(unanswered);
        });
    }
}
