//! Each option, through the attribute.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Codec, CodecError, Error, Tag};
use tokio::time::{Instant, sleep};

use super::*;

/// Declares `get(origin)`, with these options, and an origin to call it with.
macro_rules! with {
    ($origin:ident, $($options:tt)*) => {
        #[cached(cache = own(), skip(origin), $($options)*)]
        async fn get(origin: &Origin) -> io::Result<u64> {
            origin.clone().load().await
        }
        let $origin = &Origin::default();
    };
}

/// Writes, lets time pass, and gives two answers: before and after any background load.
async fn after(time: Duration, origin: &Origin, get: impl AsyncFn(&Origin) -> io::Result<u64>) -> [u64; 2] {
    origin.write();
    sleep(time).await;
    let first = get(origin).await.unwrap();
    settle().await;
    [first, get(origin).await.unwrap()]
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn ttl_refresh_and_stale() {
    const HALF: Duration = Duration::from_secs(30);
    with!(origin, ttl = 2 * HALF, refresh = HALF, stale = "1 Min, 30s");
    get(origin).await.unwrap();
    assert_eq!(after(secs(29), origin, get).await, [1, 1]);
    assert_eq!(after(secs(2), origin, get).await, [1, 3]);
    assert_eq!(after(secs(149), origin, get).await, [3, 4]);
    assert_eq!(after(secs(151), origin, get).await, [5, 5]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn jitter_is_fixed_per_key_and_random_jitter_is_not() {
    #[cached(cache = own(), ttl = "10s", jitter = "1000s", skip(origin))]
    async fn fixed(origin: &Origin) -> usize {
        run(origin).await
    }

    #[cached(cache = own(), ttl = "10s", random_jitter = "1000s", skip(origin))]
    async fn random(origin: &Origin) -> usize {
        run(origin).await
    }

    async fn lifetimes(get: impl AsyncFn(&Origin) -> usize) -> Vec<u64> {
        let (origin, mut lifetimes) = (Origin::default(), Vec::new());
        for load in 1..=4 {
            let start = Instant::now();
            while get(&origin).await == load {
                sleep(secs(1)).await;
            }
            lifetimes.push(start.elapsed().as_secs());
        }
        lifetimes.dedup();
        lifetimes
    }

    assert!(matches!(lifetimes(fixed).await[..], [11..=1010]));
    assert!(lifetimes(random).await.len() > 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn stale_if_error_and_error_ttl() {
    with!(origin, ttl = "1s", stale_if_error = "1m", error_ttl = "5s");
    get(origin).await.unwrap();
    origin.fail_with(io::ErrorKind::Other);
    assert_eq!((after(secs(2), origin, get).await, origin.loads()), ([1, 1], 2));
    sleep(secs(60)).await;
    assert!(get(origin).await.is_err() && get(origin).await.is_err() && origin.loads() == 3);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn only_sync_makes_callers_wait() {
    async fn loads_of_two(origin: &Origin, get: impl AsyncFn(&Origin) -> io::Result<u64>) -> usize {
        let gate = origin.hold_all();
        _ = tokio::join!(get(origin), get(origin), async {
            settle().await;
            gate.open();
        });
        origin.loads()
    }

    with!(origin, ttl = "1h", name = "without sync");
    assert_eq!(loads_of_two(origin, get).await, 2);
    {
        with!(origin, ttl = "1h", name = "with sync", sync);
        assert_eq!(loads_of_two(origin, get).await, 1);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn timeout_and_soft_timeout() {
    with!(origin, sync, ttl = "1s", stale_if_error = "1h", timeout = "800ms", soft_timeout = "100ms");
    let (gate, start) = (origin.hold_next(), Instant::now());
    assert_eq!((cache_error(&get(origin).await.unwrap_err()), start.elapsed()), (&Error::Timeout, ms(800)));
    gate.open();
    sleep(secs(2)).await;
    let (_never_opened, start) = (origin.hold_next(), Instant::now());
    assert_eq!((get(origin).await.unwrap(), start.elapsed()), (1, ms(100)));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn fallback_stands_in_unstored_with_or_without_the_error() {
    #[cached(cache = own(), ttl = "1h", timeout = "1s", skip(origin), fallback = |error| format!("{error}"))]
    async fn text(origin: &Origin) -> String {
        run(origin).await.to_string()
    }

    with!(origin, ttl = "1h", timeout = "1s", fallback = || 0);
    let gate = origin.hold_all();
    assert_eq!((get(origin).await.unwrap(), text(origin).await), (0, Error::Timeout.to_string()));
    gate.open();
    settle().await;
    assert_eq!(get(origin).await.unwrap(), 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn load_limit_frees_a_key_and_lease_bounds_a_dead_pod() {
    #[cached(sync, ttl = "1h", lease = "20s", load_limit = "100s", cache = cache, skip(cache, origin))]
    async fn get(cache: Cache, origin: Origin) -> usize {
        run(&origin).await
    }

    for (dies, wait) in [(true, 20), (false, 100)] {
        let (store, origin) = (cache_core::testing::MemoryStore::new(), Origin::default());
        let (link, gate) = (store.link(), origin.hold_next());
        let [a, b] = [&link, &store.link()].map(|link| Cache::builder().memory(link).build().unwrap());
        let _hung = tokio::spawn(get(a, origin.clone()));
        gate.reached().await;
        link.set_down(dies);
        let start = Instant::now();
        assert_eq!((get(b, origin).await, start.elapsed().as_secs()), (2, wait));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn negative_ttl_is_the_lifetime_of_none() {
    #[cached(cache = own(), ttl = "1h", negative_ttl = "5s", skip(origin))]
    async fn find(origin: &Origin, exists: bool) -> io::Result<Option<usize>> {
        Ok(Some(run(origin).await).filter(|_| exists))
    }

    let origin = Origin::default();
    for (pause, loads) in [(0, 2), (4, 2), (2, 3)] {
        sleep(secs(pause)).await;
        assert_eq!((find(&origin, true).await.unwrap(), find(&origin, false).await.unwrap()), (Some(1), None));
        assert_eq!(origin.loads(), loads);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn ttl_with_and_store_if_look_at_the_value() {
    with!(origin, ttl_with = |value| secs(*value * 10), store_if = |value| *value > 1);
    get(origin).await.unwrap();
    assert_eq!(after(secs(0), origin, get).await, [2, 2]);
    assert_eq!(after(secs(19), origin, get).await, [2, 2]);
    assert_eq!(after(secs(2), origin, get).await, [4, 4]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn evict_on_picks_the_errors_that_no_old_value_hides() {
    with!(origin, ttl = "1s", stale_if_error = "1h", evict_on = |error| error.kind() == io::ErrorKind::NotFound);
    get(origin).await.unwrap();
    sleep(secs(2)).await;
    for (kind, answer) in
        [(io::ErrorKind::Other, Some(1)), (io::ErrorKind::NotFound, None), (io::ErrorKind::Other, None)]
    {
        origin.fail_with(kind);
        assert_eq!(get(origin).await.ok(), answer);
    }
}

#[tokio::test]
async fn name_joins_two_functions_and_version_parts_them() {
    #[cached(ttl = "1h", name = "stock", version = 1, cache = cache, skip(cache, origin))]
    async fn old(cache: &Cache, origin: &Origin) -> usize {
        run(origin).await
    }

    #[cached(ttl = "1h", name = "stock", version = "1", cache = cache, skip(cache, origin))]
    async fn renamed(cache: &Cache, origin: &Origin) -> usize {
        run(origin).await
    }

    #[cached(ttl = "1h", name = "stock", version = 2, cache = cache, skip(cache, origin))]
    async fn new(cache: &Cache, origin: &Origin) -> usize {
        run(origin).await
    }

    let (fleet, origin) = (Fleet::redis(), &Origin::default());
    let (a, b) = (&fleet.cache().await, &fleet.cache().await);
    assert_eq!([old(a, origin).await, renamed(b, origin).await, new(b, origin).await], [1, 1, 2]);
    b.invalidate_name("stock").await.unwrap();
    assert_eq!([renamed(b, origin).await, new(b, origin).await], [3, 4]);
}

#[tokio::test]
async fn the_default_name_is_the_functions_path() {
    #[derive(Default)]
    struct Shop(Cache);

    impl Shop {
        #[cached(ttl = "1h", cache = self.0, skip(self))]
        async fn stock(&self) {}
    }

    let shop = Shop::default();
    shop.stock().await;
    let path = "suite::attribute::options::the_default_name_is_the_functions_path::Shop::stock";
    assert_eq!(shop.0.stats().iter().map(|(name, _)| name).collect::<Vec<_>>(), [path]);
}

#[tokio::test]
async fn a_typed_tag_and_a_template_with_its_text_are_one_tag() {
    #[derive(Tag)]
    #[tag("product:{tenant}:{id:03}")]
    struct Product<'a> {
        tenant: &'a str,
        id: u64,
    }

    #[cached(ttl = "1h", cache = cache, skip(cache, origin), tags(Product { tenant, id }, "all"))]
    async fn typed(cache: &Cache, origin: &Origin, tenant: &str, id: u64) -> usize {
        run(origin).await
    }

    #[cached(ttl = "1h", cache = cache, skip(cache, origin), tags("product:{pair.0}:{pair.1:03}"))]
    async fn templated(cache: &Cache, origin: &Origin, pair: (&str, u64)) -> usize {
        run(origin).await
    }

    let (cache, origin) = (&Cache::default(), &Origin::default());
    let all = async || {
        [
            typed(cache, origin, "acme", 7).await,
            typed(cache, origin, "acme", 8).await,
            templated(cache, origin, ("acme", 7)).await,
        ]
    };
    assert_eq!(all().await, [1, 2, 3]);
    cache.invalidate_tag(Product { tenant: "acme", id: 7 }).await.unwrap();
    assert_eq!(all().await, [4, 2, 5]);
    cache.invalidate_tag("product:acme:008").await.unwrap();
    assert_eq!(all().await, [4, 6, 5]);
    cache.invalidate_tag("all").await.unwrap();
    assert_eq!(all().await, [7, 8, 5]);
}

#[tokio::test]
async fn local_needs_no_serde_and_loads_once_per_pod() {
    struct Opaque(usize);

    #[cached(sync, local, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn get(cache: &Cache, origin: &Origin) -> Arc<Opaque> {
        Arc::new(Opaque(run(origin).await))
    }

    let (fleet, origin) = (Fleet::redis(), &Origin::default());
    let (a, b) = (&fleet.cache().await, &fleet.cache().await);
    assert_eq!([get(a, origin).await.0, get(b, origin).await.0, get(a, origin).await.0], [1, 2, 1]);
    assert_eq!(fleet.server().keys("*:value"), [""; 0]);
}

#[tokio::test]
async fn when_false_neither_reads_nor_fills() {
    #[cached(cache = own(), sync, ttl = "1h", stale = "1h", skip(origin, is_enabled), when = is_enabled && tenant != "globex")]
    async fn get(origin: &Origin, tenant: &str, is_enabled: bool) -> usize {
        run(origin).await
    }

    let origin = &Origin::default();
    let calls = [
        ("acme", false, 1),
        ("acme", true, 2),
        ("acme", false, 3),
        ("acme", true, 2),
        ("globex", true, 4),
        ("globex", true, 5),
    ];
    for (tenant, is_enabled, answer) in calls {
        assert_eq!(send(get(origin, tenant, is_enabled)).await, answer);
    }
}

#[tokio::test]
async fn codec_carries_a_value_without_serde_and_crate_renames_the_dependency() {
    use cache_core as renamed;

    #[derive(Clone, renamed::CacheKey)]
    #[cache_key(crate = renamed)]
    struct Byte(u8);

    impl Codec<Self> for Byte {
        fn encode(value: &Self) -> Result<Vec<u8>, CodecError> {
            Ok(vec![value.0])
        }

        fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
            Ok(Self(*bytes.first().ok_or("empty")?))
        }
    }

    #[cached(ttl = "1h", codec = Byte, crate = renamed, cache = cache, skip(cache, origin))]
    async fn echo(cache: &Cache, origin: &Origin, byte: Byte) -> Byte {
        run(origin).await;
        byte
    }

    let (fleet, origin) = (Fleet::redis(), Origin::default());
    for _ in 0..2 {
        assert_eq!((echo(&fleet.cache().await, &origin, Byte(7)).await.0, origin.loads()), (7, 1));
    }
}
