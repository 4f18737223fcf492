//! The keys of a batch share one set of dependencies.

use std::ops::Range;

use super::*;

/// A batch whose loader calls another, and names a tag for each of its keys.
#[derive(Clone)]
struct Shelf {
    cache: Cache,
    outer: Named<u64, Option<u64>>,
    inner: Named<u64, Option<u64>>,
    origin: Origin,
}

impl Shelf {
    fn new(cache: Cache, origin: &Origin) -> Self {
        let policy = sync_for(HOUR).stale(HOUR).lease(secs(60));
        let outer = cache.named("outer", policy.clone()).tags_with(|value| [format!("value:{value:?}")]);
        let inner = cache.named("inner", policy).tags(|key| [format!("inner:{key}")]);
        Self { cache, outer, inner, origin: origin.clone() }
    }

    /// The distinct values of these keys.
    async fn get(&self, keys: Range<u64>) -> Vec<u64> {
        let Self { inner, origin, .. } = self.clone();
        let load_inner = move |keys: Vec<u64>| {
            let load = origin.clone().load();
            async { load.await.map(|value| keys.into_iter().map(move |key| (key, value))) }
        };
        let load = move |keys: Vec<u64>| {
            let (inner, load_inner) = (inner.clone(), load_inner.clone());
            async move {
                let newest = inner.get_many(keys.clone(), load_inner).await?.into_iter().flatten().max().unwrap();
                keys.iter().for_each(|key| depends_on(format!("late:{key}")));
                io::Result::Ok(keys.into_iter().map(move |key| (key, newest)))
            }
        };
        let mut values = Vec::from_iter(soon(self.outer.get_many(keys, load)).await.unwrap().into_iter().flatten());
        values.dedup();
        values
    }

    fn loads(&self) -> u64 {
        self.cache.stats().of("outer").loads_started
    }
}

on_each! {
    [alone, memory, redis, cluster, sqlite]

    async fn whatever_the_loader_depends_on_reaches_every_key_in_every_pod(fleet) {
        let origin = Origin::default();
        let [writer, reader] = [fleet.cache().await, fleet.cache().await].map(|cache| Shelf::new(cache, &origin));
        assert_eq!([writer.get(0..20).await, reader.get(0..20).await], [[1], [1]]);
        assert_eq!(writer.loads().max(reader.loads()), 20);
        for way in 0..6 {
            let before = writer.loads();
            match way {
                0 => writer.cache.invalidate_tag("inner:3").await,
                1 => writer.cache.invalidate_tag("late:19").await,
                2 => writer.inner.invalidate(&0).await,
                3 => writer.inner.invalidate_all().await,
                4 => writer.cache.invalidate_tag("value:Some(1)").await,
                _ => writer.cache.mark_tag_stale("late:5").await,
            }
            .unwrap();
            hear(&reader.cache, &writer.cache).await;
            for pod in [&reader, &Shelf::new(fleet.cache().await, &origin)] {
                let state = pod.outer.explain(&11).await;
                assert!([state.memory, state.store].iter().flatten().all(|value| way == 5 && value.is_marked), "{way}");
            }
            writer.get(0..20).await;
            until("all keys load again", || writer.loads() == before + 20).await;
            eventually("they are stored", async || {
                reader.get(0..20).await;
                reader.outer.explain(&11).await.memory.is_some_and(|value| !value.is_marked)
            })
            .await;
        }
    }

    async fn an_invalidation_during_the_load_keeps_every_key_from_being_stored(fleet) {
        let origin = Origin::default();
        let [pod, other] = [fleet.cache().await, fleet.cache().await].map(|cache| Shelf::new(cache, &origin));
        let gate = origin.hold_next();
        let call = tokio::spawn({
            let pod = pod.clone();
            async move { pod.get(0..20).await }
        });
        gate.reached().await;
        other.cache.invalidate_tag("late:7").await.unwrap();
        gate.open();
        call.await.unwrap();
        for key in 0..20 {
            assert_eq!([pod.outer.peek(&key).await, other.outer.peek(&key).await], [Ok(None), Ok(None)]);
        }
    }
}

#[tokio::test]
async fn what_the_store_holds_and_is_sent_grows_with_the_keys_and_no_faster() {
    let cost_of = async |keys| {
        let (fleet, origin) = (Fleet::redis(), Origin::default());
        let [writer, reader] = [fleet.cache().await, fleet.cache().await].map(|cache| Shelf::new(cache, &origin));
        assert_eq!([writer.get(0..keys).await, reader.get(0..keys).await], [[1], [1]]);
        assert_eq!([writer.loads(), reader.loads(), writer.cache.stats().total().refused_lease_lost], [keys, 0, 0]);
        assert_eq!(writer.cache.stats().entries() as u64, 2 * keys, "all fit in memory");
        let stats: redis::InfoDict = fleet.server().run("INFO stats");
        stats.get::<u64>("total_net_input_bytes").unwrap()
    };
    let (small, large) = (cost_of(100).await, cost_of(1_000).await);
    assert!(large < 20 * small, "{small} bytes, and then {large}");
}

#[tokio::test]
async fn values_whose_set_is_evicted_are_loaded_again() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    Shelf::new(fleet.cache().await, &origin).get(0..20).await;
    let [set] = &fleet.server().keys("*:set:*")[..] else { panic!("the batch has one set") };
    assert!(fleet.server().run::<u64>(&format!("TTL {set}")) > 2 * HOUR.as_secs());
    fleet.server().run::<()>(&format!("DEL {set}"));
    let reader = Shelf::new(fleet.cache().await, &origin);
    assert_eq!((reader.get(0..20).await, reader.loads()), (vec![1], 20));
}
