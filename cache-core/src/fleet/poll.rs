//! The operator's side of the [control channel](crate::control). It runs on the driver.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::FleetError;
use super::survey::{Pod, Survey};
use crate::control::orders::Change;
use crate::control::report::{self, Report};
use crate::control::{members, orders};
use crate::engine::Engine;
use crate::key::Token;
use crate::remote::{ControlStore, Outage, Remote};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Fails unless the namespace has a pod.
pub(super) async fn require_pods(engine: &Engine, remote: &dyn Remote) -> Result<(), FleetError> {
    let store = remote.control();
    let members = members::list(store).await?;
    let is_listed = |pod: &Token| members.iter().any(|member| member.id == *pod);
    if members.iter().any(|member| !member.is_operator) || !listeners(store).await.iter().all(is_listed) {
        return Ok(());
    }
    let namespace = engine.agent.introduction.namespace.clone();
    let others =
        |all: Vec<String>| Vec::from_iter(BTreeSet::from_iter(all).into_iter().filter(|other| *other != namespace));
    let known = store.namespaces().await.map(others);
    Err(FleetError::UnknownNamespace { namespace, known })
}

/// Revises the orders, and waits until every pod has answered or the time is up.
pub(super) async fn ask(
    engine: &Engine,
    remote: &dyn Remote,
    patience: Duration,
    change: Option<&Change>,
) -> Result<Survey, Outage> {
    let store = remote.control();
    let began = Instant::now();
    let orders = orders::revise(store, change).await?;
    engine.agent.poll_now();
    // A pod that joins after this reads the new orders before it serves anything.
    let listeners_before = listeners(store).await;
    let asked: BTreeSet<Token> = members::list(store).await?.iter().map(|member| member.id).collect();

    let mut reports = BTreeMap::<Token, Report>::new();
    let (members, lapsed) = loop {
        sleep(POLL_INTERVAL).await;
        // The list is read again, since a pod that shuts down meanwhile will not answer.
        let (members, lapsed) = members::list_with_lapsed(store).await?;
        let pods = members.iter().filter(|member| !member.is_operator && asked.contains(&member.id));
        let is_open = |id: &Token| !reports.get(id).is_some_and(|report| report.has_caught_up);
        let open = Vec::from_iter(pods.map(|member| member.id).filter(is_open));
        let mut is_complete = true;
        for (id, report) in open.iter().zip(report::read(store, &open).await?) {
            let answer = report.filter(|report| report.revision >= orders.revision);
            is_complete &= answer.as_ref().is_some_and(|answer| answer.has_caught_up);
            reports.extend(answer.map(|answer| (*id, answer)));
        }
        if is_complete || began.elapsed() >= patience {
            break (members, lapsed);
        }
    };

    // A new pod subscribes a moment before it is listed, so only one that has listened all along is stalled.
    let listeners_after = listeners(store).await;
    let is_unlisted = |id: &&Token| !members.iter().any(|member| member.id == **id);
    let unlisted = listeners_before.intersection(&listeners_after).filter(is_unlisted);
    let as_stalled = |id: &Token| match lapsed.iter().find(|member| member.id == *id) {
        Some(stalled) => (!stalled.is_operator).then(|| Pod::of_member(stalled.clone(), None)),
        None => Some(Pod::unlisted(*id)),
    };
    let mut pods = Vec::from_iter(unlisted.filter_map(as_stalled));
    for member in members.into_iter().filter(|member| !member.is_operator && asked.contains(&member.id)) {
        let report = reports.remove(&member.id);
        pods.push(Pod::of_member(member, report));
    }
    Ok(Survey::new(pods, &orders.switches))
}

async fn listeners(store: &dyn ControlStore) -> BTreeSet<Token> {
    store.listeners().await.into_iter().flatten().filter(|pod| *pod != store.pod()).collect()
}
