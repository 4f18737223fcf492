//! Taking a lock, and renewing or releasing any lease. A load's lease is taken by its read.

use super::lanes::Traffic;
use super::router::Router;
use super::script::{LOCK, RELEASE, RENEW};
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

pub(super) async fn renew(
    router: &Router,
    key: &KeyId,
    token: Token,
    lease: Millis,
    wait_chain: &[Token],
) -> Result<bool, Outage> {
    let entry = router.layout().entry(key);
    let keys = [entry.lock()];
    let wait_chain = Vec::from_iter(wait_chain.iter().map(Token::to_string)).join(",");
    let call = router.run(Traffic::Renewal, &RENEW, entry.slot, &keys, |command, _| {
        command.arg(token.to_string()).arg(lease).arg(&wait_chain);
    });
    call.await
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
