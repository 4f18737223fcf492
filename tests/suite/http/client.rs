//! The layer in front of reqwest.

use cache_tower::CachedClient;
use tokio::net::TcpListener;

use super::*;

async fn serve(upstream: &Upstream) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback_service(upstream.service())).into_future());
    url
}

fn client(layer: CacheLayer) -> CachedClient {
    CachedClient::new("rates", reqwest::Client::builder().no_proxy().build().unwrap(), layer)
}

async fn get(client: &CachedClient, url: &str) -> reqwest::Response {
    client.send(client.inner().get(url)).await.unwrap()
}

#[tokio::test]
async fn a_fleet_of_clients_sends_one_request_and_a_write_purges_it() {
    let fleet = Fleet::redis();
    let upstream = Upstream::saying("200 | cache-control: max-age=60");
    let url = serve(&upstream).await + "/eur?day=1";
    let caches = [fleet.cache().await, fleet.cache().await, fleet.cache().await];
    let clients = caches.clone().map(|cache| client(CacheLayer::public(cache)));
    let gate = upstream.origin.hold_next();
    let calls = futures_util::future::join_all(clients.iter().cycle().take(60).map(|client| get(client, &url)));
    let (responses, ()) = tokio::join!(calls, async {
        until("all wait", || caches.iter().map(|cache| cache.stats().total().loads_coalesced).sum::<u64>() == 59).await;
        gate.open();
    });
    for response in responses {
        assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(1)));
        assert_eq!(response.text().await.unwrap(), "1");
    }

    let [client, ..] = &clients;
    assert_eq!(client.send(client.inner().get(&url).bearer_auth("ada")).await.unwrap().text().await.unwrap(), "2");
    client.send(client.inner().put(&url).body("1.1")).await.unwrap();
    assert_eq!(get(client, &url).await.text().await.unwrap(), "4");
}

#[tokio::test]
async fn a_followed_redirect_is_not_stored_under_the_first_url() {
    let upstream = Upstream::scripted(|head, number| match head.uri.path() {
        "/latest" => response("302 | location: /today | cache-control: no-store", ""),
        _ => response("200 | cache-control: max-age=60", number),
    });
    let url = serve(&upstream).await;
    let client = client(CacheLayer::public(Cache::default()));
    for expected in ["2", "4"] {
        let response = get(&client, &format!("{url}/latest")).await;
        assert_eq!(response.url().path(), "/today");
        assert_eq!(response.text().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn errors_and_timeouts_reach_their_callers() {
    let client = client(CacheLayer::public(Cache::default()).ttl(HOUR));
    let refused = client.send(client.inner().get(format!("http://127.0.0.1:{}", test_servers::free_port()))).await;
    assert!(refused.unwrap_err().is_connect());

    let upstream = Upstream::saying("200");
    let url = serve(&upstream).await;
    let gate = upstream.origin.hold_all();
    let (patient, impatient) = tokio::join!(get(&client, &url), async {
        gate.reached().await;
        let impatient = client.send(client.inner().get(&url).timeout(ms(20))).await.unwrap();
        gate.open();
        impatient
    });
    assert_eq!((patient.status().as_u16(), impatient.status().as_u16()), (200, 504));
}

#[tokio::test]
async fn one_callers_timeout_does_not_fail_those_who_wait_for_it() {
    let (cache, upstream) = (Cache::default(), Upstream::saying("200 | cache-control: max-age=60"));
    let (url, client) = (serve(&upstream).await, client(CacheLayer::public(cache.clone())));
    let gate = upstream.origin.hold_next();
    let patient = async {
        gate.reached().await;
        get(&client, &url).await
    };
    let (hasty, patient) = tokio::join!(client.send(client.inner().get(&url).timeout(secs(1))), patient);
    assert!(hasty.map_or_else(|error| error.is_timeout(), |response| response.status() == 504));
    assert_eq!(patient.text().await.unwrap(), "2");
}

#[tokio::test]
async fn a_write_that_times_out_purges_its_url() {
    let upstream = Upstream::saying("200 | cache-control: max-age=60");
    let (url, client) = (serve(&upstream).await, client(CacheLayer::public(Cache::default())));
    get(&client, &url).await;
    let _gate = upstream.origin.hold_next();
    _ = client.send(client.inner().put(&url).timeout(secs(1))).await;
    eventually("it is purged", async || get(&client, &url).await.text().await.unwrap() == "3").await;
}
