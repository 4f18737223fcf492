//! `tags_with`, `inherit` and `LoadContext`, beside the other options.

use cache_core::{LoadContext, Tag};

use super::*;

#[derive(Tag)]
#[tag("user:{id}")]
struct User {
    id: u64,
}

#[tokio::test]
async fn outside_a_load_depends_on_does_nothing_and_does_not_make_the_text() {
    struct Unused;

    impl Tag for Unused {
        fn text(&self) -> std::borrow::Cow<'_, str> {
            panic!("the text was made");
        }
    }

    depends_on(Unused);
    std::thread::spawn(|| LoadContext::current().sync_scope(|| depends_on(Unused))).join().unwrap();
}

#[tokio::test]
async fn a_load_is_carried_into_tasks_and_threads_until_it_ends() {
    #[cached(ttl = "1h", tags("inner"))]
    async fn inner() {}

    #[cached(ttl = "1h", inherit, skip(gate))]
    async fn report(gate: &Gate) {
        let in_task = LoadContext::current().scope(async {
            depends_on(User { id: 1 });
            inner().await;
        });
        tokio::spawn(in_task).await.unwrap();
        let load = LoadContext::current();
        tokio::task::spawn_blocking(move || load.sync_scope(|| depends_on("in a thread"))).await.unwrap();
        tokio::spawn(async { depends_on("not carried") }).await.unwrap();
        let gate = gate.clone();
        tokio::spawn(LoadContext::current().scope(async move {
            gate.pass().await;
            depends_on("too late");
        }));
    }

    let cache = Cache::default();
    let gate = Gate::default();
    let call = async || cache.scope(report(&gate)).await;
    call().await;
    gate.open();
    tokio::task::yield_now().await;
    assert!(!has_tag(&cache, "too late", call).await);
    assert!(!has_tag(&cache, "not carried", call).await);
    for tag in ["user:1", "inner", "in a thread"] {
        assert!(has_tag(&cache, tag, call).await, "{tag}");
    }
}

#[derive(Clone)]
struct Pages(Cache);

impl Pages {
    #[cached(
        sync, ttl = "1h", name = "authors", cache = self.0, skip(self), handle = entry,
        tags_with = |authors| authors.iter().map(|id| User { id: *id }),
    )]
    async fn authors(&self, page: u64) -> io::Result<Vec<u64>> {
        Ok(vec![page, page + 1])
    }
}

on_each! { [alone, redis, postgres, sqlite]
    async fn tags_with_serves_loads_and_set_on_the_attribute(fleet) {
        let [pod, other] = [Pages(fleet.cache().await), Pages(fleet.cache().await)];
        for (tag, is_there) in [("user:1", true), ("user:2", true), ("user:3", false)] {
            assert_eq!(has_tag(&pod.0, tag, async || pod.authors(1).await).await, is_there, "{tag}");
        }
        pod.entry(5).set(vec![9]).await.unwrap();
        pod.0.invalidate_tag("user:5").await.unwrap();
        assert_eq!(other.entry(5).peek().await.unwrap(), Some(vec![9]));
        pod.0.invalidate_tag("user:9").await.unwrap();
        assert_eq!([pod.entry(5).peek().await.unwrap(), other.entry(5).peek().await.unwrap()], [None, None]);
    }

    async fn in_a_batch_tags_with_is_for_each_key_and_depends_on_for_all(fleet) {
        let authors = async || {
            let named = fleet.cache().await.named::<u64, Option<u64>>("author", sync_for(HOUR));
            named.tags_with(|author| author.map(|id| User { id }))
        };
        let asked = std::sync::Arc::new(parking_lot::Mutex::new(Vec::<u64>::new()));
        let loaded_on_new_pod = async || {
            let record = asked.clone();
            let load = move |mut keys: Vec<u64>| {
                keys.sort_unstable();
                record.lock().extend(&keys);
                depends_on("table");
                async { io::Result::Ok(keys.into_iter().filter(|key| *key != 3).map(|key| (key, key * 10))) }
            };
            assert_eq!(authors().await.get_many([1, 2, 3], load).await.unwrap(), [Some(10), Some(20), None]);
            std::mem::take(&mut *asked.lock())
        };
        let cache = fleet.cache().await;
        assert_eq!(loaded_on_new_pod().await, [1_u64, 2, 3]);
        cache.invalidate_tag("user:20").await.unwrap();
        assert_eq!(loaded_on_new_pod().await, [2]);
        cache.invalidate_tag("table").await.unwrap();
        assert_eq!(loaded_on_new_pod().await, [1, 2, 3]);
    }

    async fn a_remembered_error_goes_with_its_late_tag_and_is_inherited_from(fleet) {
        #[cached(sync, ttl = "1h", error_ttl = "1h", skip(origin))]
        async fn row(origin: &Origin) -> io::Result<u64> {
            depends_on("row");
            origin.clone().load().await
        }

        #[cached(sync, ttl = "1h", inherit, skip(origin))]
        async fn page(origin: &Origin) -> Option<u64> {
            row(origin).await.ok()
        }

        let cache = fleet.cache().await;
        let origin = Origin::default();
        origin.fail_with(io::ErrorKind::NotFound);
        assert!(cache.scope(row(&origin)).await.is_err());
        origin.fail_with(None);
        assert_eq!(cache.scope(page(&origin)).await, None);
        cache.invalidate_tag("row").await.unwrap();
        assert_eq!(cache.scope(page(&origin)).await, Some(1));
    }

    async fn a_peek_an_unstored_call_and_a_switched_off_one_are_inherited_from(fleet) {
        let cache = fleet.cache().await;
        let inner = |name: &str| cache.named::<u64, u64>(name, sync_for(HOUR)).tags_with(|value| [format!("value:{value}")]);
        let [peeked, unstored, off] = [inner("peeked"), inner("unstored").store_if(|_| false), inner("off")];
        cache.set_name_enabled("off", false);
        let outer = cache.named::<u64, ()>("outer", sync_for(HOUR)).inherit();
        let load = async || {
            peeked.peek(&1).await?;
            peeked.peek(&2).await?;
            unstored.get_or_load(&1, async || io::Result::Ok(20)).await?;
            off.get_or_load(&1, async || io::Result::Ok(30)).await?;
            off.get_or_load_borrowed(&2, async || io::Result::Ok(40)).await.map(drop)
        };
        let call = async || outer.get_or_load_borrowed(&7, load).await.unwrap();

        peeked.set(&1, 10).await.unwrap();
        for tag in ["value:10", "value:20", "value:30", "value:40"] {
            assert!(has_tag(&cache, tag, call).await, "{tag}");
        }
        // The peek at this key found nothing.
        peeked.set(&2, 0).await.unwrap();
        assert_eq!(outer.peek(&7).await.unwrap(), None);
    }
}

#[tokio::test]
async fn an_entry_can_be_left_out_of_the_caches_inherit() {
    #[cached(ttl = "1h", tags("inner"))]
    async fn inner() {}

    #[cached(ttl = "1h")]
    async fn heir() {
        inner().await;
    }

    #[cached(ttl = "1h", inherit = false)]
    async fn left_out() {
        inner().await;
    }

    let cache = Cache::builder().inherit(true).build().unwrap();
    assert!(has_tag(&cache, "inner", async || cache.scope(heir()).await).await);
    assert!(!has_tag(&cache, "inner", async || cache.scope(left_out()).await).await);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn lifetimes_are_not_inherited_and_an_expired_inner_key_still_reaches_its_heir() {
    let cache = Fleet::memory().cache().await;
    let inner = cache.named::<u64, u64>("inner", sync_for(secs(1)));
    let outer = cache.named::<u64, u64>("outer", sync_for(HOUR).inherit());
    outer.get_or_load_borrowed(&7, || inner.get_or_load(&7, async || io::Result::Ok(1))).await.unwrap();
    tokio::time::sleep(secs(120)).await;
    assert_eq!(inner.get_or_load(&7, async || io::Result::Ok(2)).await.unwrap(), 2);
    assert_eq!(outer.peek(&7).await.unwrap(), Some(1));
    inner.invalidate(&7).await.unwrap();
    assert_eq!(outer.peek(&7).await.unwrap(), None);
}

#[tokio::test]
async fn in_redis_what_an_entry_cites_outlives_it() {
    let fleet = Fleet::redis();
    let cache = fleet.cache().await;
    let inner = cache.named::<u64, u64>("inner", sync_for(secs(1))).tags(|_| ["early"]);
    let outer = cache.named::<u64, u64>("outer", sync_for(HOUR).inherit());
    outer.get_or_load_borrowed(&7, || inner.get_or_load(&7, async || io::Result::Ok(1))).await.unwrap();
    let redis = fleet.server();
    let expiry = |pattern| redis.run::<i64>(&format!("PEXPIRETIME {}", redis.keys(pattern)[0]));
    for cited in ["*:inner:*:value", "*:tag", "*:versions"] {
        assert!(expiry(cited) >= expiry("*:outer:*:value"), "{cited}");
    }
}

#[tokio::test]
async fn an_entry_with_inherit_or_tags_with_never_reads_a_value_that_was_stored_without_them() {
    let fleet = Fleet::redis();
    let mut expected = 0;
    for (inherits, has_tags_with) in [(false, false), (true, false), (false, true), (true, true)] {
        let cache = fleet.builder().inherit(inherits).build().unwrap();
        let mut named = cache.named::<u64, u64>("item", sync_for(HOUR));
        if has_tags_with {
            named = named.tags_with(|_| ["value"]);
        }
        expected += 1;
        let load = async move || {
            depends_on("late");
            io::Result::Ok(expected)
        };
        assert_eq!(named.get_or_load(&7, load).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn tags_with_can_use_the_arguments() {
    #[cached(ttl = "1h", tags_with = |ids| ids.iter().map(|id| format!("{tenant}:{shelf}:{id}")), name = "list", handle = entry)]
    async fn list(tenant: &str, shelf: String, ids: u8) -> Vec<u8> {
        drop(shelf);
        vec![ids]
    }

    #[cache_core::invalidates(tags_with = |id| [format!("{tenant}:{shelf}:{id}")])]
    async fn edit(tenant: &str, shelf: String) -> u8 {
        drop(shelf);
        7
    }

    let cache = Cache::default();
    let get = async || cache.scope(list("acme", "top".to_owned(), 7)).await;
    assert!(has_tag(&cache, "acme:top:7", get).await);
    cache.scope(edit("acme", "top".to_owned())).await;
    assert_eq!(cache.scope(async { entry("acme", "top".to_owned(), 7).peek().await }).await, Ok(None));
}

#[tokio::test]
async fn an_entry_inherits_the_tags_of_a_call_that_its_when_keeps_out_of_the_cache() {
    #[cached(ttl = "1h", when = false, tags("row:{id}"), tags_with = |_| ["author"])]
    async fn row(id: u64) {}

    #[cached(ttl = "1h", inherit)]
    async fn page() {
        row(7).await;
    }

    let cache = Cache::default();
    for tag in ["row:7", "author"] {
        assert!(has_tag(&cache, tag, async || cache.scope(page()).await).await, "{tag}");
    }
}

#[tokio::test]
async fn a_value_that_is_stale_from_the_start_makes_the_entries_around_it_stale() {
    for (inherits, joins) in [(true, true), (true, false), (false, true), (false, false)] {
        let cache = Cache::builder().inherit(inherits).build().unwrap();
        let origin = Origin::default();
        let inner = Items::new(cache.clone(), sync_for(HOUR).stale_if_error(HOUR), &origin);
        let tags = move |_: &u64| (!inherits).then_some("all");
        let middle = cache.named::<u64, u64>("middle", sync_for(HOUR).stale(HOUR)).tags(tags);
        let outer = cache.named::<u64, u64>("outer", sync_for(HOUR)).tags(tags);
        let get_middle = || middle.get_or_load_borrowed(&7, || inner.try_get(7));
        let get_outer = || outer.get_or_load_borrowed(&7, get_middle);
        inner.get(7).await;
        origin.write();
        cache.mark_tag_stale("all").await.unwrap();

        origin.fail_with(io::ErrorKind::Other);
        let gate = origin.hold_next();
        let other_caller = async { if joins { get_middle().await.unwrap() } else { 1 } };
        let (_, old, ()) = tokio::join!(biased; other_caller, get_outer(), async { gate.open() });
        origin.fail_with(None);
        assert_eq!([old.unwrap(), get_outer().await.unwrap()], [1, 2], "inherits {inherits}, joins {joins}");
    }
}
