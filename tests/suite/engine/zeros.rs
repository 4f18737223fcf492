//! Every duration at zero, alone and beside each other one.

use cache_core::{Error, cached};

use super::ways::caches;
use super::*;

const ZERO: Duration = Duration::ZERO;

type Setter = fn(Policy, Duration) -> Policy;

/// Each duration but the `ttl`, with a length at which it changes what [`observe`] sees.
const DURATIONS: [(&str, Setter, Duration); 11] = [
    ("jitter", Policy::jitter, HOUR),
    ("random_jitter", Policy::random_jitter, HOUR),
    ("refresh", Policy::refresh, Duration::from_secs(5)),
    ("stale", Policy::stale, Duration::from_secs(20)),
    ("stale_if_error", Policy::stale_if_error, Duration::from_secs(20)),
    ("negative_ttl", Policy::negative_ttl, Duration::from_secs(20)),
    ("error_ttl", Policy::error_ttl, Duration::from_secs(20)),
    ("timeout", Policy::timeout, Duration::from_secs(1)),
    ("soft_timeout", Policy::soft_timeout, Duration::from_secs(1)),
    ("lease", Policy::lease, Duration::from_secs(1)),
    ("load_limit", Policy::load_limit, Duration::from_secs(1)),
];

/// The policy alone, beside each duration but those left out, and beside each of them at zero.
fn beside_each(base: &Policy, left_out: &[&str]) -> Vec<(&'static str, Policy)> {
    let mut policies = vec![("nothing", base.clone())];
    for (name, set, length) in DURATIONS.into_iter().filter(|(name, ..)| !left_out.contains(name)) {
        policies.push((name, set(base.clone(), length)));
        // These two at zero would stop the test's own loads. They have tests of their own.
        if !["timeout", "load_limit"].contains(&name) {
            policies.push(("a zero", set(base.clone(), ZERO)));
        }
    }
    policies
}

/// Runs the test with each policy, with no store and with one. Its loads take 10 ms.
async fn with_each(policies: Vec<(&str, Policy)>, test: impl AsyncFn(Subject)) {
    for (beside, policy) in policies {
        for fleet in [Fleet::alone(), Fleet::memory()] {
            println!("beside {beside}: {policy:?}");
            test(Subject::new(&fleet, &policy, beside).await).await;
        }
    }
}

struct Subject {
    named: cache_core::Named<u64, Option<u64>>,
    origin: Origin,
    beside: String,
}

impl Subject {
    async fn new(fleet: &Fleet, policy: &Policy, beside: &str) -> Self {
        let [cache] = caches(fleet, |builder| builder).await;
        Self { named: cache.named("item", policy.clone()), origin: Origin::default(), beside: beside.to_owned() }
    }

    async fn call(&self, wrap: fn(u64) -> Option<u64>) -> io::Result<Option<u64>> {
        let load = Load::of(&self.origin).slowed(ms(10));
        let answer = soon(self.named.get_or_load(&7, async move || load.run().await.map(wrap))).await;
        // Lets a load in the background end.
        sleep(ms(100)).await;
        answer
    }

    async fn get(&self) -> io::Result<u64> {
        self.call(Some).await.map(Option::unwrap)
    }
}

/// The answers and the count of loads through a value's life, in which the origin fails for a while.
async fn observe(fleet: &Fleet, policy: &Policy) -> Vec<(Option<u64>, usize)> {
    let subject = Subject::new(fleet, policy, "").await;
    let mut seen = Vec::new();
    for (pause, fails) in [(0, false), (1, false), (5, false), (11, false), (11, true), (0, true), (0, false)] {
        sleep(secs(pause)).await;
        subject.origin.write();
        subject.origin.fail_with(fails.then_some(io::ErrorKind::Other));
        let answer = subject.get().await.ok();
        seen.push((answer, subject.origin.loads()));
    }
    seen
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_ttl_of_zero_no_value_is_ever_fresh() {
    with_each(beside_each(&sync_for(ZERO), &[]), async |subject| {
        assert_eq!(subject.get().await.unwrap(), 1);
        subject.origin.write();
        assert_eq!(subject.get().await.unwrap(), if subject.beside == "stale" { 1 } else { 2 });
        assert_eq!(subject.origin.loads(), 2);
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_ttl_of_zero_jitter_does_not_lengthen_a_stale_window() {
    for jitter in [Policy::jitter, Policy::random_jitter] {
        for window in [Policy::stale, Policy::stale_if_error] {
            let policy = window(jitter(sync_for(ZERO), HOUR), secs(1));
            with_each(vec![("jitter and a window", policy)], async |subject| {
                subject.get().await.unwrap();
                subject.origin.fail_with(io::ErrorKind::Other);
                assert_eq!(subject.get().await.unwrap(), 1);
                sleep(secs(1)).await;
                assert!(subject.get().await.is_err());
            })
            .await;
        }
    }
}

through_each_way! { [alone, memory, redis]
    async fn a_ttl_that_is_overridden_with_zero_is_not_cached_for_its_jitter(setup) {
        for jitter in ["jitter", "random_jitter"] {
            let [pod] = setup.pods().await;
            let overrides = format!(r#""{}" = {{ ttl = "0s", stale = "0s", {jitter} = "1h" }}"#, pod.name());
            pod.cache.set_overrides(toml::from_str(&overrides).unwrap()).unwrap();
            for value in 1..=3 {
                assert_eq!(pod.get(7, &Load::giving(value)).await.unwrap(), value);
            }
        }
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_function_with_a_ttl_of_zero_is_not_cached_for_its_jitter() {
    #[cached(ttl = "0s", jitter = "1h", cache = cache, skip(cache, origin))]
    async fn written(cache: &Cache, origin: &Origin) -> io::Result<u64> {
        origin.clone().load().await
    }

    #[cached(sync, ttl = ZERO, random_jitter = HOUR, cache = cache, skip(cache, origin))]
    async fn computed(cache: &Cache, origin: &Origin) -> io::Result<u64> {
        origin.clone().load().await
    }

    let cache = Cache::default();
    let origin = Origin::default();
    for _ in 0..2 {
        written(&cache, &origin).await.unwrap();
        computed(&cache, &origin).await.unwrap();
    }
    assert_eq!(origin.loads(), 4);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_that_is_set_under_a_ttl_of_zero_is_not_cached_for_its_jitter() {
    with_each(vec![("jitter", sync_for(ZERO).jitter(HOUR))], async |subject| {
        subject.named.set(&7, Some(50)).await.unwrap();
        assert_eq!(subject.named.peek(&7).await, Ok(None));
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_response_with_a_lifetime_of_zero_is_not_cached_for_the_layers_jitter() {
    let layer = || cache_tower::CacheLayer::public(Cache::default()).jitter(HOUR);
    for (head, layer) in [
        ("200 | cache-control: max-age=0", layer().ttl(HOUR)),
        ("200", layer().ttl(ZERO)),
        ("200", layer().ttl_with(|_| ZERO)),
        ("200 | cache-control: max-age=60", layer().override_ttl(ZERO)),
        ("404", layer().ttl(HOUR).negative_ttl(ZERO)),
    ] {
        println!("{head}: {layer:?}");
        let app = crate::http::Upstream::saying(head).behind(layer);
        assert_eq!(app.send("GET /").await.text, "1");
        assert_eq!(app.send("GET /").await.text, "2");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_whose_own_lifetime_is_zero_is_not_stored() {
    with_each(beside_each(&sync_for(HOUR), &[]), async |subject| {
        let subject = Subject { named: subject.named.ttl_with(|_| ZERO), ..subject };
        subject.get().await.unwrap();
        subject.origin.write();
        assert_eq!(subject.get().await.unwrap(), 2);
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_negative_ttl_of_zero_none_is_not_stored_and_other_values_are() {
    with_each(beside_each(&sync_for(HOUR).negative_ttl(ZERO), &["negative_ttl"]), async |subject| {
        assert_eq!(subject.call(|_| None).await.unwrap(), None);
        assert_eq!(subject.get().await.unwrap(), 1);
        assert_eq!(subject.named.peek(&7).await, Ok(Some(Some(1))));
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_window_or_a_jitter_of_zero_is_the_same_as_none() {
    let optional = ["jitter", "random_jitter", "refresh", "stale", "stale_if_error", "error_ttl"];
    for (name, set, _) in DURATIONS.into_iter().filter(|(name, ..)| optional.contains(name)) {
        // Two runs with a random jitter differ by themselves, and one jitter replaces the other.
        let left_out = [name, "random_jitter", if name == "random_jitter" { "jitter" } else { name }];
        for ttl in [secs(10), ZERO] {
            for (beside, policy) in beside_each(&sync_for(ttl), &left_out) {
                for fleet in [Fleet::alone(), Fleet::memory()] {
                    let with_zero = observe(&fleet, &set(policy.clone(), ZERO)).await;
                    assert_eq!(with_zero, observe(&fleet, &policy).await, "{name} beside {beside}: {policy:?}");
                }
            }
        }
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_timeout_of_zero_a_miss_fails_and_its_load_fills_the_cache() {
    with_each(beside_each(&sync_for(HOUR).timeout(ZERO), &["timeout"]), async |subject| {
        assert_eq!(cache_error(&subject.get().await.unwrap_err()), &Error::Timeout);
        assert_eq!(subject.get().await.unwrap(), 1);
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_soft_timeout_of_zero_a_miss_waits_unless_there_is_an_old_value() {
    let base = sync_for(secs(10)).soft_timeout(ZERO);
    with_each(beside_each(&base, &["soft_timeout", "jitter", "random_jitter"]), async |subject| {
        assert_eq!(subject.get().await.unwrap(), 1);
        sleep(secs(11)).await;
        subject.origin.write();
        let has_old_value = ["stale", "stale_if_error"].contains(&&*subject.beside);
        assert_eq!(subject.get().await.unwrap(), if has_old_value { 1 } else { 2 });
        assert_eq!(subject.get().await.unwrap(), 2);
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_lease_of_zero_a_slow_load_is_still_shared_and_stored() {
    for (beside, policy) in beside_each(&sync_for(HOUR).lease(ZERO), &["lease"]) {
        let pods: [Cache; 2] = caches(&Fleet::memory(), |builder| builder).await;
        let origin = Origin::default();
        let get = async |cache: &Cache| {
            let load = Load::of(&origin).slowed(ms(500));
            cache.named::<u64, u64>("item", policy.clone()).get_or_load(&7, || load.run()).await.unwrap()
        };
        assert_eq!(soon(join_all(pods.iter().map(get))).await, [1, 1]);
        assert_eq!(origin.loads(), 1, "beside {beside}");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_load_limit_of_zero_a_caller_gets_its_own_result_and_nothing_is_stored() {
    with_each(beside_each(&sync_for(HOUR).load_limit(ZERO), &["load_limit"]), async |subject| {
        assert_eq!(subject.get().await.unwrap(), 1);
        subject.origin.write();
        assert_eq!(subject.get().await.unwrap(), 2);
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_every_duration_at_zero_a_call_ends_and_nothing_is_stored() {
    let policy = DURATIONS.into_iter().fold(sync_for(ZERO), |policy, (_, set, _)| set(policy, ZERO));
    with_each(vec![("every zero", policy)], async |subject| {
        assert_eq!(cache_error(&subject.get().await.unwrap_err()), &Error::Timeout);
        assert_eq!(subject.named.peek(&7).await, Ok(None));
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_lock_with_a_lease_and_a_wait_of_zero_is_taken_kept_and_refused() {
    for fleet in [Fleet::alone(), Fleet::memory()] {
        let [first, second] = caches(&fleet, |builder| builder).await;
        let guard = first.lock("job", ZERO).acquire(ZERO).await.unwrap();
        sleep(secs(5)).await;
        assert_eq!(second.lock("job", ZERO).acquire(ZERO).await.unwrap_err(), Error::LockTimeout);
        assert_eq!(guard.release().await, Ok(()));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_max_disconnected_of_zero_a_connected_pod_still_serves_its_memory() {
    let [cache] = caches(&Fleet::memory(), |builder| builder.max_disconnected(ZERO)).await;
    let pod = Items::new(cache, sync_for(HOUR), &Origin::default());
    for _ in 0..10 {
        pod.get(7).await;
        sleep(ms(170)).await;
    }
    assert_eq!(pod.counts().hits, 9);
}
