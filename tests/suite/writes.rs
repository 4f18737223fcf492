//! `#[invalidates]`, and its plain form.

use std::io;
use std::sync::Arc;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, Tag, invalidates};
use futures_util::FutureExt;

use crate::support::*;

/// A write that commits once it is through the gate, as one that waits for a row lock does.
#[invalidates("item:{key}", cache = pod.cache)]
async fn write(pod: &Items, origin: &Origin, gate: &Gate, key: u64, ending: Ending) -> io::Result<u64> {
    gate.pass().await;
    let written = origin.write();
    match ending {
        Ending::Ok => Ok(written),
        Ending::Err => Err(io::ErrorKind::ConnectionReset.into()),
        Ending::Panic => panic!("the write panics on purpose"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Ok,
    Err,
    Panic,
}

fn open_gate() -> Gate {
    let gate = Gate::default();
    gate.open();
    gate
}

on_each! { [alone, redis, cluster, serverless, postgres, sqlite]
    async fn the_tags_are_invalidated_before_the_call_returns_however_it_ends(fleet) {
        let origin = Origin::default();
        let [pod, other] = fleet.pods(&sync_for(HOUR), &origin).await;
        pod.get(8).await;
        for ending in [Ending::Ok, Ending::Err, Ending::Panic] {
            let old = pod.get(7).await;
            let gate = open_gate();
            let ended = std::panic::AssertUnwindSafe(write(&pod, &origin, &gate, 7, ending)).catch_unwind().await;
            match ended {
                Ok(Ok(_)) => assert_eq!(ending, Ending::Ok),
                Ok(Err(error)) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
                Err(panic) => assert_eq!(panic.downcast_ref(), Some(&"the write panics on purpose")),
            }
            assert_eq!(pod.get(7).await, old + 1, "{ending:?}");
            other.hear(&pod).await;
            assert_eq!(other.get(7).await, old + 1, "{ending:?}");
        }
        assert_eq!(pod.get(8).await, 1);
    }

    async fn a_write_runs_to_its_end_and_invalidates_when_its_caller_leaves_or_stalls(fleet) {
        let origin = Origin::default();
        let [pod, other] = fleet.pods(&sync_for(HOUR), &origin).await;
        for (is_plain_form, leaves) in [(false, true), (false, false), (true, true), (true, false)] {
            let gate = Gate::default();
            let mut call = if is_plain_form {
                let (gate, origin) = (gate.clone(), origin.clone());
                let commit = async move { gate.pass().map(|()| Ok(origin.write())).await };
                pod.cache.invalidate_after(["item:7"], commit).boxed()
            } else {
                write(&pod, &origin, &gate, 7, Ending::Ok).boxed()
            };
            assert!((&mut call).now_or_never().is_none());
            let _stalled = (!leaves).then_some(call);
            gate.reached().await;
            // A read before the commit fills the cache with the old value.
            let old = other.get(7).await;
            gate.open();
            eventually("the new value is served", async || other.get(7).await == old + 1).await;
        }
    }
}

#[tokio::test]
async fn an_invalidation_that_is_not_confirmed_is_owed_and_does_not_fail_the_write() {
    let store = MemoryStore::new();
    let link = store.link();
    let origin = Origin::default();
    let [pod, other] = [&link, &store.link()]
        .map(|link| Items::new(Cache::builder().memory(link).build().unwrap(), sync_for(HOUR), &origin));
    other.get(7).await;
    link.set_down(true);
    assert_eq!(write(&pod, &origin, &open_gate(), 7, Ending::Ok).await.unwrap(), 2);
    assert_eq!(other.get(7).await, 1);
    link.set_down(false);
    eventually("the owed invalidation arrives", async || other.get(7).await == 2).await;
}

#[tokio::test]
async fn shutdown_waits_for_a_write_whose_caller_has_left() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let [pod, newcomer] = fleet.pods(&sync_for(HOUR), &origin).await;
    pod.get(7).await;
    let gate = Gate::default();
    assert!(write(&pod, &origin, &gate, 7, Ending::Ok).now_or_never().is_none());
    gate.reached().await;

    let mut shutdown = Box::pin(pod.cache.shutdown());
    assert!((&mut shutdown).now_or_never().is_none());
    assert!(pod.cache.health().is_ready());
    gate.open();
    shutdown.await;
    assert_eq!(newcomer.get(7).await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn shutdown_gives_up_on_a_write_that_hangs_and_says_so() {
    let logs = Logs::capture();
    let cache = Cache::default();
    assert!(cache.invalidate_after(["any"], std::future::pending::<()>()).now_or_never().is_none());
    let began = tokio::time::Instant::now();
    cache.shutdown().await;
    assert_eq!((began.elapsed().as_secs(), logs.count("before some writes have ended")), (60, 1));
}

#[tokio::test]
async fn a_write_whose_runtime_ends_still_invalidates() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let [pod, other] = fleet.pods(&sync_for(HOUR), &origin).await;
    other.get(7).await;
    origin.write();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    {
        let _inside = runtime.enter();
        assert!(pod.cache.invalidate_after(["item:7"], std::future::pending::<()>()).now_or_never().is_none());
    }
    runtime.shutdown_background();
    eventually("the invalidation arrives", async || other.get(7).await == 2).await;
}

#[derive(Tag)]
#[tag("item:{0}")]
struct Item(u64);

/// The keys from 0 to 5 that `write` invalidates.
async fn invalidated_by<T>(write: impl AsyncFnOnce(&Cache) -> T) -> Vec<u64> {
    let pod = Items::new(Cache::default(), sync_for(HOUR), &Origin::default());
    for key in 0..6 {
        pod.get(key).await;
    }
    pod.cache.scope(write(&pod.cache)).await;
    let mut invalidated = Vec::new();
    for key in 0..6 {
        if pod.named.peek(&key).await.unwrap().is_none() {
            invalidated.push(key);
        }
    }
    invalidated
}

#[tokio::test]
async fn tags_come_from_templates_typed_values_lists_and_the_result() {
    #[invalidates("item:{list}", "item:{none}", Item(one), tags_with = |ids| ids.iter().map(|id| format!("{kind}:{id}")))]
    async fn everything(kind: &str, one: u64, list: &[u64], none: Option<u64>, fails: bool) -> io::Result<Vec<u64>> {
        if fails {
            Err(io::Error::other("no"))?;
        }
        Ok(vec![4, 5])
    }

    #[invalidates(tags("item:0"), tags_with = |id| [Item(*id)])]
    async fn plain_output() -> u64 {
        3
    }

    assert_eq!(invalidated_by(async |_| everything("item", 0, &[1, 2], None, false).await).await, [0, 1, 2, 4, 5]);
    assert_eq!(invalidated_by(async |_| everything("item", 0, &[], Some(3), true).await).await, [0, 3]);
    assert_eq!(invalidated_by(async |_| plain_output().await).await, [0, 3]);
    let plain_form =
        async |cache: &Cache| cache.invalidate_after_with([Item(1)], async { 2 }, |id| Some(Item(*id))).await;
    assert_eq!(invalidated_by(plain_form).await, [1, 2]);
}

#[tokio::test]
async fn a_write_may_name_more_tags_than_an_entry_may_have() {
    #[invalidates("item:{keys}")]
    async fn import(keys: &[u64]) {}

    let keys = Vec::from_iter((5..50_000).rev());
    assert_eq!(invalidated_by(async |_| import(&keys).await).await, [5]);
}

#[tokio::test]
async fn it_fits_methods_traits_handlers_and_recursion() {
    use axum::extract::{Path, State};
    use axum::response::IntoResponse;

    #[derive(Clone)]
    struct Store {
        cache: Cache,
        key: u64,
    }

    impl Store {
        #[invalidates("item:{self.key}", cache = self.cache, tags_with = |next| [Item(self.key + next)])]
        async fn by_reference(&self) -> u64 {
            self.key
        }

        #[invalidates("item:{self.key}")]
        async fn shared(self: &Arc<Self>) {}
    }

    #[async_trait::async_trait]
    trait Delete {
        async fn delete(&self, key: u64) -> io::Result<()>;
    }

    #[async_trait::async_trait]
    impl Delete for Store {
        #[invalidates("item:{key}")]
        async fn delete(&self, key: u64) -> io::Result<()> {
            if key == self.key { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        }
    }

    #[invalidates("item:{key}", cache = store.cache)]
    async fn handler(State(store): State<Store>, Path(key): Path<u64>) -> Result<impl IntoResponse, String> {
        Ok((store.key + key).to_string())
    }

    #[invalidates("item:{key}")]
    async fn count_down(key: u64) {
        if key > 3 {
            count_down(key - 1).await;
        }
    }

    let store = |cache: &Cache| Store { cache: cache.clone(), key: 1 };
    assert_eq!(invalidated_by(async |cache| store(cache).by_reference().await).await, [1, 2]);
    assert_eq!(invalidated_by(async |cache| Arc::new(store(cache)).shared().await).await, [1]);
    assert_eq!(invalidated_by(async |cache| store(cache).delete(4).await).await, [4]);
    assert_eq!(invalidated_by(async |cache| handler(State(store(cache)), Path(2)).await.is_ok()).await, [2]);
    assert_eq!(invalidated_by(async |_| count_down(5).await).await, [3, 4, 5]);
    let _route: axum::routing::MethodRouter<Store> = axum::routing::post(handler);
}

#[tokio::test]
async fn an_argument_that_the_body_never_names_lives_until_the_write_ends() {
    #[invalidates("any")]
    async fn guarded(_guard: Arc<()>, gate: Gate) {
        gate.pass().await;
    }

    let guard = Arc::new(());
    let gate = Gate::default();
    assert!(Cache::default().scope(guarded(Arc::clone(&guard), gate.clone())).now_or_never().is_none());
    gate.reached().await;
    assert_eq!(Arc::strong_count(&guard), 2);
    gate.open();
    until("the guard is dropped", || Arc::strong_count(&guard) == 1).await;
}

#[tokio::test]
async fn a_write_inside_a_load_makes_cached_calls_as_part_of_that_load() {
    let cache = cache_core::Cache::builder().max_concurrent_loads(1).build().unwrap();
    let pod = Items::new(cache, sync_for(HOUR), &Origin::default());
    // Another key needs the load's permit, and its own key would wait for the load itself.
    for (key, inner_key) in [(1, 2), (3, 3)] {
        let inner = pod.clone();
        let write = pod.cache.invalidate_after(["users"], async move { inner.try_get(inner_key).await });
        assert_eq!(soon(pod.named.get_or_load(&key, || write)).await.unwrap(), 1);
    }
}
