//! `inherit`, with each way in as the inner call and as the outer one.

use super::*;

const INNER: u64 = 1;
const MIDDLE: u64 = 2;
const OUTER: u64 = 3;

/// Three entries, each built from the one before. The middle one has another name than the others.
#[derive(Clone)]
struct Chain {
    pod: Pod,
    origin: Origin,
}

#[derive(Clone, Copy, Debug)]
enum By {
    Key,
    Set,
    LateTag,
}

impl Chain {
    async fn on_pods<const N: usize>(setup: Setup<'_>) -> [Self; N] {
        let origin = Origin::default();
        setup.pods().await.map(|pod| Self { pod, origin: origin.clone() })
    }

    fn inner_load(&self) -> Load {
        Load::of(&self.origin).tagged("row")
    }

    async fn middle(self) -> io::Result<u64> {
        let named = self.pod.cache.named::<u64, u64>("middle", sync_for(HOUR).stale(HOUR));
        // An error becomes a value, which is then as outdated as that error.
        let load = async move || Ok(self.pod.get(INNER, &self.inner_load()).await.unwrap_or(0));
        named.get_or_load(&MIDDLE, load).await
    }

    fn outer_load(&self) -> Load {
        let chain = self.clone();
        Load::new(move || chain.clone().middle())
    }

    async fn outer(&self) -> u64 {
        self.pod.value(OUTER, &self.outer_load()).await
    }

    async fn write(&self, by: By) -> u64 {
        let written = self.origin.write();
        match by {
            By::Key => self.pod.invalidate(INNER).await.unwrap(),
            By::Set => self.pod.set(INNER, written).await.unwrap(),
            By::LateTag => self.pod.cache.invalidate_tag("row").await.unwrap(),
        }
        written
    }
}

through_each_way! { [alone, memory, redis, cluster, serverless]
    async fn what_invalidates_an_inner_entry_reaches_the_outermost_in_every_pod(setup) {
        let [loader, reader, writer] = Chain::on_pods(setup).await;
        assert_eq!([loader.outer().await, reader.outer().await], [1, 1]);
        for by in [By::LateTag, By::Key, By::Set] {
            let written = writer.write(by).await;
            assert_eq!(writer.outer().await, written, "{by:?}");
            for other in [&loader, &reader] {
                hear(&other.pod.cache, &writer.pod.cache).await;
                assert_eq!(other.outer().await, written, "{by:?}");
            }
        }
        let loads = writer.pod.cache.stats().total().loads_started;
        writer.pod.invalidate(99).await.unwrap();
        writer.outer().await;
        assert_eq!(writer.pod.cache.stats().total().loads_started, loads, "another key was taken for the inner one");
    }

    async fn an_inner_hit_that_is_invalidated_before_the_outer_load_ends_is_not_built_in(setup) {
        let [loader, writer] = Chain::on_pods(setup).await;
        for by in [By::LateTag, By::Key, By::Set] {
            loader.write(By::Key).await;
            let old = loader.pod.value(INNER, &loader.inner_load()).await;
            let gate = Gate::default();
            let held = Load::new({
                let (chain, gate) = (loader.clone(), gate.clone());
                move || {
                    let (chain, gate) = (chain.clone(), gate.clone());
                    async move {
                        let value = chain.middle().await;
                        gate.pass().await;
                        value
                    }
                }
            });
            let overtaken = loader.pod.spawn_get(OUTER, &held);
            gate.reached().await;
            let written = writer.write(by).await;
            gate.open();
            assert_eq!(value_of(overtaken).await, old);
            hear(&writer.pod.cache, &loader.pod.cache).await;
            assert_eq!([writer.outer().await, loader.outer().await], [written; 2], "{by:?}");
        }
    }

    async fn an_inner_call_that_waited_or_failed_is_inherited_from(setup) {
        let [chain, newcomer] = Chain::on_pods(setup).await;
        for (fails, by) in [(false, By::LateTag), (true, By::LateTag), (true, By::Key)] {
            let old = chain.write(By::Key).await;
            chain.origin.fail_with(fails.then_some(io::ErrorKind::NotFound));
            let waiting = chain.pod.counts().loads_coalesced;
            let gate = chain.origin.hold_next();
            let _leader = chain.pod.spawn_get(INNER, &chain.inner_load());
            gate.reached().await;
            let outer = chain.pod.spawn_get(OUTER, &chain.outer_load());
            until("the inner call waits", || chain.pod.counts().loads_coalesced > waiting).await;
            gate.open();
            assert_eq!(value_of(outer).await, if fails { 0 } else { old });

            chain.origin.fail_with(None);
            let written = chain.write(by).await;
            hear(&newcomer.pod.cache, &chain.pod.cache).await;
            assert_eq!([newcomer.outer().await, chain.outer().await], [written; 2], "{by:?}");
        }
    }

    async fn an_inner_load_that_failed_is_inherited_from(setup) {
        let [chain, newcomer] = Chain::on_pods(setup).await;
        chain.origin.fail_with(io::ErrorKind::NotFound);
        assert_eq!(chain.outer().await, 0);
        chain.origin.fail_with(None);
        assert_eq!(chain.outer().await, 0);
        chain.write(By::LateTag).await;
        assert_eq!([newcomer.outer().await, chain.outer().await], [2, 2]);
    }

    async fn a_local_inner_entry_is_inherited_from_by_tag_key_and_name(setup) {
        let [loader, reader] = setup.pods_with(|builder| builder.inherit(true)).await;
        let origin = Origin::default();
        let local = |pod: &Pod| pod.cache.named_local::<u64, u64>("local", sync_for(HOUR)).tags(|_| ["early"]);
        let load = Load::new({
            let (local, origin) = (local(&loader), origin.clone());
            move || {
                let (local, origin) = (local.clone(), origin.clone());
                async move { local.get_or_load(&INNER, || origin.load()).await }
            }
        });
        for by in ["tag", "key", "name"] {
            let old = loader.value(OUTER, &load).await;
            assert_eq!(reader.value(OUTER, &load).await, old);
            let written = origin.write();
            match by {
                "tag" => loader.cache.invalidate_tag("early").await.unwrap(),
                "key" => local(&loader).invalidate(&INNER).await.unwrap(),
                _ => {
                    // Behind a proxy this is 16,384 commands, which must end within 10 s. So the setups take turns.
                    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
                    let _turn = if matches!(setup.fleet, Fleet::Hosted(_)) { Some(TURN.lock().await) } else { None };
                    loader.cache.invalidate_name("local").await.unwrap();
                }
            }
            // This pod has never used the inner name.
            hear(&reader.cache, &loader.cache).await;
            assert_eq!(reader.value(OUTER, &load).await, written, "by {by}");
        }
    }

    async fn a_mark_of_an_inner_key_or_tag_makes_the_outer_entry_stale_and_one_refresh_makes_it_new(setup) {
        let [chain, newcomer] = Chain::on_pods(setup).await;
        chain.outer().await;
        for is_by_key in [true, false] {
            let written = chain.origin.write();
            let mark = if is_by_key { chain.pod.mark_stale(INNER).await } else { chain.pod.cache.mark_tag_stale("row").await };
            mark.unwrap();
            hear(&newcomer.pod.cache, &chain.pod.cache).await;
            let loads = newcomer.pod.cache.stats().of("middle").loads_started;
            assert_eq!(newcomer.outer().await, if chain.pod.serves_stale() { written - 1 } else { written });
            eventually("the outer entry is new", async || newcomer.outer().await == written).await;
            assert_eq!(newcomer.pod.cache.stats().of("middle").loads_started, loads + 1);
        }
    }

    async fn without_inherit_the_outer_entry_knows_nothing_of_the_inner(setup) {
        let origin = Origin::default();
        let [pod] = setup.pods_with(|builder| builder.inherit(false)).await;
        let chain = Chain { pod, origin };
        assert_eq!(chain.outer().await, 1);
        for by in [By::LateTag, By::Key] {
            chain.write(by).await;
            assert_eq!(chain.outer().await, 1);
        }
    }
}
