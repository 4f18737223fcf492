//! The HTTP layer in front of reqwest.

use std::fmt;
use std::time::Duration;

use http::Response;
use reqwest::{Body, Client, Request, RequestBuilder, ResponseBuilderExt};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::http::OwnTimeout;
use crate::rules::detail::Detail;
use crate::{CacheLayer, ResponseBody};

const TIMEOUT_MARGIN: Duration = Duration::from_millis(50);

/// A reqwest client behind a [`CacheLayer`], which sends one request per fleet for each URL.
///
/// ```no_run
/// use cache_core::Cache;
/// use cache_tower::{CacheLayer, CachedClient};
///
/// # async fn rates() -> reqwest::Result<String> {
/// let client = CachedClient::new("rates", reqwest::Client::new(), CacheLayer::public(Cache::global()));
/// let request = client.inner().get("https://rates.example/eur");
/// client.send(request).await?.text().await
/// # }
/// ```
///
/// The layer sees a request's own headers, and not the client's default headers or cookies. So clients that differ
/// in those need different names. A response that took a redirect is not stored, unless the client follows none.
///
/// Only the caller whose request failed gets its error. Those who waited for it get a 503, and one whose own
/// timeout passes while it waits gets a 504.
#[derive(Clone)]
pub struct CachedClient {
    client: Client,
    service: BoxCloneSyncService<http::Request<Body>, Response<ResponseBody<Body>>, reqwest::Error>,
}

/// Where a redirect has led.
#[derive(Clone)]
struct FinalUrl(reqwest::Url);

impl CachedClient {
    /// `name` becomes the layer's [`name`](CacheLayer::name).
    pub fn new<A>(name: &str, client: Client, layer: CacheLayer<A>) -> Self {
        let sender = client.clone();
        let service = layer.name(name).layer(service_fn(move |request| execute(sender.clone(), request)));
        Self { client, service: BoxCloneSyncService::new(service) }
    }

    /// The client without the cache, to build requests with.
    pub fn inner(&self) -> &Client {
        &self.client
    }

    /// As [`execute`](Self::execute), for a request that is not built yet.
    ///
    /// # Errors
    ///
    /// Also if it cannot be built.
    pub async fn send(&self, request: RequestBuilder) -> reqwest::Result<reqwest::Response> {
        self.execute(request.build()?).await
    }

    /// Answers from the cache, or sends the request.
    ///
    /// # Errors
    ///
    /// As [`Client::execute`].
    pub async fn execute(&self, request: Request) -> reqwest::Result<reqwest::Response> {
        let url = request.url().clone();
        let timeout = request.timeout().copied();
        let mut request = http::Request::try_from(request)?;
        if let Some(timeout) = timeout {
            request.extensions_mut().insert(OwnTimeout(timeout));
        }
        let answer = self.service.clone().oneshot(request);
        let mut response = match timeout {
            // A request that is sent fails by itself, with reqwest's error, and that should come first.
            Some(timeout) => tokio::time::timeout(timeout.saturating_add(TIMEOUT_MARGIN), answer)
                .await
                .unwrap_or_else(|_| Ok(timed_out()))?,
            None => answer.await?,
        };
        let url = response.extensions_mut().remove().map_or(url, |FinalUrl(url)| url);
        let mut with_url = Response::builder().url(url);
        response.extensions_mut().extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
        Ok(response.map(Body::wrap).into())
    }
}

fn timed_out() -> Response<ResponseBody<Body>> {
    let mut response = Response::default();
    *response.status_mut() = http::StatusCode::GATEWAY_TIMEOUT;
    response
}

async fn execute(client: Client, request: http::Request<Body>) -> reqwest::Result<Response<Body>> {
    let request = Request::try_from(request)?;
    let asked = request.url().clone();
    let response = client.execute(request).await?;
    let answered = response.url().clone();
    let mut response = Response::from(response);
    // Its directives are about another URL. Those of the redirect are not known.
    if answered != asked {
        response.extensions_mut().insert(Detail::Redirect);
        response.extensions_mut().insert(FinalUrl(answered));
    }
    Ok(response)
}

impl fmt::Debug for CachedClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedClient").finish_non_exhaustive()
    }
}
