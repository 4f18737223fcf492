//! Taking a lock, and renewing or releasing any lease. A load's lease is taken by its read.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::gather::{Gathered, Reply};
use super::lanes::Traffic;
use super::layout::EntryKeys;
use super::router::{Router, ScriptCall, unexpected_reply};
use super::script::{LOCK, MAX_PER_SCRIPT, RELEASE, RENEW};
use crate::key::Token;
use crate::remote::{KeyId, Outage, Release};
use crate::time::{FIRST_BACKOFF, LONGEST_BACKOFF, Millis};

pub(super) async fn lock(
    router: &Router,
    key: &KeyId,
    token: Token,
    lease: Millis,
    patience: Millis,
) -> Result<Result<(), Millis>, Outage> {
    let layout = router.layout();
    let entry = layout.entry(key);
    let keys = [entry.lock(), entry.queue()];
    // Behind a burst of reads, the grant would come late, and its holder would have to renew it at once.
    let call = router.run(Traffic::Expedited, &LOCK, entry.slot, &keys, |command, node| {
        command.arg(token.to_string()).arg(lease).arg(layout.wakes(&node.id)).arg(patience);
    });
    match call.await? {
        None => Ok(Ok(())),
        Some(remaining) => Ok(Err(remaining)),
    }
}

/// Its answer says whether the lease was still this token's.
pub(super) struct Renewal {
    pub key: KeyId,
    pub token: Token,
    pub lease: Millis,
    pub wait_chain: Vec<Token>,
}

impl Gathered for Renewal {
    type Answer = bool;

    async fn send(router: &Router, group: Vec<(Self, Reply<bool>)>) {
        // Each server's renewals go apart, so that a slow one does not hold up the answers of the others.
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        for (renewal, reply) in group {
            let entry = router.layout().entry(&renewal.key);
            by_server.entry(router.server_of(entry.slot)).or_default().push((entry, renewal, reply));
        }
        join_all(by_server.into_values().map(|renewals| renew(router, renewals))).await;
    }
}

async fn renew(router: &Router, renewals: Vec<(EntryKeys, Renewal, Reply<bool>)>) {
    let per_script = if router.layout().is_sharded() { 1 } else { MAX_PER_SCRIPT };
    let groups = Vec::from_iter(renewals.chunks(per_script));
    let calls = Vec::from_iter(groups.iter().map(|group| ScriptCall {
        slot: group[0].0.slot,
        keys: group.iter().map(|(entry, ..)| entry.lock()).collect(),
    }));
    let results = router.run_all::<Vec<bool>>(Traffic::Renewal, &RENEW, &calls, |call, command, _| {
        for (_, Renewal { token, lease, wait_chain, .. }, _) in groups[call] {
            let wait_chain = Vec::from_iter(wait_chain.iter().map(Token::to_string)).join(",");
            command.arg(token.to_string()).arg(lease).arg(wait_chain);
        }
    });
    let results = results.await;
    for (index, (.., reply)) in renewals.into_iter().enumerate() {
        let of_script = results[index / per_script].as_ref().map_err(Outage::clone);
        _ = reply.send(of_script.and_then(|held| held.get(index % per_script).copied().ok_or_else(unexpected_reply)));
    }
}

pub(super) async fn release(router: &Router, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
    let entry = router.layout().entry(key);
    let keys = [entry.value(), entry.lock(), entry.outcome()];
    let failed_field = match outcome {
        Release::NoValue { field } => field.as_str(),
        Release::Done => "",
    };
    // On the connection that asked for the lease, so that it cannot overtake a request whose caller left.
    let call = router.run(Traffic::Expedited, &RELEASE, entry.slot, &keys, |command, _| {
        command.arg(token.to_string()).arg(failed_field).arg(FIRST_BACKOFF).arg(LONGEST_BACKOFF);
    });
    call.await
}
