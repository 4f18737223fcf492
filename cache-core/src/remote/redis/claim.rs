//! Keeps a namespace to one way of connecting.
//!
//! Some servers can be reached in two ways, such as with `redis` and with `redis_proxy`. Each way has its own keys and
//! channels, so its pods would never hear the others' invalidations. The pods that come first therefore claim the
//! namespace, and any other is refused until they are gone.

use std::time::Duration;

use parking_lot::Mutex;
use redis::RedisResult;

use super::endpoint::Endpoint;
use super::error::ServerError;
use super::lanes::Lane;
use super::layout::{Layout, Sharding};
use super::script::CLAIM;
use crate::time::{Millis, Tick};

pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

const LIFETIME: Millis = 7_000;

/// A pod that was refused leaves a free namespace alone for this long. After a restart or a flush, the pods that had
/// it are then back first.
const PRECEDENCE: Millis = 3_500;

/// Every running pod writes the time to its generation's key more often than this.
const SIGN_OF_LIFE: Millis = 3_000;

#[derive(Default)]
pub(super) struct Claim(Mutex<State>);

#[derive(Default)]
struct State {
    refusal: Option<ServerError>,
    /// Since when a pod that is refused has found no rival.
    free_since: Option<Tick>,
    was_ever_held: bool,
}

impl Claim {
    /// Why the pod must not use Redis, if it must not.
    pub fn refusal(&self) -> Option<ServerError> {
        self.0.lock().refusal.clone()
    }

    /// Takes or renews the claim, or finds that another has it. Returns whether that ended a refusal.
    pub async fn renew(&self, endpoint: &Endpoint, lane: &Lane, layout: &Layout, is_new: bool) -> RedisResult<bool> {
        let may_take = {
            let state = self.0.lock();
            state.refusal.is_none() || state.free_since.is_some_and(|since| Tick::now() - since >= PRECEDENCE)
        };
        let rival = match find_rival(lane, layout, may_take, is_new).await {
            // The key's slot is moving. Its next node renews the claim.
            Err(error) if layout.sharding == Sharding::Cluster && error.redirect_node().is_some() => return Ok(false),
            rival => rival?,
        };
        let mut state = self.0.lock();
        match rival {
            Some(rival) => state.refuse(endpoint, layout, &rival),
            None if may_take => {
                state.was_ever_held = true;
                state.free_since = None;
                return Ok(state.refusal.take().is_some());
            }
            None => _ = state.free_since.get_or_insert_with(Tick::now),
        }
        Ok(false)
    }
}

impl State {
    fn refuse(&mut self, endpoint: &Endpoint, layout: &Layout, rival: &str) {
        let (namespace, own) = (&layout.namespace, layout.sharding.setting());
        let error = ServerError::new(
            endpoint,
            format_args!(
                "other pods use the namespace `{namespace}` with `{rival}`, and would not hear one that uses `{own}`; \
                 connect in the same way, or choose another namespace"
            ),
        );
        if self.refusal.is_none() {
            tracing::error!(reason = &*error.reason, "the cache goes on without Redis");
        }
        // A denial stops a roll-out. A pod that has been serving must stay ready, as in any outage.
        self.refusal = Some(ServerError { is_denial: !self.was_ever_held, ..error });
        self.free_since = None;
    }
}

/// The other way in which pods are using the namespace, if there is one.
async fn find_rival(lane: &Lane, layout: &Layout, may_take: bool, is_new: bool) -> RedisResult<Option<String>> {
    let own = layout.sharding.setting();
    let arguments = [own.to_owned(), if may_take { LIFETIME.to_string() } else { String::new() }];
    let claim = CLAIM.run_on::<(Option<String>, Millis)>(lane, layout, is_new, layout.claim().1, &arguments);
    let ((holder, now), unclaimed) = tokio::try_join!(claim, latest_rival_without_claim(lane, layout))?;
    let unclaimed = unclaimed.filter(|(_, seen_at)| now.abs_diff(*seen_at) < SIGN_OF_LIFE.unsigned_abs());
    Ok(holder.filter(|holder| holder != own).or(unclaimed.map(|(rival, _)| rival.setting().to_owned())))
}

/// Pods of release 0.2 make no claim. This finds when one that connects in the other way last ran.
async fn latest_rival_without_claim(lane: &Lane, layout: &Layout) -> RedisResult<Option<(Sharding, Millis)>> {
    let rival = match layout.sharding {
        Sharding::None => Sharding::Proxy,
        Sharding::Proxy => Sharding::None,
        Sharding::Cluster => return Ok(None),
    };
    let key = Layout { sharding: rival, ..layout.clone() }.generation(0);
    let generation = match lane.call(redis::cmd("GET").arg(key)).await {
        Err(error) if error.code() == Some("WRONGTYPE") => None,
        reply => redis::from_redis_value::<String>(reply?).ok(),
    };
    Ok(generation.and_then(|text| Some((rival, text.split_once(' ')?.1.parse().ok()?))))
}
