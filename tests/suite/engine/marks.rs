//! Marks that come twice, during a load, or for two entries at once; and flushes.

use cache_core::{Error, Named, depends_on};

use super::ways::caches;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Marked {
    Key,
    EarlyTag,
    LateTag,
    InheritedKey,
}

const EACH_KIND: [Marked; 4] = [Marked::Key, Marked::EarlyTag, Marked::LateTag, Marked::InheritedKey];

/// One entry that can be marked in each of those ways.
#[derive(Clone)]
struct Item {
    cache: Cache,
    named: Named<u64, u64>,
    inner: Named<u64, ()>,
    load: Load,
}

impl Item {
    async fn on_pods<const N: usize>(fleet: &Fleet, stale: Duration, load: &Load) -> [Self; N] {
        caches(fleet, |builder| builder).await.map(|cache: Cache| Self {
            named: cache.named("item", sync_for(HOUR).stale(stale).inherit()).tags(|_| ["early"]),
            inner: cache.named("inner", sync_for(HOUR)),
            load: load.clone(),
            cache,
        })
    }

    async fn get(&self) -> u64 {
        let Self { inner, load, .. } = self.clone();
        let load = async move || {
            inner.get_or_load(&7, async || io::Result::Ok(())).await?;
            let value = load.run().await;
            depends_on("late");
            value
        };
        soon(self.named.get_or_load(&7, load)).await.unwrap()
    }

    async fn mark(&self, kind: Marked) -> Result<(), Error> {
        match kind {
            Marked::Key => self.named.mark_stale(&7).await,
            Marked::EarlyTag => self.cache.mark_tag_stale("early").await,
            Marked::LateTag => self.cache.mark_tag_stale("late").await,
            Marked::InheritedKey => self.inner.mark_stale(&7).await,
        }
    }
}

/// Redis's own clock cannot be paused, so this waits in real time. A busy machine only waits longer.
async fn a_dead_value_stays_dead(fleet: &Fleet, kind: Marked, later_marks: usize) {
    let origin = Origin::default();
    let [pod, newcomer] = Item::on_pods(fleet, ms(500), &Load::of(&origin)).await;
    pod.get().await;
    pod.mark(kind).await.unwrap();
    sleep(ms(700)).await;
    for _ in 0..later_marks {
        pod.mark(kind).await.unwrap();
    }
    let peeked = [pod.named.peek(&7).await.unwrap(), newcomer.named.peek(&7).await.unwrap()];
    assert_eq!(peeked, [None; 2], "{kind:?} with {later_marks} later marks");
}

on_each! { [alone, memory, redis, cluster, serverless, postgres, sqlite]
    async fn the_stale_window_counts_from_the_first_mark(fleet) {
        let cases = EACH_KIND.into_iter().flat_map(|kind| [(kind, 1), (kind, 100)]);
        join_all(cases.map(|(kind, later_marks)| a_dead_value_stays_dead(&fleet, kind, later_marks))).await;
    }

    async fn a_value_that_is_older_than_its_window_is_still_served_after_several_marks(fleet) {
        const WINDOW: Duration = Duration::from_secs(4);
        let run = async |kind| {
            let origin = Origin::default();
            let [pod, newcomer] = Item::on_pods(&fleet, WINDOW, &Load::of(&origin)).await;
            pod.get().await;
            // An earlier value's mark, which this one must not count from.
            pod.mark(kind).await.unwrap();
            origin.write();
            eventually("it is refreshed", async || pod.get().await == 2).await;
            sleep(WINDOW).await;
            for _ in 0..3 {
                pod.mark(kind).await.unwrap();
            }
            let peeked = [pod.named.peek(&7).await.unwrap(), newcomer.named.peek(&7).await.unwrap()];
            assert_eq!(peeked, [Some(2); 2], "{kind:?}");
        };
        join_all(EACH_KIND.map(run)).await;
    }

    async fn a_load_that_a_mark_overtakes_is_stored_as_stale(fleet) {
        for kind in EACH_KIND {
            let origin = Origin::default();
            let [pod, other, newcomer] = Item::on_pods(&fleet, HOUR, &Load::of(&origin)).await;
            let gate = origin.hold_next();
            let overtaken = tokio::spawn({
                let pod = pod.clone();
                async move { pod.get().await }
            });
            gate.reached().await;
            origin.write();
            other.mark(kind).await.unwrap();
            gate.open();
            assert_eq!(overtaken.await.unwrap(), 1);

            assert_eq!(newcomer.get().await, 1, "{kind:?} is not stored");
            for reader in [&newcomer, &pod] {
                eventually("the stale value is refreshed", async || reader.get().await == 2).await;
            }
        }
    }

    async fn an_outer_entry_that_shares_a_marked_tag_with_an_inner_one_is_new_after_one_refresh(fleet) {
        let origin = Origin::default();
        let [first, newcomer] = caches(&fleet, |builder| builder).await;
        let outer_on = async |cache: &Cache| {
            let [outer, inner] = ["outer", "inner"].map(|name| cache.named::<u64, u64>(name, sync_for(HOUR).stale(HOUR)).tags(|_| ["shared"]));
            let origin = origin.clone();
            outer.get_or_load(&7, async move || inner.get_or_load(&7, || origin.load()).await).await.unwrap()
        };
        outer_on(&first).await;
        // The newcomer finds both in the store, and the first pod has both in memory.
        for cache in [&first, &newcomer] {
            let written = origin.write();
            first.mark_tag_stale("shared").await.unwrap();
            hear(cache, &first).await;
            let loads = cache.stats().of("outer").loads_started;
            assert_eq!(outer_on(cache).await, written - 1);
            eventually("the outer entry is new", async || outer_on(cache).await == written).await;
            assert_eq!(cache.stats().of("outer").loads_started, loads + 1);
        }
    }

    async fn an_outer_value_stays_stale_while_a_marked_inner_one_stands_in_for_an_error(fleet) {
        for (outer_tag, inherits, stays_stale) in [("inner", false, true), ("other", true, true), ("other", false, false)] {
            let origin = Origin::default();
            let [cache] = caches(&fleet, |builder| builder.inherit(inherits)).await;
            let inner = cache.named::<u64, u64>("inner", sync_for(HOUR).stale(HOUR)).tags(|_| ["inner"]);
            let outer = cache.named::<u64, u64>("outer", sync_for(HOUR).stale(HOUR)).tags(move |_| [outer_tag]);
            let load_inner = || {
                let (inner, origin) = (inner.clone(), origin.clone());
                async move || inner.get_or_load(&7, || origin.load()).await
            };
            load_inner()().await.unwrap();
            origin.write();
            origin.fail_with(io::ErrorKind::TimedOut);
            cache.mark_tag_stale("inner").await.unwrap();
            assert_eq!(outer.get_or_load(&7, load_inner()).await.unwrap(), 1);

            origin.fail_with(None);
            assert_eq!(outer.get_or_load(&7, load_inner()).await.unwrap(), 1);
            assert_eq!(cache.stats().of("outer").stale_served, u64::from(stays_stale));
            if stays_stale {
                eventually("it is new", async || outer.get_or_load(&7, load_inner()).await.unwrap() == 2).await;
            }
        }
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn values_keep_up_with_marks_that_come_faster_than_loads_end() {
    for fleet in [Fleet::alone(), Fleet::memory()] {
        for kind in EACH_KIND {
            let origin = Origin::default();
            let pods: [Item; 3] = Item::on_pods(&fleet, secs(1), &Load::of(&origin).slowed(ms(200))).await;
            pods[0].get().await;
            for round in 0..72 {
                let written = origin.write();
                pods[0].mark(kind).await.unwrap();
                let began = Instant::now();
                let served = pods[round % 3].get().await;
                // A value is marked within one round of its load's start, and then served for ten.
                assert!(written - served <= 11, "{kind:?}: {served} is served at {written}");
                assert!(began.elapsed() < ms(100), "{kind:?}: a call waited for a load in round {round}");
                sleep(ms(100)).await;
            }
        }
    }
}

on_each! { [memory, redis, cluster, serverless, postgres, sqlite]
    async fn after_a_flush_every_pod_drops_its_memory_at_one_load_per_key(fleet) {
        let origin = Origin::default();
        let pods: [Items; 3] = fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await;
        let local = pods[0].cache.named_local::<u64, ()>("local", sync_for(HOUR));
        local.set(&7, ()).await.unwrap();
        for pod in &pods {
            assert_eq!(pod.get(7).await, 1);
        }
        origin.write();
        fleet.flush();
        for pod in &pods {
            eventually("the old value is gone", async || pod.get(7).await == 2).await;
        }
        assert_eq!((origin.loads(), local.peek(&7).await.unwrap()), (2, None));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_flush_is_noticed_within_a_heartbeat() {
    let fleet = Fleet::memory();
    let origin = Origin::default();
    let pod = fleet.pod(&sync_for(HOUR), &origin).await;
    pod.get(7).await;
    origin.write();
    let Fleet::Memory(store) = &fleet else { unreachable!() };
    store.flush();
    sleep(ms(1_001)).await;
    assert_eq!(pod.get(7).await, 2);
}
