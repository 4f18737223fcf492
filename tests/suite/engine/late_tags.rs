//! `depends_on`, through every way in.

use futures_util::FutureExt;

use super::*;

through_each_way! { [alone, memory, redis, cluster, valkey, oldest_redis, haproxy, serverless, enterprise]
    async fn a_late_tag_reaches_the_entry_in_memory_and_in_the_store_and_no_other_tag_does(setup) {
        let [loader, reader, newcomer] = setup.pods().await;
        let origin = Origin::default();
        let load = Load::of(&origin).tagged("author");
        assert_eq!([loader.value(7, &load).await, reader.value(7, &load).await], [1, 1]);

        origin.write();
        loader.cache.invalidate_tag("another").await.unwrap();
        hear(&reader.cache, &loader.cache).await;
        assert_eq!([loader.value(7, &load).await, reader.value(7, &load).await], [1, 1]);

        loader.cache.invalidate_tag("author").await.unwrap();
        assert_eq!(newcomer.value(7, &load).await, 2);
        hear(&reader.cache, &loader.cache).await;
        assert_eq!([loader.value(7, &load).await, reader.value(7, &load).await], [2, 2]);
        assert_eq!(origin.loads(), 2);
    }

    async fn a_tag_that_is_invalidated_before_the_load_names_it_keeps_the_value_out_of_every_tier(setup) {
        let [loader, other, newcomer] = setup.pods().await;
        for (key, writer) in [(1, &loader), (2, &other)] {
            let origin = Origin::default();
            let load = Load::of(&origin).tagged("author");
            let gate = origin.hold_next();
            let overtaken = loader.spawn_get(key, &load);
            gate.reached().await;
            origin.write();
            writer.cache.invalidate_tag("author").await.unwrap();
            gate.open();
            assert_eq!(value_of(overtaken).await, 1);
            assert_eq!([newcomer.value(key, &load).await, loader.value(key, &load).await], [2, 2]);
        }
        assert_eq!(loader.counts().refused_invalidated, 2);
    }

    async fn a_caller_that_joined_after_the_invalidation_discards_the_value_or_the_error(setup) {
        let [pod] = setup.pods().await;
        for (key, fails) in [(1, false), (2, true)] {
            let origin = Origin::default();
            let first_load = Load::new({
                let origin = origin.clone();
                move || origin.clone().load().map(move |value| if fails { Err(io::Error::other("no row")) } else { value })
            });
            let load = Load::of(&origin).tagged("author");
            let waiting = pod.counts().loads_coalesced;
            let gate = origin.hold_next();
            let leader = pod.spawn_get(key, &first_load.tagged("author"));
            gate.reached().await;
            let early = pod.spawn_get(key, &load);
            until("the early caller waits", || pod.counts().loads_coalesced == waiting + 1).await;

            origin.write();
            pod.cache.invalidate_tag("author").await.unwrap();
            let late = Vec::from_iter((0..3).map(|_| pod.spawn_get(key, &load)));
            until("the late callers wait", || pod.counts().loads_coalesced == waiting + 4).await;
            gate.open();

            for call in [leader, early] {
                assert_eq!(soon(call).await.unwrap().ok(), (!fails).then_some(1));
            }
            assert_eq!(values_of(late).await, [2; 3]);
            assert_eq!(origin.loads(), 2);
        }
    }

    async fn each_load_brings_its_own_tags(setup) {
        let [pod, newcomer] = setup.pods().await;
        assert_eq!(pod.value(7, &Load::giving(1).tagged("first author")).await, 1);
        assert_eq!(pod.refresh(7, &Load::giving(2).tagged("second author")).await.unwrap(), 2);
        pod.cache.invalidate_tag("first author").await.unwrap();
        assert_eq!(pod.value(7, &Load::giving(3)).await, 2);

        // A value with no late tag replaces one that had some, in the other format.
        pod.cache.invalidate_tag("second author").await.unwrap();
        assert_eq!(pod.value(7, &Load::giving(3)).await, 3);
        assert_eq!(newcomer.value(7, &Load::giving(4)).await, 3);
    }

    async fn a_mark_of_a_late_tag_makes_the_entry_stale_and_the_refresh_names_tags_too(setup) {
        let [pod, newcomer] = setup.pods().await;
        let origin = Origin::default();
        pod.value(7, &Load::of(&origin).tagged("author")).await;
        origin.write();
        pod.cache.mark_tag_stale("author").await.unwrap();

        let load = Load::of(&origin).tagged("editor");
        assert_eq!(newcomer.value(7, &load).await, if newcomer.serves_stale() { 1 } else { 2 });
        for reader in [&newcomer, &pod] {
            eventually("the new value is served", async || reader.value(7, &load).await == 2).await;
        }
        assert_eq!(origin.loads(), 2);
        origin.write();
        pod.cache.invalidate_tag("editor").await.unwrap();
        assert_eq!(pod.value(7, &load).await, 3);
    }
}

through_each_way! { [alone, memory]
    async fn however_fast_a_late_tag_is_invalidated_nobody_waits_for_more_than_two_loads(setup) {
        let pods: [Pod; 3] = setup.pods().await;
        let origin = Origin::default();
        let load = Load::of(&origin).slowed(ms(200)).tagged("author");
        let mut calls = Vec::new();
        for round in 0..60 {
            let pod = &pods[round % 3];
            let written = origin.write();
            pod.cache.invalidate_tag("author").await.unwrap();
            let call = tokio::time::timeout(ms(450), pod.get(7, &load));
            calls.push((written, tokio::spawn(call)));
            sleep(ms(30)).await;
        }
        for (written, call) in calls {
            let value = call.await.unwrap().expect("a call waited for more than two loads").unwrap();
            assert!(value >= written);
        }
    }
}
