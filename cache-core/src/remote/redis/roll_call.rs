//! The roster in Redis, and the messages of a roll call.
//!
//! ```text
//! call caller number     to every pod
//! here pod number        to the caller alone
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lanes::Traffic;
use super::layout::Sharding;
use super::node::Node;
use super::router::{Router, unexpected_reply};
use super::script::{CALL_ROLL, ENLIST, or_empty};
use super::topology::Topology;
use crate::key::{Digest, Token};
use crate::remote::{CLOCK_TOLERANCE, LONGEST_PLACE, Listed, Message, Outage, Phase, Roster};
use crate::time::Millis;

pub(super) enum RollMessage {
    Call { caller: Token, number: Token },
    Answer { pod: Token, number: Token },
}

impl RollMessage {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(' ')?;
        let (pod, number) = rest.split_once(' ')?;
        let (pod, number) = (pod.parse().ok()?, number.parse().ok()?);
        match kind {
            "call" => Some(Self::Call { caller: pod, number }),
            "here" => Some(Self::Answer { pod, number }),
            _ => None,
        }
    }
}

pub(super) async fn enlist(router: &Router, name: &str, time: Millis) -> Result<(), Outage> {
    let keys = [router.layout().control("roster")];
    let call = router.run(Traffic::Renewal, &ENLIST, 0, &keys, |command, _| {
        command.arg(Token::new().to_string()).arg(LONGEST_PLACE + CLOCK_TOLERANCE);
        command.arg(router.layout().pod.to_string()).arg(name).arg(time);
    });
    call.await
}

/// It first removes these tags and publishes their notice, which takes a Redis without shards. Each pod is then woken
/// once for both messages.
pub(super) async fn call(router: &Router, number: Option<Token>, tags: &[Digest]) -> Result<Roster, Outage> {
    let layout = router.layout();
    let keys = Vec::from_iter([layout.control("roster")].into_iter().chain(tags.iter().map(|tag| layout.tag(tag).1)));
    let call = router.run(Traffic::Renewal, &CALL_ROLL, 0, &keys, |command, node| {
        command.arg(Token::new().to_string()).arg(LONGEST_PLACE + CLOCK_TOLERANCE);
        command.arg(layout.roll_calls(&node.id)).arg(or_empty(number.map(|it| format!("call {} {it}", layout.pod))));
        if !tags.is_empty() {
            command.arg(layout.notices(&node.id)).arg(Message::text_of_removed_tags(layout.pod, Phase::Whole, tags));
        }
    });
    let (id, age, places, listeners): (String, Millis, Vec<Vec<u8>>, usize) = call.await?;
    let listed = |place: &Vec<u8>| {
        let (id, name) = str::from_utf8(place).ok()?.split_once(' ')?;
        Some(Listed { id: id.parse().ok()?, name: name.into() })
    };
    let pods = Vec::from_iter(places.iter().filter_map(listed));
    // This pod hears its own call, and an operator is not listed.
    let others = pods.iter().filter(|pod| pod.id != layout.pod).count();
    Ok(Roster {
        id: id.parse().map_err(|_| unexpected_reply())?,
        age,
        pods,
        has_other_listeners: listeners > others + 1,
    })
}

/// The roll calls that this pod has heard and not answered. Of each caller only the last counts.
#[derive(Default)]
pub(super) struct DueAnswers {
    numbers: Mutex<BTreeMap<Token, Token>>,
    added: Notify,
}

impl DueAnswers {
    pub fn add(&self, caller: Token, number: Token) {
        self.numbers.lock().insert(caller, number);
        self.added.notify_one();
    }

    /// An answer that fails is passed over, since the writer calls the roll again.
    pub async fn keep_sending(self: Arc<Self>, router: Arc<Router>, topology: Arc<Topology>) {
        let layout = router.layout();
        loop {
            self.added.notified().await;
            let due = Vec::from_iter(std::mem::take(&mut *self.numbers.lock()));
            // The call has come after the notices of its own node. Those of the other nodes may be on their way.
            if due.is_empty() || (layout.sharding == Sharding::Cluster && !topology.catch_up(router.deadline()).await) {
                continue;
            }
            let answer = |index: usize, node: &Node, _| {
                let (caller, number) = due[index];
                let text = format!("here {} {number}", layout.pod);
                redis::cmd("PUBLISH").arg(layout.channel_of(&node.id, caller)).arg(text).take()
            };
            router.send_all(Traffic::Renewal, &vec![0; due.len()], 1, answer).await;
        }
    }
}
