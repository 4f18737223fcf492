//! Services that hide their shards behind one endpoint, by a stand-in that enforces their rules.

use cache_core::{Named, depends_on};

use super::*;

#[tokio::test]
async fn each_service_works_with_the_line_that_the_manual_gives() {
    for rules in [Rules::ELASTICACHE_SERVERLESS, Rules::ENTERPRISE] {
        let service = Hosted::start(rules);
        exercise(Cache::builder().redis_proxy(service.url())).await;
    }
    let upstash = Hosted::start(Rules::UPSTASH);
    exercise(Cache::builder().redis(upstash.url())).await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_the_way_out_and_confirms_no_invalidation() {
    type Connect = fn(CacheBuilder, String) -> CacheBuilder;
    let one_shard = |rules| Rules { shards: 1, needs_one_slot: false, ..rules };
    let cases: [(Rules, Connect, &str); 9] = [
        (Rules::ELASTICACHE_SERVERLESS, CacheBuilder::redis, "`redis_proxy`"),
        (one_shard(Rules::ELASTICACHE_SERVERLESS), CacheBuilder::redis, "may not publish here, so use `redis_proxy`"),
        (Rules::ENTERPRISE, CacheBuilder::redis, "`redis_proxy`"),
        (Rules::ENTERPRISE, |builder, url| builder.redis_cluster([url]), "`redis_proxy`"),
        (Rules { has_subscribe: true, ..Rules::ENVOY }, CacheBuilder::redis, "several shards"),
        (Rules::ENVOY, CacheBuilder::redis_proxy, "passes on pub/sub"),
        (one_shard(Rules::ENVOY), CacheBuilder::redis, "passes on pub/sub"),
        (Rules::TWEMPROXY, CacheBuilder::redis_proxy, "passes on pub/sub"),
        (one_shard(Rules::TWEMPROXY), CacheBuilder::redis, "passes on pub/sub"),
    ];
    for (rules, connect, way_out) in cases {
        let service = Hosted::start(rules);
        let cache = connect(Cache::builder(), service.url()).store_timeout(secs(10)).build().unwrap();
        // At once, as a program's first write may come.
        assert!(cache.invalidate_tag("all").await.is_err(), "{way_out}");
        until(way_out, || format!("{:?}", cache.health()).contains(way_out)).await;
        assert!(!cache.health().is_ready(), "{way_out}");
        assert_eq!(Items::new(cache, sync_for(HOUR), &Origin::default()).get(7).await, 1);
        assert_eq!(service.keys("*:value"), [""; 0]);
    }
}

#[tokio::test]
async fn a_value_past_a_services_request_limit_stays_in_its_pod_and_is_no_outage() {
    let service = Hosted::start(Rules::UPSTASH);
    let cache = pod(&Cache::builder().redis(service.url()), &Origin::default()).await.cache;
    let named = cache.named::<u64, String>("large", sync_for(HOUR).lease(HOUR));
    for _ in 0..2 {
        named.get_or_load(&7, async || anyhow::Ok(crate::support::noise(11_000_000))).await.unwrap();
    }
    assert_eq!(cache.stats().total().loads_started, 1);
    assert_eq!(cache.health().connection(), &Connection::Connected);
    until("the lease is free", || service.keys("*:lock").is_empty()).await;
}

async fn serverless_pods<const N: usize>(origin: &Origin) -> (Hosted, [Items; N]) {
    let fleet = Fleet::serverless();
    let pods = fleet.pods(&sync_for(HOUR), origin).await;
    let Fleet::Hosted(service) = fleet else { unreachable!() };
    (service, pods)
}

/// Starts an invalidation, and returns once its step with this text waits in the service.
async fn invalidate_up_to(service: &Hosted, step: &'static str, writer: &Items, tag: &'static str) {
    service.hold(Some(step));
    let cache = writer.cache.clone();
    tokio::spawn(async move { cache.invalidate_tag(tag).await });
    until("the step waits", || service.held_commands() > 0).await;
}

/// Text that only the script which deletes tags has.
const DELETION: &str = "Removes the versions of some tags";
const FINAL_NOTICE: &str = " ended:";

#[tokio::test]
async fn a_load_does_not_commit_between_the_deletion_of_its_late_tag_and_the_notice() {
    let origin = Origin::default();
    let (service, [loader, writer, newcomer]) = serverless_pods(&origin).await;
    let article = |pod: &Items| pod.cache.named::<u64, u64>("article", sync_for(HOUR));
    let get = |article: Named<u64, u64>| {
        let origin = origin.clone();
        let load = async move || origin.load().await.inspect(|_| depends_on("author"));
        tokio::spawn(async move { article.get_or_load(&7, load).await })
    };
    let gate = origin.hold_next();
    let overtaken = get(article(&loader));
    gate.reached().await;

    origin.write();
    invalidate_up_to(&service, FINAL_NOTICE, &writer, "author").await;
    gate.open();
    assert_eq!(value_of(overtaken).await, 1);
    assert_eq!(value_of(get(article(&newcomer))).await, 2);
}

#[tokio::test]
async fn a_value_that_is_read_between_the_announcement_and_the_deletion_does_not_stay() {
    for does_the_writer_die in [false, true] {
        let origin = Origin::default();
        let (service, [writer, reader]) = serverless_pods(&origin).await;
        reader.get(7).await;
        origin.write();
        invalidate_up_to(&service, DELETION, &writer, "item:7").await;
        let reads_it_again = async || reader.get(7).await == 1 && reader.counts().redis_hits > 0;
        eventually("the announcement is heard", reads_it_again).await;

        service.hold(does_the_writer_die.then_some(FINAL_NOTICE));
        eventually("the reader follows", async || reader.get(7).await == 2).await;
    }
}

#[tokio::test]
async fn an_invalidation_starts_over_for_a_pod_that_subscribed_after_its_announcement() {
    let origin = Origin::default();
    let (service, [writer]) = serverless_pods(&origin).await;
    writer.get(7).await;
    origin.write();
    service.hold(Some(DELETION));
    let cache = writer.cache.clone();
    let invalidation = tokio::spawn(async move { cache.invalidate_tag("item:7").await });
    until("the deletion waits", || service.held_commands() == 1).await;

    let builder = Cache::builder().redis_proxy(service.url());
    let late = pod(&builder, &origin).await;
    assert_eq!(late.get(7).await, 1);
    service.hold(Some(FINAL_NOTICE));
    until("the notice waits", || service.held_commands() == 2).await;
    let page = |pod: &Items| pod.cache.named::<u64, u64>("page", sync_for(HOUR).inherit());
    assert_eq!(page(&late).get_or_load_borrowed(&7, || late.try_get(7)).await.unwrap(), 1);

    service.hold(None);
    soon(invalidation).await.unwrap().unwrap();
    assert_eq!(page(&writer).peek(&7).await, Ok(None));
}

#[tokio::test]
async fn an_invalidation_starts_over_if_the_listeners_have_given_up_on_its_notice() {
    let origin = Origin::default();
    let (service, [reader]) = serverless_pods(&origin).await;
    let writer = Cache::builder().redis_proxy(service.url()).store_timeout(HOUR).build().unwrap();
    connected(&writer).await;
    let page = |cache: &Cache| cache.named::<u64, u64>("page", sync_for(HOUR).inherit());
    reader.get(7).await;
    origin.write();
    service.hold(Some(DELETION));
    let cache = writer.clone();
    let invalidation = tokio::spawn(async move { cache.invalidate_tag("item:7").await });
    // The reader drops its copy when it hears the announcement, and again when it gives up.
    eventually("it has given up", async || reader.get(7).await == 1 && reader.counts().redis_hits >= 2).await;

    service.hold(Some(FINAL_NOTICE));
    until("the notice waits", || service.held_commands() == 2).await;
    assert_eq!(page(&reader.cache).get_or_load_borrowed(&7, || reader.try_get(7)).await.unwrap(), 1);
    service.hold(None);
    soon(invalidation).await.unwrap().unwrap();
    assert_eq!(page(&writer).peek(&7).await, Ok(None));
}

#[tokio::test]
async fn a_cluster_node_is_not_taken_for_a_proxy() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        assert!(denial(Cache::builder().redis_proxy(node.url())).await.1.contains("use `redis_cluster`"));
    }
}
