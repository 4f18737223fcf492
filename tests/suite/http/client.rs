//! The layer in front of reqwest.

use cache_tower::CachedClient;
use reqwest::ClientBuilder;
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

fn built(builder: ClientBuilder, layer: CacheLayer) -> CachedClient {
    CachedClient::new("rates", builder.no_proxy().build().unwrap(), layer)
}

fn sending(fields: &str, is_sensitive: bool) -> ClientBuilder {
    let mut headers = response(&format!("200 | {fields}"), "").into_parts().0.headers;
    headers.values_mut().for_each(|value| value.set_sensitive(is_sensitive));
    reqwest::Client::builder().default_headers(headers)
}

async fn texts(clients: &[&CachedClient], url: &str) -> String {
    let mut texts = Vec::new();
    for client in clients {
        texts.push(get(client, url).await.text().await.unwrap());
    }
    texts.join(" ")
}

#[tokio::test]
async fn clients_with_one_name_and_other_default_headers_each_get_their_own_response() {
    for name in ["authorization", "x-api-key", "cookie", "x-tenant-id", "accept-language"] {
        for (vary, is_sensitive) in [(name, false), (name, true), ("accept", false), ("accept", true)] {
            let upstream = Upstream::saying(&format!("200 | cache-control: max-age=60 | vary: {vary}"));
            let (url, fleet) = (serve(&upstream).await, Fleet::memory());
            let (here, there) = (fleet.cache().await, fleet.cache().await);
            let [ada, bob, eve] = [("ada", &here), ("bob", &here), ("eve", &there)].map(|(user, cache)| {
                built(sending(&format!("{name}: {user}"), is_sensitive), CacheLayer::public(cache.clone()))
            });
            let anonymous = client(CacheLayer::public(here));
            let order = [&ada, &bob, &eve, &anonymous, &ada.clone(), &bob, &eve, &anonymous];
            assert_eq!(texts(&order, &url).await, "1 2 3 4 1 2 3 4", "{name} {vary} {is_sensitive}");

            anonymous.send(anonymous.inner().put(&url)).await.unwrap();
            assert_eq!(texts(&[&ada, &bob], &url).await, "6 7");
        }
    }
}

#[tokio::test]
async fn clients_that_send_the_same_share_across_pods_and_one_that_hides_it_says_why_not() {
    for (first, second, is_sensitive, expected) in [
        ("authorization: ada | x-a: \"1\", }", "x-a: \"1\", } | authorization: ada", false, "1 1"),
        ("x-pod: a", "x-pod: b", false, "1 1"),
        ("x-pod: a | x-a: 1", "x-pod: a | x-a: 2", false, "1 2"),
        ("authorization: hunter", "authorization: hunter", true, "1 2"),
    ] {
        let (fleet, logs) = (Fleet::memory(), Logs::capture());
        let url = serve(&Upstream::saying("200 | cache-control: max-age=60")).await;
        let pod = async |fields| {
            let layer = CacheLayer::public(fleet.cache().await).ignore_header("x-pod".parse().unwrap());
            built(sending(fields, is_sensitive), layer)
        };
        let (near, far) = (pod(first).await, pod(second).await);
        assert_eq!(texts(&[&near, &far], &url).await, expected, "{first}");
        assert!(near.explain(near.inner().get(&url).build().unwrap()).await.unwrap().memory.is_some());
        assert_eq!((logs.count("`authorization` is marked as sensitive") > 0, logs.count("hunter")), (is_sensitive, 0));
    }
}

#[tokio::test]
async fn a_client_that_follows_redirects_does_not_get_anothers_stored_redirect() {
    let upstream = Upstream::scripted(|head, _| match head.uri.path() {
        "/old" => response("301 | location: /new", "moved"),
        _ => response("200", "found"),
    });
    let (url, layer) = (serve(&upstream).await + "/old", CacheLayer::public(Cache::default()).ttl(HOUR));
    let staying = built(reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()), layer.clone());
    assert_eq!(texts(&[&staying, &client(layer)], &url).await, "moved found");
}

#[tokio::test]
async fn a_requests_own_unknown_header_splits_a_clients_entries() {
    let (url, client) = (serve(&Upstream::saying("200")).await, client(CacheLayer::public(Cache::default()).ttl(HOUR)));
    for (tenant, expected) in [("acme", "1"), ("globex", "2"), ("acme", "1")] {
        let response = client.send(client.inner().get(&url).header("x-tenant-id", tenant)).await.unwrap();
        assert_eq!(response.text().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_clients_own_timeouts_end_its_callers_wait() {
    let limits: [fn(ClientBuilder, Duration) -> ClientBuilder; 2] =
        [ClientBuilder::timeout, ClientBuilder::read_timeout];
    for limit in limits {
        let (upstream, layer) =
            (Upstream::saying("200"), CacheLayer::public(Cache::default()).ttl(HOUR).load_limit(HOUR));
        let url = serve(&upstream).await;
        let (patient, hasty) = (client(layer.clone()), built(limit(reqwest::Client::builder(), ms(20)), layer));
        let gate = upstream.origin.hold_all();
        let (patient, ended) = tokio::join!(get(&patient, &url), async {
            gate.reached().await;
            let ended = soon(hasty.send(hasty.inner().get(&url))).await;
            gate.open();
            ended
        });
        assert!(ended.map_or_else(|error| error.is_timeout(), |response| response.status() == 504));
        assert_eq!(patient.status(), 200);
    }
}

#[tokio::test]
async fn a_requests_timeout_takes_the_place_of_its_clients() {
    let upstream = Upstream::saying("200");
    let url = serve(&upstream).await;
    let client = built(reqwest::Client::builder().timeout(ms(1)), CacheLayer::public(Cache::default()).ttl(HOUR));
    let gate = upstream.origin.hold_next();
    let (response, ()) = tokio::join!(client.send(client.inner().get(&url).timeout(HOUR)), async {
        gate.reached().await;
        sleep(ms(150)).await;
        gate.open();
    });
    assert_eq!(response.unwrap().status(), 200);
}
