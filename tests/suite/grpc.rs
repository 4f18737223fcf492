//! The gRPC layer, with generated clients over sockets.

use std::net::SocketAddr;
use std::sync::Arc;

use cache_core::{Cache, Policy};
use cache_examples::grpc::shop::catalog_client::CatalogClient;
use cache_examples::grpc::shop::catalog_server::{Catalog, CatalogServer};
use cache_examples::grpc::shop::{Product, ProductId, ProductIds, Renaming};
use cache_tower::GrpcCacheLayer;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tower::util::MapResponseLayer;
use tower::{Layer, ServiceBuilder};

use crate::support::*;

pub const GET_PRODUCT: &str = "/shop.Catalog/GetProduct";

/// A product's `sales` is the number of the call, and its title is the caller's credential.
#[derive(Clone, Default)]
pub struct Shop {
    pub origin: Origin,
    pub refusal: Arc<Mutex<Option<Code>>>,
    pub metadata: Option<(&'static str, &'static str)>,
    pub late_tag: Option<&'static str>,
}

impl Shop {
    async fn product(&self, id: i64, title: String) -> Result<Response<Product>, Status> {
        let sales = self.origin.loads() as i64 + 1;
        self.origin.clone().load().await.map_err(|_| Status::internal("the origin is down"))?;
        if let Some(tag) = self.late_tag {
            cache_core::depends_on(tag);
        }
        if let Some(code) = *self.refusal.lock() {
            let mut status = Status::new(code, sales.to_string());
            if let Some((name, value)) = self.metadata {
                status.metadata_mut().insert(name, value.parse().unwrap());
            }
            return Err(status);
        }
        let mut response = Response::new(Product { id, title, sales });
        let (name, value) = self.metadata.unwrap_or(("x-region", "eu"));
        response.metadata_mut().insert(name, value.parse().unwrap());
        Ok(response)
    }
}

#[tonic::async_trait]
impl Catalog for Shop {
    type ListProductsStream = BoxStream<'static, Result<Product, Status>>;

    async fn get_product(&self, request: Request<ProductId>) -> Result<Response<Product>, Status> {
        self.product(request.get_ref().id, request.extensions().get::<String>().cloned().unwrap_or_default()).await
    }

    async fn list_products(&self, request: Request<ProductIds>) -> Result<Response<Self::ListProductsStream>, Status> {
        let first = self.product(0, String::new()).await?.into_inner();
        let product =
            move |id| if id < 0 { Err(Status::aborted("half-way")) } else { Ok(Product { id, ..first.clone() }) };
        Ok(Response::new(stream::iter(request.into_inner().ids).map(product).boxed()))
    }

    async fn rename_product(&self, request: Request<Renaming>) -> Result<Response<Product>, Status> {
        self.product(request.get_ref().id, request.into_inner().title).await
    }
}

pub fn public(cache: &Cache, policy: Policy) -> GrpcCacheLayer {
    GrpcCacheLayer::public(cache.clone()).method(GET_PRODUCT, policy)
}

fn with_trailer(response: http::Response<Body>) -> http::Response<Body> {
    let add = |mut frame: http_body::Frame<bytes::Bytes>| {
        frame.trailers_mut().map(|trailers| trailers.insert("x-cost", 7.into()));
        frame
    };
    response.map(|body| Body::new(body.map_frame(add)))
}

/// With an interceptor, further in than the layer, that may demand a credential.
async fn serve<A>(shop: &Shop, layer: GrpcCacheLayer<A>, credential: Option<&'static str>) -> SocketAddr
where
    A: Clone + Send + Sync + 'static,
{
    let authenticate = move |mut request: Request<()>| {
        if let Some(name) = credential {
            let user =
                request.metadata().get(name).ok_or(Status::unauthenticated("who?"))?.to_str().unwrap().to_owned();
            request.extensions_mut().insert(user);
        }
        Ok(request)
    };
    let catalog = CatalogServer::new(shop.clone()).accept_compressed(Gzip).send_compressed(Gzip);
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let mut server = Server::builder().layer(layer).layer(MapResponseLayer::new(with_trailer));
    let service = tonic::service::interceptor::InterceptedService::new(catalog, authenticate);
    tokio::spawn(server.add_service(service).serve_with_incoming(incoming));
    address
}

fn channel(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}"))
        .unwrap()
        .origin("http://shop.test".parse().unwrap())
        .connect_lazy()
}

pub async fn client<A: Clone + Send + Sync + 'static>(shop: &Shop, layer: GrpcCacheLayer<A>) -> CatalogClient<Channel> {
    CatalogClient::new(channel(serve(shop, layer, None).await))
}

pub fn asking(id: i64, metadata: &[(&'static str, &'static str)]) -> Request<ProductId> {
    let mut request = Request::new(ProductId { id });
    for (name, value) in metadata {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    request
}

async fn call(client: &CatalogClient<Channel>, request: Request<ProductId>) -> Result<i64, Code> {
    let answer = soon(client.clone().get_product(request)).await;
    answer.map(|product| product.into_inner().sales).map_err(|status| status.code())
}

async fn burst(client: &CatalogClient<Channel>, cache: &Cache, shop: &Shop) -> Vec<Result<i64, Code>> {
    let gate = shop.origin.hold_next();
    let before = cache.stats().total().loads_coalesced;
    let open = async {
        until("two wait", || cache.stats().total().loads_coalesced == before + 2).await;
        gate.open();
    };
    let mut answers = tokio::join!(join_all([(); 3].map(|()| call(client, asking(1, &[])))), open).0;
    answers.sort_by_key(|answer| answer.map_err(i32::from));
    answers
}

on_each! { [alone, redis, postgres, sqlite]
    async fn a_replay_on_another_pod_has_the_metadata_and_trailers_and_the_encoding_that_was_asked_for(fleet) {
        let shop = Shop::default();
        for _pod in 0..2 {
            let plain = client(&shop, public(&fleet.cache().await, Policy::new(HOUR))).await;
            let reads_gzip = plain.clone().accept_compressed(Gzip);
            let writes_gzip = plain.clone().send_compressed(Gzip);
            for (sales, (mut client, id, is_zipped)) in (1..).zip([(plain.clone(), 1, false), (plain, 2, false), (reads_gzip, 1, true), (writes_gzip, 1, false)]) {
                let (metadata, product, _) = client.get_product(ProductId { id }).await.unwrap().into_parts();
                assert_eq!((product.id, product.sales, metadata.contains_key("grpc-encoding")), (id, sales, is_zipped));
                assert!(metadata.get("x-region").unwrap() == "eu" && metadata.get("x-cost").unwrap() == "7");
            }
        }
    }
}

#[tokio::test]
async fn only_one_message_with_status_zero_of_a_listed_method_is_stored() {
    let shop = Shop::default();
    let layer = public(&Cache::default(), Policy::new(HOUR)).method(" shop.Catalog.ListProducts", Policy::new(HOUR));
    let mut client = client(&shop, layer).await;
    for (ids, calls) in [(vec![1], 1), (vec![1, 2], 2), (vec![1, -1], 2), (vec![], 2)] {
        let before = shop.origin.loads();
        for _ in 0..2 {
            let products = client.list_products(ProductIds { ids: ids.clone() }).await.unwrap().into_inner();
            assert_eq!(products.map(|product| product.map_or(-1, |product| product.id)).collect::<Vec<_>>().await, ids);
        }
        assert_eq!(shop.origin.loads() - before, calls, "{ids:?}");
    }
    let renaming = Renaming { id: 1, title: "a pen".into() };
    assert_ne!(
        client.rename_product(renaming.clone()).await.unwrap().get_ref(),
        client.rename_product(renaming).await.unwrap().get_ref()
    );
}

#[tokio::test]
async fn waiters_share_a_success_ask_again_after_a_refusal_and_are_kept_from_a_failing_server() {
    for (refusal, metadata, answers, calls) in [
        (None, None, [Ok(1); 3], 1),
        (None, Some(("set-cookie", "id=1")), [Ok(1), Ok(2), Ok(3)], 3),
        (None, Some(("cache-control", "private")), [Ok(1), Ok(2), Ok(3)], 3),
        (Some(Code::NotFound), None, [Err(Code::NotFound); 3], 3),
        (Some(Code::Internal), None, [Err(Code::Internal), Err(Code::Unavailable), Err(Code::Unavailable)], 1),
    ] {
        let cache = Cache::default();
        let shop = Shop { refusal: Arc::new(refusal.into()), metadata, ..Shop::default() };
        let client = client(&shop, public(&cache, Policy::new(HOUR))).await;
        assert_eq!((burst(&client, &cache, &shop).await, shop.origin.loads()), (answers.to_vec(), calls));
        *shop.refusal.lock() = None;
        assert_eq!(call(&client, asking(1, &[])).await, Ok(if answers == [Ok(1); 3] { 1 } else { calls as i64 + 1 }));
    }
}

#[tokio::test]
async fn a_trailer_can_forbid_sharing() {
    for (control, second) in [("private", 2), ("no-store", 2), ("public", 1)] {
        let add = move |mut frame: http_body::Frame<bytes::Bytes>| {
            frame.trailers_mut().map(|trailers| trailers.insert("cache-control", control.parse().unwrap()));
            frame
        };
        let service = ServiceBuilder::new()
            .layer(public(&Cache::default(), Policy::new(HOUR)).name("shop"))
            .map_response(move |response: http::Response<Body>| response.map(|body| Body::new(body.map_frame(add))))
            .service(CatalogServer::new(Shop::default()));
        let mut client = CatalogClient::new(service);
        for sales in [1, second] {
            assert_eq!(client.get_product(asking(1, &[])).await.unwrap().get_ref().sales, sales, "{control}");
        }
    }
}

#[tokio::test]
async fn no_anonymous_caller_gets_past_an_interceptor() {
    for name in ["authorization", "cookie", "x-api-key", "x-session"] {
        let layer = public(&Cache::default(), Policy::new(HOUR)).credential_header("x-session".parse().unwrap());
        let mut client = CatalogClient::new(channel(serve(&Shop::default(), layer, Some(name)).await));
        for user in ["ada", "bob"] {
            assert_eq!(client.get_product(asking(1, &[(name, user)])).await.unwrap().into_inner().title, user);
            assert_eq!(call(&client, asking(1, &[])).await, Err(Code::Unauthenticated));
        }
    }
}

#[tokio::test]
async fn callers_whom_any_metadata_tells_apart_get_their_own_answers() {
    for name in ["x-tenant-id", "x-forwarded-user", "never-heard-of", "accept-language", "if-none-match", "baggage"] {
        let (shop, logs) = (Shop::default(), Logs::capture());
        let layer = public(&Cache::default(), Policy::new(HOUR));
        let mut client = CatalogClient::new(channel(serve(&shop, layer.clone(), Some(name)).await));
        for (user, sales) in [("acme", 1), ("globex", 2)].repeat(2) {
            let product = client.get_product(asking(1, &[(name, user)])).await.unwrap().into_inner();
            assert_eq!((&*product.title, product.sales), (user, sales), "{name}");
        }
        assert_eq!(call(&client, asking(1, &[])).await, Err(Code::Unauthenticated));
        assert_eq!(logs.count(&format!("differ in `{name}`")), 1);

        layer.purge(GET_PRODUCT).await.unwrap();
        for (user, sales) in [("acme", 3), ("globex", 4)] {
            assert_eq!(call(&client, asking(1, &[(name, user)])).await, Ok(sales));
        }
    }
}

#[tokio::test]
async fn what_clients_meshes_and_tracers_add_to_a_call_splits_only_by_vary() {
    let names = [
        "grpc-previous-rpc-attempts",
        "x-user-agent",
        "x-request-id",
        "x-forwarded-for",
        "x-envoy-attempt-count",
        "x-envoy-expected-rq-timeout-ms",
        "traceparent",
        "x-b3-traceid",
        "x-datadog-trace-id",
        "x-build",
    ];
    for (metadata, expected) in [(None, [1, 1, 1]), (Some(("vary", "x-user-agent")), [1, 2, 1])] {
        let layer = public(&Cache::default(), Policy::new(HOUR)).ignore_header("x-build".parse().unwrap());
        let client = client(&Shop { metadata, ..Shop::default() }, layer).await;
        for (number, (value, sales)) in (60..).zip(["1", "2", "1"].into_iter().zip(expected)) {
            let mut request = asking(1, &names.map(|name| (name, value)));
            request.set_timeout(secs(number));
            let trace = tonic::metadata::MetadataValue::from_bytes(&number.to_be_bytes());
            request.metadata_mut().insert_bin("grpc-trace-bin", trace);
            assert_eq!(call(&client, request).await, Ok(sales));
        }
    }
}

#[tokio::test]
async fn binary_metadata_splits_too_and_cannot_flood_the_cache() {
    let cache = Cache::default();
    let client = client(&Shop::default(), public(&cache, Policy::new(HOUR))).await;
    for number in 1..=100_i64 {
        let mut request = asking(1, &[]);
        request
            .metadata_mut()
            .insert_bin("x-call-bin", tonic::metadata::MetadataValue::from_bytes(&number.to_be_bytes()));
        assert_eq!(call(&client, request).await, Ok(number));
    }
    assert_eq!(cache.stats().entries(), 32);
}

#[tokio::test]
async fn a_keyed_layer_shares_within_a_key() {
    let tenant = |head: &http::request::Parts| Some(head.headers.get("x-tenant")?.as_bytes().to_vec());
    let client = client(
        &Shop::default(),
        GrpcCacheLayer::keyed(Cache::default(), tenant).method(GET_PRODUCT, Policy::new(HOUR)),
    )
    .await;
    let [acme, globex] = ["acme", "globex"].map(|tenant| [("x-tenant", tenant), ("authorization", "x")]);
    for (metadata, sales) in [(&acme[..], 1), (&globex, 2), (&[], 3), (&acme, 1), (&globex, 2), (&[], 4)] {
        assert_eq!(call(&client, asking(1, metadata)).await, Ok(sales));
    }
}

#[tokio::test]
async fn tags_come_from_the_message_even_if_it_is_compressed_and_a_method_can_be_purged() {
    let cache = Cache::default();
    let layer = public(&cache, Policy::new(HOUR))
        .tags(|_, message| ProductId::decode(message).map(|it| format!("product:{}", it.id)));
    let client = client(&Shop::default(), layer.clone()).await.send_compressed(Gzip);
    let both = async || [call(&client, asking(1, &[])).await.unwrap(), call(&client, asking(2, &[])).await.unwrap()];
    assert_eq!([both().await, both().await], [[1, 2]; 2]);
    cache.invalidate_tag("product:2").await.unwrap();
    assert_eq!(both().await, [1, 3]);
    layer.purge(GET_PRODUCT).await.unwrap();
    assert_eq!(both().await, [4, 5]);
}

#[tokio::test]
async fn a_refresh_that_finds_the_product_gone_removes_the_old_answer() {
    let cache = Cache::default();
    let shop = Shop::default();
    let client = client(&shop, public(&cache, Policy::new(ms(0)).stale(HOUR).stale_if_error(HOUR))).await;
    assert_eq!(call(&client, asking(1, &[])).await, Ok(1));
    *shop.refusal.lock() = Some(Code::NotFound);
    eventually("it is gone", async || call(&client, asking(1, &[])).await == Err(Code::NotFound)).await;
    assert_eq!(cache.stats().total().loads_failed, 1);
}

#[tokio::test]
async fn a_proxys_refusal_removes_the_old_answer_from_every_pod_and_its_trouble_does_not() {
    let withdrawals = [401, 403, 404, 410, 451, 302].map(|status| (status, true));
    for (status, is_removed) in withdrawals.into_iter().chain([400, 429, 502].map(|status| (status, false))) {
        let (fleet, refusal) = (Fleet::memory(), Arc::new(Mutex::new(None::<u16>)));
        let (server, refuses) = (CatalogServer::new(Shop::default()), Arc::clone(&refusal));
        let proxy = tower::service_fn(move |request: http::Request<Body>| {
            let (server, refuses) = (server.clone(), *refuses.lock());
            async move {
                match refuses {
                    Some(status) => Ok(http::Response::builder().status(status).body(Body::empty()).unwrap()),
                    None => tower::ServiceExt::oneshot(server, request).await,
                }
            }
        });
        let caches = [fleet.cache().await, fleet.cache().await];
        let [mut near, mut far] = caches.each_ref().map(|cache| {
            CatalogClient::new(public(cache, Policy::new(ms(0)).stale_if_error(HOUR)).name("shop").layer(proxy.clone()))
        });
        near.get_product(asking(1, &[])).await.unwrap();
        far.get_product(asking(1, &[])).await.unwrap();
        *refusal.lock() = Some(status);
        assert_eq!(near.get_product(asking(1, &[])).await.is_err(), is_removed, "{status}");
        hear(&caches[1], &caches[0]).await;
        // Only a pod that still has the old answer gets through this.
        *refusal.lock() = Some(502);
        assert_eq!(far.get_product(asking(1, &[])).await.is_err(), is_removed, "{status}");
    }
}

#[tokio::test]
async fn a_channels_layer_must_be_named_and_never_swaps_two_backends() {
    let logs = Logs::capture();
    let fleet = Fleet::redis();
    let shops = [Shop::default(), Shop::default()];
    let cache = fleet.cache().await;
    let mut backends = Vec::new();
    for (shop, name) in shops.iter().zip(["eu", "us"]) {
        backends.push(channel(serve(shop, public(&fleet.cache().await, Policy::new(ms(0))).name(name), None).await));
    }
    let unnamed = public(&cache, Policy::new(HOUR));
    for (layers, calls) in
        [([unnamed.clone(), unnamed.clone()], 2), (["eu", "us"].map(|name| unnamed.clone().name(name)), 3)]
    {
        for (layer, backend) in layers.iter().zip(&backends) {
            let mut client = CatalogClient::new(layer.layer(backend.clone()));
            for _ in 0..2 {
                assert!(soon(client.get_product(ProductId { id: 1 })).await.unwrap().metadata().contains_key("x-cost"));
            }
        }
        assert_eq!(shops.each_ref().map(|shop| shop.origin.loads()), [calls; 2]);
    }
    assert_eq!(logs.count("passes every call through"), 1);
}

#[tokio::test]
async fn a_callers_deadline_ends_its_wait_and_not_the_shared_load() {
    let cache = Cache::default();
    let shop = Shop::default();
    let backend = channel(serve(&shop, GrpcCacheLayer::public(Cache::default()), None).await);
    let client = CatalogClient::new(
        ServiceBuilder::new().layer(public(&cache, Policy::new(HOUR)).name("shop")).service(backend),
    );
    let spawn = |metadata: &[_]| {
        let mut client = client.clone();
        let request = asking(1, metadata);
        tokio::spawn(async move {
            client.get_product(request).await.map(|it| it.into_inner().sales).map_err(|it| it.code())
        })
    };
    let gate = shop.origin.hold_next();
    let leader = spawn(&[("grpc-timeout", "200m")]);
    gate.reached().await;
    let hasty = spawn(&[("grpc-timeout", "300m")]);
    let patient = spawn(&[]);
    assert_eq!(try_join_all([leader, hasty]).await.unwrap(), [Err(Code::DeadlineExceeded); 2]);
    gate.open();
    assert_eq!((patient.await.unwrap(), shop.origin.loads()), (Ok(1), 1));
}

#[tokio::test]
async fn a_message_past_the_limit_passes_through_intact() {
    let shop = Shop::default();
    let method = "/shop.Catalog/RenameProduct";
    let server = CatalogServer::new(shop.clone()).max_decoding_message_size(8 << 20);
    let layer = GrpcCacheLayer::public(Cache::default()).name("shop").method(method, Policy::new(HOUR));
    let mut client = CatalogClient::new(layer.layer(server)).max_decoding_message_size(8 << 20);
    for (length, calls) in [(1 << 20, 1), (1 << 20, 1), (5 << 20, 2), (5 << 20, 3)] {
        let product = client.rename_product(Renaming { id: 1, title: "a".repeat(length) }).await.unwrap().into_inner();
        assert_eq!((product.title.len(), shop.origin.loads()), (length, calls));
    }
}

#[tokio::test]
async fn grpc_web_passes_through() {
    let cache = Cache::default();
    let answer = async |_: http::Request<Body>| Ok::<_, std::convert::Infallible>(http::Response::new(Body::empty()));
    let service = public(&cache, sync_for(HOUR)).layer(tower::service_fn(answer));
    for (content_type, loads) in [("application/grpc-web+proto", 0), ("application/grpc", 1)] {
        let request =
            http::Request::post(format!("http://shop.test{GET_PRODUCT}")).header("content-type", content_type);
        let request = request.body(Body::new(http_body_util::Full::new(bytes::Bytes::from_static(&[0; 5]))));
        tower::ServiceExt::oneshot(service.clone(), request.unwrap()).await.unwrap();
        assert_eq!(cache.stats().total().loads_started, loads, "{content_type}");
    }
}

#[tokio::test]
async fn a_stale_answer_outlasts_a_failed_call_and_refreshes_wait_as_the_server_asks() {
    for (code, metadata, loads) in [
        (Code::ResourceExhausted, ("grpc-retry-pushback-ms", "600000"), 2),
        (Code::Unavailable, ("retry-after", "600"), 2),
        (Code::InvalidArgument, ("x-region", "eu"), 6),
    ] {
        let shop = Shop { metadata: Some(metadata), ..Shop::default() };
        let client = client(&shop, public(&Cache::default(), Policy::new(ms(0)).stale_if_error(HOUR))).await;
        assert_eq!(call(&client, asking(1, &[])).await, Ok(1));
        *shop.refusal.lock() = Some(code);
        for _ in 0..5 {
            assert_eq!(call(&client, asking(1, &[])).await, Ok(1), "{code:?}");
        }
        assert_eq!(shop.origin.loads(), loads, "{code:?}");
    }
}

#[tokio::test]
async fn per_request_metadata_and_trailers_reach_only_their_own_caller() {
    let shop = Shop { metadata: Some(("x-request-id", "first")), ..Shop::default() };
    let layer = public(&Cache::default(), Policy::new(HOUR)).per_request_header("x-cost".parse().unwrap());
    let mut client = client(&shop, layer).await;
    for is_own in [true, false] {
        let answer = client.get_product(asking(1, &[])).await.unwrap();
        assert_eq!(["x-request-id", "x-cost"].map(|name| answer.metadata().contains_key(name)), [is_own; 2]);
    }
    assert_eq!(shop.origin.loads(), 1);
}

#[tokio::test]
async fn a_method_under_a_prefix_that_cannot_be_seen_passes_through() {
    let shop = Shop::default();
    let service = public(&Cache::default(), Policy::new(HOUR)).name("shop").layer(CatalogServer::new(shop.clone()));
    let service = tower::ServiceExt::map_request(service, |mut request: http::Request<axum::body::Body>| {
        request.extensions_mut().remove::<axum::extract::OriginalUri>();
        request
    });
    let router = axum::Router::new().nest_service("/{tenant}", service);
    for (tenant, sales) in [("acme", 1), ("globex", 2)] {
        let mut client =
            CatalogClient::with_origin(router.clone(), format!("http://shop.test/{tenant}").parse().unwrap());
        assert_eq!(client.get_product(asking(1, &[])).await.unwrap().get_ref().sales, sales);
    }
}

#[tokio::test]
async fn every_call_is_counted_once_and_can_be_explained() {
    let (cache, shop) = (Cache::default(), Shop::default());
    let layer = public(&cache, Policy::new(HOUR));
    let mut client = client(&shop, layer.clone()).await;
    for metadata in [&[][..], &[], &[("authorization", "Bearer a")]] {
        call(&client, asking(1, metadata)).await.unwrap();
    }
    client.rename_product(Renaming::default()).await.unwrap();
    *shop.refusal.lock() = Some(Code::NotFound);
    for _ in 0..2 {
        call(&client, asking(2, &[])).await.unwrap_err();
    }
    let counts = cache.stats().of("grpc");
    assert_eq!((counts.hits, counts.misses, counts.bypassed), (1, 2, 3));

    let explain = async |path: &str, id| {
        let request = http::Request::post(format!("http://shop.test{path}")).header("content-type", "application/grpc");
        layer.explain(request.body(ProductId { id }.encode_to_vec().into()).unwrap()).await
    };
    assert!(explain(GET_PRODUCT, 1).await.unwrap().memory.is_some());
    let refused = explain(GET_PRODUCT, 2).await.unwrap();
    assert_eq!((refused.memory, refused.last_unstored.unwrap().reason), (None, "uncacheable"));
    assert_eq!(explain("/shop.Catalog/RenameProduct", 1).await.unwrap_err().reason, "method");
}

#[tokio::test]
async fn verify_and_shadow_mode_find_an_answer_that_has_changed() {
    let cache = Cache::default();
    for (name, layer, second_answer) in [
        ("verified", public(&cache, Policy::new(HOUR)).verify(1.0), 1),
        ("shadowed", public(&cache, Policy::new(HOUR)).shadow(), 2),
    ] {
        let client = client(&Shop::default(), layer.name(name)).await;
        assert_eq!(
            [call(&client, asking(1, &[])).await, call(&client, asking(1, &[])).await],
            [Ok(1), Ok(second_answer)]
        );
        assert_eq!((cache.stats().of(name).hits, cache.stats().of(name).calls()), (1, 2));
    }
    until("both are found", || cache.stats().total().differences == 2).await;
}
