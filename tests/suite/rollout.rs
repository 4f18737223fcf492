//! The run-time switch, and policies and overrides from a file.

use std::convert::Infallible;

use axum::body::Body;
use cache_core::{Cache, Overrides, Policy, cached};
use cache_tower::CacheLayer;
use http::{Request, Response};
#[cfg(feature = "paused-clock")]
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

on_each! { [alone, redis, postgres, sqlite]
    async fn while_switched_off_every_call_loads_and_invalidations_still_apply(fleet) {
        let switches: [fn(&Cache, bool); 2] = [Cache::set_enabled, |cache, is_on| cache.set_name_enabled("item", is_on)];
        for (key, switch) in [10, 20].into_iter().zip(switches) {
            let origin = Origin::default();
            let [pod, writer] = fleet.pods(&sync_for(HOUR), &origin).await;
            join_keys(&pod, key).await;
            switch(&pod.cache, false);
            origin.write();
            assert_eq!((pod.get(key).await, pod.get(key).await, origin.loads()), (2, 2, 5));
            pod.named.invalidate(&key).await.unwrap();
            writer.cache.invalidate_tag(format!("item:{}", key + 1)).await.unwrap();
            switch(&pod.cache, true);
            pod.hear(&writer).await;
            assert_eq!(join_keys(&pod, key).await, [2, 2, 1]);
            assert_eq!(writer.named.peek(&key).await.unwrap(), Some(2));
        }
    }
}

async fn join_keys(pod: &Items, first: u64) -> [u64; 3] {
    [pod.get(first).await, pod.get(first + 1).await, pod.get(first + 2).await]
}

#[cached(sync, ttl = "10s", stale = "10s", name = "tunable", skip(origin))]
async fn tunable(origin: Origin) -> u64 {
    origin.load().await.unwrap()
}

#[cached(ttl = "10s")]
#[expect(dead_code, reason = "an override is checked before the first call")]
async fn never_called() {}

async fn through(layer: &CacheLayer, origin: &Origin) {
    let origin = origin.clone();
    let inner = service_fn(move |_| {
        let origin = origin.clone();
        async move { Ok::<_, Infallible>(Response::new(Body::from(origin.load().await.unwrap().to_string()))) }
    });
    layer.layer(inner).oneshot(Request::new(Body::empty())).await.unwrap();
}

#[tokio::test]
async fn a_name_is_cached_only_while_both_switches_are_on_whenever_they_were_set() {
    let (cache, origin) = (Cache::default(), Origin::default());
    let layer = CacheLayer::public(cache.clone()).name("pages").ttl(HOUR);
    let loads_of_both = async || {
        let before = origin.loads();
        cache.scope(tunable(origin.clone())).await;
        through(&layer, &origin).await;
        origin.loads() - before
    };
    cache.set_name_enabled("tunable", false);
    assert_eq!([loads_of_both().await, loads_of_both().await], [2, 1]);
    cache.set_enabled(false);
    cache.set_name_enabled("tunable", true);
    assert_eq!([loads_of_both().await, loads_of_both().await], [2, 2]);
    cache.set_enabled(true);
    assert_eq!([loads_of_both().await, loads_of_both().await], [1, 0]);
    assert_eq!((cache.stats().of("tunable").bypassed, cache.stats().total().uncacheable), (4, 0));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_file_overrides_the_durations_of_a_function_and_a_layer() {
    let (cache, [of_function, of_layer]) = (Cache::default(), <[Origin; 2]>::default());
    let layer = CacheLayer::public(cache.clone()).name("pages").ttl(secs(10));
    let loads_after = async |seconds| {
        advance(secs(seconds)).await;
        cache.scope(tunable(of_function.clone())).await;
        through(&layer, &of_layer).await;
        [of_function.loads(), of_layer.loads()]
    };
    let file = "[tunable]\nttl = '1m'\nstale = 0\n[pages]\nttl = '2 min'";
    cache.set_overrides(toml::from_str(file).unwrap()).unwrap();
    assert_eq!([loads_after(0).await, loads_after(59).await, loads_after(2).await], [[1, 1], [1, 1], [2, 1]]);
    cache.set_overrides(Overrides::default()).unwrap();
    assert_eq!([loads_after(61).await, loads_after(21).await], [[3, 2], [4, 3]]);
}

#[test]
fn an_override_cannot_turn_on_what_the_attribute_lacks_and_an_unknown_name_is_logged() {
    let (cache, logs) = (Cache::default(), Logs::capture());
    let set = |file: &str| cache.set_overrides(toml::from_str(file).unwrap()).map_err(|error| error.to_string());
    for window in ["stale", "refresh", "stale_if_error", "error_ttl", "timeout", "soft_timeout"] {
        let error = set(&format!("'suite::rollout::never_called'.{window} = '5s'")).unwrap_err();
        assert!(error.contains(&format!("`{window}` cannot be set for `suite::rollout::never_called`")), "{error}");
    }
    set("'suite::rollout::never_called' = { ttl = '1s', jitter = '1s', stale = '0s' }").unwrap();
    let _named = cache.named::<u8, u8>("price", Policy::new(HOUR));
    set("price.stale = '5s'").unwrap();
    assert_eq!(logs.text(), "");
    set("prize.stale = '5s'").unwrap();
    assert_eq!(logs.count("prize"), 1);
}

#[test]
fn a_policy_reads_as_people_type_it() {
    let read = |file: &str| toml::from_str::<Policy>(file).unwrap();
    let all = "ttl = '1h 30m'\nsync = true\nlocal = true\njitter = '1S'\nrefresh = ' 2 seconds '\nstale = '3sec'\n\
        stale-if-error = '4s'\nnegativeTtl = '5s'\nERROR_TTL = '6s'\ntimeout = '7000ms'\nsoft_timeout = '0.5s'\n\
        lease = '9s'\nload_limit = '1m, 10s'";
    let expected = Policy::new(secs(5400)).sync().local().jitter(secs(1)).refresh(secs(2)).stale(secs(3));
    let expected = expected.stale_if_error(secs(4)).negative_ttl(secs(5)).error_ttl(secs(6)).timeout(secs(7));
    assert_eq!(read(all), expected.soft_timeout(ms(500)).lease(secs(9)).load_limit(secs(70)));
    let json = serde_json::from_str::<Policy>(r#"{"random_jitter": "1s", "ttl": "1s", "sync": false}"#).unwrap();
    assert_eq!(json, Policy::new(secs(1)).random_jitter(secs(1)));
}

#[test]
fn an_error_in_a_file_names_its_field() {
    for (options, cause) in [
        (r#"{"ttl": 45}"#, r#"`ttl` of `x`: "45" is not a duration: write a number and a unit"#),
        (r#"{"stale": "5M"}"#, r#"`stale` of `x`: "5M" is not a duration: `M` could be minutes or months"#),
        (r#"{"lease": "-1s"}"#, r#"`lease` of `x`: "-1s" is not a duration"#),
        (r#"{"ttl": "99999999999999999999d"}"#, "it is too long"),
        (r#"{"ttl": [1]}"#, "`ttl` of `x`: expected a duration"),
        (r#"{"tll": "1s"}"#, "`tll` of `x`: no such option; the durations are ttl, "),
        (r#"{"ttl": "1s", "TTL": "2s"}"#, "`TTL` of `x`: it is given twice"),
        (r#"{"jitter": "1s", "random_jitter": "2s"}"#, "give one jitter"),
        (r#"{"sync": true}"#, "`sync` of `x`: only durations can be overridden"),
        (r#""45s""#, "for `x`"),
    ] {
        let error = serde_json::from_str::<Overrides>(&format!(r#"{{"x": {options}}}"#)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (options, cause) in [("{}", "missing field `ttl`"), (r#"{"sync": 1}"#, "`sync`: invalid type")] {
        let error = serde_json::from_str::<Policy>(options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
