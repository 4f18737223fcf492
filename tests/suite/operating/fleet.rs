use cache_core::fleet::{Event, FleetError, Scope, Severity, Target};
use cache_core::{Cache, Mode};
use test_servers::{Flow, Proxy, Redis};

use crate::support::*;

fn operator(fleet: &Fleet) -> cache_core::fleet::Fleet {
    fleet.builder().operator().build().unwrap().fleet().timeout(secs(20))
}

async fn listed(operator: &cache_core::fleet::Fleet, pods: usize) {
    eventually("the pods are listed", async || {
        operator.survey().await.is_ok_and(|survey| survey.pods.len() == pods && survey.is_confirmed())
    })
    .await;
}

on_each! { [redis, cluster, serverless, postgres, sqlite]
    async fn what_the_pods_confirm_has_happened_in_each(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await;
        let both = async || [a.get(1).await, b.get(1).await];
        both().await;
        let operator = operator(&fleet);
        listed(&operator, 2).await;
        let counts = operator.survey().await.unwrap().counts()["item"];
        assert_eq!((counts.calls(), counts.loads_started, counts.hit_ratio()), (2, 1, Some(0.5)));

        let mut watch = operator.watch().await.unwrap();
        for target in [Target::tags(["item:1"]), Target::name("ITEM"), Target::all()] {
            let written = origin.write();
            assert!(operator.purge(target.clone()).await.unwrap().is_confirmed());
            assert_eq!(both().await, [written; 2], "{target:?}");

            let (newer, refresh) = (origin.write(), origin.hold_next());
            assert!(operator.mark_stale(target.clone()).await.unwrap().is_confirmed());
            assert_eq!(both().await, [written; 2], "{target:?}");
            let newcomer = fleet.pod(&sync_for(HOUR).stale(HOUR), &origin).await;
            assert_eq!((newcomer.get(1).await, newcomer.counts().stale_served), (written, 1), "{target:?}");
            refresh.open();
            eventually("the value is refreshed", async || both().await == [newer; 2]).await;
            newcomer.cache.shutdown().await;
        }
        let event = soon(watch.next()).await;
        assert!(matches!(&event, Some(Event::Purge { scope, .. }) if *scope == Scope::of_tag("item:1")), "{event:?}");
    }

    async fn a_switch_holds_for_later_pods_and_outlasts_a_flush(fleet) {
        let origin = Origin::default();
        let pod = fleet.pod(&sync_for(HOUR), &origin).await;
        pod.get(1).await;
        let operator = operator(&fleet);
        listed(&operator, 1).await;
        assert!(operator.set_name_mode("item", Mode::Off).await.unwrap().is_confirmed());
        assert_eq!(origin.write(), pod.get(1).await);

        let later = fleet.pod(&sync_for(HOUR), &origin).await;
        assert_eq!(origin.write(), later.get(1).await);
        assert_eq!(origin.write(), later.get(1).await);

        fleet.flush();
        let survey = operator.set_verify(Some(0.0)).await.unwrap();
        assert_eq!((survey.pods.len(), survey.is_confirmed(), survey.settings.len()), (2, true, 2), "{:?}", survey.settings);
        assert_eq!(origin.write(), pod.get(1).await);

        assert!(operator.set_name_mode("item", Mode::On).await.unwrap().is_confirmed());
        let cached = later.get(2).await;
        origin.write();
        assert_eq!([pod.get(2).await, later.get(2).await], [cached; 2]);
    }

    async fn an_unknown_namespace_or_name_lists_the_known_ones(fleet) {
        let pod = fleet.pod(&sync_for(HOUR), &Origin::default()).await;
        pod.get(1).await;
        listed(&operator(&fleet), 1).await;
        let error = operator(&fleet).purge(Target::name("items")).await.unwrap_err();
        assert!(matches!(&error, FleetError::UnknownName { known, .. } if known.contains(&"item".to_owned())), "{error}");

        let astray = fleet.builder().operator().namespace("shop").build().unwrap().fleet();
        let error = astray.purge(Target::all()).await.unwrap_err();
        let FleetError::UnknownNamespace { known, .. } = &error else { panic!("{error}") };
        // A service that hides its shards does not list its channels.
        let expected = (!matches!(fleet, Fleet::Hosted(_))).then(|| vec!["cache".to_owned()]);
        assert_eq!(*known, expected);
        assert_eq!(astray.force(true).set_name_mode("anything", Mode::Off).await.unwrap().pods.len(), 0);
    }
}

#[tokio::test]
async fn a_pod_that_is_cut_off_is_named_as_not_confirming() {
    let fleet = Fleet::redis();
    let proxy = Proxy::to(fleet.server().port).await;
    let _well = fleet.cache().await;
    let cut_off = Cache::builder().redis(proxy.url()).pod_name("far").build().unwrap();
    connected(&cut_off).await;
    let operator = operator(&fleet);
    listed(&operator, 2).await;

    proxy.set_messages(Flow::Held);
    let operator = operator.timeout(secs(3));
    let survey = operator.purge(Target::tags(["all"])).await.unwrap();
    let unconfirmed = Vec::from_iter(survey.pods.iter().filter(|pod| !pod.has_confirmed()).map(|pod| pod.label()));
    assert_eq!((survey.is_confirmed(), unconfirmed), (false, vec!["far"]));
}

#[tokio::test]
async fn a_forced_name_never_hides_the_one_that_pods_know() {
    let cache = Cache::default();
    let fleet = cache.fleet();
    fleet.clone().force(true).set_name_mode("gadget", Mode::Off).await.unwrap();
    cache.named::<u64, u64>("shop::gadget", sync_for(HOUR)).set(&1, 1).await.unwrap();
    let survey = fleet.clone().force(true).set_name_verify("gadget", Some(1.0)).await.unwrap();
    assert_eq!(Vec::from_iter(survey.settings.iter().map(|setting| setting.name.as_deref())), [Some("shop::gadget")]);

    let findings = fleet.doctor().await.unwrap();
    assert!(findings.iter().any(|finding| finding.detail.contains("100% of hits")), "{findings:?}");
    assert_eq!(fleet.set_verify(None).await.unwrap().settings, []);
}

#[tokio::test]
#[ignore = "needs Redis 6.2 and faketime: tests/full servers"]
async fn a_pod_that_has_been_stalled_for_long_keeps_its_name_and_is_a_problem() {
    let fleet = Fleet::Redis(Redis::with_own_clock(""));
    let proxy = Proxy::to(fleet.server().port).await;
    let stalled = Cache::builder().redis(proxy.url()).store_timeout(HOUR).pod_name("stalled").build().unwrap();
    stalled.fleet().survey().await.unwrap();
    proxy.set_all(Flow::Held);
    fleet.server().set_clock(60);
    let findings = operator(&fleet).doctor().await.unwrap();
    let problem = findings.iter().find(|finding| finding.severity == Severity::Problem);
    assert_eq!(problem.map(|finding| &*finding.detail), Some("stalled: did not answer"), "{findings:?}");
}

#[tokio::test]
async fn the_doctor_finds_a_harmful_eviction_policy_and_a_wrong_password() {
    let fleet = Fleet::Redis(Redis::with("maxmemory 64mb\nmaxmemory-policy allkeys-random"));
    let _pod = fleet.cache().await;
    let operator = operator(&fleet);
    listed(&operator, 1).await;
    let problems = async |operator: &cache_core::fleet::Fleet| {
        let findings = operator.doctor().await.unwrap().into_iter();
        let problems = findings.filter(|finding| finding.severity == Severity::Problem && finding.fix.is_some());
        Vec::from_iter(problems.map(|finding| finding.check))
    };
    assert_eq!(problems(&operator).await, ["eviction"]);
    fleet.server().run::<()>("CONFIG SET maxmemory-policy volatile-lru");
    assert_eq!(problems(&operator).await, [""; 0]);

    fleet.server().run::<()>("ACL SETUSER ops on >right ~* &* +@all");
    let url = fleet.server().url().replace("://", "://ops:wrong@");
    assert_eq!(problems(&Cache::builder().redis(url).operator().build().unwrap().fleet()).await, ["rights"]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_thousand_pods_answer_one_question() {
    let fleet = Fleet::memory();
    let mut pods = Vec::new();
    for _ in 0..1_000 {
        pods.push(fleet.builder().build().unwrap());
    }
    tokio::time::sleep(secs(1)).await;
    let survey = operator(&fleet).set_mode(Mode::Off).await.unwrap();
    assert_eq!((survey.pods.len(), survey.is_confirmed()), (1_000, true));
}

#[tokio::test]
async fn a_watch_ends_with_its_cache() {
    let cache = Cache::default();
    let mut watch = cache.fleet().watch().await.unwrap();
    cache.shutdown().await;
    assert_eq!(soon(watch.next()).await, None);
}
