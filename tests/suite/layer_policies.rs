//! Each option of a `Policy`, through the HTTP layer and through the gRPC layer.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, OnOutage, Policy};
use cache_examples::grpc::shop::ProductId;
use cache_examples::grpc::shop::catalog_client::CatalogClient;
use cache_examples::grpc::shop::catalog_server::CatalogServer;
use cache_tower::CacheLayer;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tonic::Code;
use tower::Layer;

use crate::grpc::{Shop, public};
use crate::http::Upstream;
use crate::support::*;

/// The number of the call that answered.
type Answer = Result<u64, Refusal>;

#[derive(Debug)]
enum Refusal {
    Http(u16),
    Grpc(Code),
}

#[derive(Clone)]
struct Pod(Arc<dyn Fn(i64) -> BoxFuture<'static, Answer> + Send + Sync>);

impl Pod {
    async fn get(&self, id: i64) -> u64 {
        self.0(id).await.unwrap()
    }

    fn spawn(&self, id: i64) -> JoinHandle<Answer> {
        tokio::spawn(self.0(id))
    }

    async fn refuses(&self, id: i64, status: u16, code: Code) {
        let answer = self.0(id).await;
        assert!(
            matches!(answer, Err(Refusal::Http(it)) if it == status)
                || matches!(answer, Err(Refusal::Grpc(it)) if it == code),
            "{answer:?}"
        );
    }
}

#[derive(Clone)]
enum Service {
    Http(Upstream),
    Grpc(Shop),
}

/// Applies each option twice: as a method of the HTTP layer, and to the `Policy` that the gRPC layer takes.
macro_rules! pod {
    ($service:expr, $cache:expr, $ttl:expr $(, $option:ident($($length:expr)?))*) => {
        $service.pod(&$cache, |layer| layer.ttl($ttl)$(.$option($($length)?))*, Policy::new($ttl)$(.$option($($length)?))*)
    };
}

impl Service {
    fn origin(&self) -> &Origin {
        match self {
            Self::Http(upstream) => &upstream.origin,
            Self::Grpc(shop) => &shop.origin,
        }
    }

    fn pod(&self, cache: &Cache, configure: impl FnOnce(CacheLayer) -> CacheLayer, policy: Policy) -> Pod {
        match self {
            Self::Http(upstream) => {
                let app = upstream.behind(configure(CacheLayer::public(cache.clone())));
                Pod(Arc::new(move |id| {
                    let app = app.clone();
                    Box::pin(async move {
                        let reply = app.send(&format!("GET /{id}")).await;
                        if reply.status == 200 {
                            Ok(reply.text.parse().unwrap())
                        } else {
                            Err(Refusal::Http(reply.status))
                        }
                    })
                }))
            }
            Self::Grpc(shop) => {
                let client =
                    CatalogClient::new(public(cache, policy).name("shop").layer(CatalogServer::new(shop.clone())));
                Pod(Arc::new(move |id| {
                    let mut client = client.clone();
                    Box::pin(async move {
                        let answer = soon(client.get_product(ProductId { id })).await;
                        answer
                            .map(|product| product.into_inner().sales as u64)
                            .map_err(|status| Refusal::Grpc(status.code()))
                    })
                }))
            }
        }
    }
}

macro_rules! through_both {
    ($(async fn $name:ident($service:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn run($service: Service) $body

            #[cfg(feature = "paused-clock")]
            #[tokio::test(start_paused = true)]
            async fn http() {
                run(Service::Http(Upstream::saying("200"))).await;
            }

            #[cfg(feature = "paused-clock")]
            #[tokio::test(start_paused = true)]
            async fn grpc() {
                run(Service::Grpc(Shop::default())).await;
            }
        }
    )*};
}

async fn time_to_expiry(pod: &Pod, id: i64) -> Duration {
    let first = pod.get(id).await;
    let began = Instant::now();
    while pod.get(id).await == first {
        sleep(secs(1)).await;
    }
    began.elapsed()
}

through_both! {
    async fn ttl_and_both_jitters(service) {
        assert_eq!(time_to_expiry(&pod!(service, Cache::default(), secs(10)), 1).await, secs(10));
        let by_key = pod!(service, Cache::default(), secs(10), jitter(secs(99)));
        let random = pod!(service, Cache::default(), secs(10), random_jitter(secs(99)));
        for (pod, ids, is_spread) in [(&by_key, [1; 6], false), (&by_key, [2, 3, 4, 5, 6, 7], true), (&random, [1; 6], true)] {
            let mut lifetimes = Vec::new();
            for id in ids {
                lifetimes.push(time_to_expiry(pod, id).await);
            }
            assert!(lifetimes.iter().all(|lifetime| (secs(10)..=secs(109)).contains(lifetime)));
            assert_eq!(lifetimes.iter().any(|lifetime| *lifetime != lifetimes[0]), is_spread);
        }
    }

    async fn refresh_and_stale(service) {
        let pod = pod!(service, Cache::default(), secs(10), refresh(secs(5)), stale(secs(10)));
        pod.get(1).await;
        for (pause, at_once, then) in [(4, 1, 1), (2, 1, 2), (19, 2, 3), (21, 4, 4)] {
            sleep(secs(pause)).await;
            assert_eq!(pod.get(1).await, at_once);
            settle().await;
            assert_eq!(pod.get(1).await, then);
        }
    }

    async fn stale_if_error_and_error_ttl(service) {
        let pod = pod!(service, Cache::default(), secs(10), stale_if_error(secs(10)), error_ttl(secs(3)));
        pod.get(1).await;
        service.origin().fail_with(ErrorKind::Other);
        sleep(secs(15)).await;
        assert_eq!(pod.get(1).await, 1);
        sleep(secs(6)).await;
        pod.refuses(1, 502, Code::Internal).await;
        service.origin().fail_with(None);
        pod.refuses(1, 503, Code::Unavailable).await;
        sleep(secs(3)).await;
        assert_eq!(pod.get(1).await, 4);
    }

    async fn both_timeouts(service) {
        let pod = pod!(service, Cache::default(), secs(10), stale_if_error(HOUR), soft_timeout(secs(1)), timeout(secs(3)));
        pod.get(1).await;
        sleep(secs(11)).await;
        let gate = service.origin().hold_all();
        let began = Instant::now();
        assert_eq!((pod.get(1).await, began.elapsed()), (1, secs(1)));
        pod.refuses(2, 504, Code::DeadlineExceeded).await;
        assert_eq!(began.elapsed(), secs(4));
        gate.open();
        settle().await;
        assert_eq!([pod.get(1).await, pod.get(2).await], [2, 3]);
    }

    async fn load_limit(service) {
        let pod = pod!(service, Cache::default(), HOUR, load_limit(secs(5)));
        let gate = service.origin().hold_next();
        let _stuck = pod.spawn(1);
        let began = Instant::now();
        gate.reached().await;
        assert_eq!((pod.get(1).await, began.elapsed()), (2, secs(5)));
    }

    async fn local_and_lease(service) {
        let store = MemoryStore::new();
        let links = [store.link(), store.link()];
        let [a, b] = links.each_ref().map(|link| Cache::builder().memory(link).build().unwrap());
        assert_eq!([pod!(service, a, HOUR, local()).get(1).await, pod!(service, b, HOUR, local()).get(1).await], [1, 2]);

        let gate = service.origin().hold_next();
        let _stuck = pod!(service, a, HOUR, lease(secs(9))).spawn(2);
        let began = Instant::now();
        gate.reached().await;
        links[0].set_down(true);
        assert_eq!(pod!(service, b, HOUR).get(2).await, 4);
        assert!((secs(9)..secs(10)).contains(&began.elapsed()));
    }

    async fn overload_and_outage(service) {
        let pod = pod!(service, Cache::builder().max_concurrent_loads(1).max_queued_loads(0).build().unwrap(), HOUR);
        let gate = service.origin().hold_next();
        let _running = pod.spawn(1);
        gate.reached().await;
        pod.refuses(2, 503, Code::ResourceExhausted).await;

        let link = MemoryStore::new().link();
        link.set_down(true);
        let cache = Cache::builder().memory(&link).on_outage(OnOutage::Reject).build().unwrap();
        pod!(service, cache, HOUR).refuses(1, 503, Code::Unavailable).await;
    }
}
