//! A load that succeeds makes the old value wrong, even if its own value may not be stored.

use cache_core::{Codec, CodecError, Named};

use super::ways::{REJECTED, caches};
use super::*;

through_each_way! { [alone, memory, redis, cluster]
    async fn the_old_value_goes_from_every_tier_when_store_if_rejects_its_successor(setup) {
        let [pod, other, newcomer] = setup.pods().await;
        for pod in [&pod, &other] {
            assert_eq!(pod.get(7, &Load::giving(1)).await.unwrap(), 1);
        }
        pod.cache.mark_tag_stale("all").await.unwrap();
        let load = Load::giving(REJECTED);
        let stops_serving_it = async |pod: &Pod| {
            while pod.get(7, &load).await.unwrap() == 1 {
                sleep(ms(10)).await;
            }
        };
        setup.within(secs(1), "dropping the old value", stops_serving_it(&pod)).await;
        assert_eq!(newcomer.get(7, &load).await.unwrap(), REJECTED);
        setup.within(secs(1), "dropping another pod's copy", stops_serving_it(&other)).await;
    }
}

type Text = Named<u64, Option<String>>;

/// The key holds "old" until `age`, when a load gives `successor`. From then on no pod has a value,
/// not even to stand in for an error.
async fn assert_old_value_goes(age: Duration, successor: Option<String>, open: impl Fn(&Cache) -> Text) {
    for fleet in [Fleet::alone(), Fleet::memory()] {
        let [named, newcomer] = caches(&fleet, |builder| builder).await.map(|cache| open(&cache));
        named.set(&7, Some("old".to_owned())).await.unwrap();
        sleep(age).await;
        let successor = successor.clone();
        named.get_or_load(&7, async || io::Result::Ok(successor)).await.unwrap();
        sleep(ms(100)).await;
        for named in [named, newcomer] {
            let answer = named.get_or_load(&7, async || Err(io::Error::other("the origin is down"))).await;
            assert!(answer.is_err(), "{answer:?} is still served");
        }
    }
}

fn stale() -> Policy {
    sync_for(secs(10)).stale(HOUR)
}

fn new() -> Option<String> {
    Some("new".to_owned())
}

async fn assert_it_goes_when_store_if_rejects(policy: Policy, age: Duration) {
    let open = |cache: &Cache| cache.named("item", policy.clone()).store_if(|value| *value != new());
    assert_old_value_goes(age, new(), open).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_that_is_due_for_a_refresh_goes() {
    assert_it_goes_when_store_if_rejects(sync_for(HOUR).refresh(secs(10)), secs(11)).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_that_is_kept_for_errors_goes() {
    assert_it_goes_when_store_if_rejects(sync_for(secs(10)).stale_if_error(HOUR), secs(11)).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_value_goes_without_sync() {
    assert_it_goes_when_store_if_rejects(Policy::new(secs(10)).stale(HOUR), secs(11)).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_local_value_goes() {
    assert_it_goes_when_store_if_rejects(stale().local(), secs(11)).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_value_goes_when_its_successor_has_a_lifetime_of_zero() {
    let lifetime = |value: &Option<String>| if *value == new() { Duration::ZERO } else { secs(10) };
    assert_old_value_goes(secs(11), new(), |cache| cache.named("item", stale()).ttl_with(lifetime)).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_value_goes_when_its_row_is_gone_and_none_is_not_cached() {
    assert_old_value_goes(secs(11), None, |cache| cache.named("item", stale().negative_ttl(Duration::ZERO))).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_value_goes_when_its_successor_is_too_large() {
    assert_old_value_goes(secs(11), Some("x".repeat(17 << 20)), |cache| cache.named("item", stale())).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_value_goes_when_its_successor_does_not_encode() {
    struct OnlyOld;

    impl Codec<Option<String>> for OnlyOld {
        fn encode(value: &Option<String>) -> Result<Vec<u8>, CodecError> {
            if *value == new() { Err("on purpose".into()) } else { Ok(Vec::new()) }
        }

        fn decode(_: &[u8]) -> Result<Option<String>, CodecError> {
            Ok(Some("old".to_owned()))
        }
    }

    assert_old_value_goes(secs(11), new(), |cache| cache.named_with_codec::<_, _, OnlyOld>("item", stale())).await;
}
