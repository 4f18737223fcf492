//! The HTTP layer in front of reqwest.

mod profile;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cache_core::Explanation;
use http::Response;
use reqwest::{Body, Client, Request, RequestBuilder, ResponseBuilderExt};
use sha2::{Digest, Sha256};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use self::profile::Profile;
use crate::http::OwnTimeout;
use crate::rules::detail::Detail;
use crate::rules::roles::{Role, Roles};
use crate::{CacheLayer, NotCached, ResponseBody};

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
/// Clients with one name share responses only if they have the same default headers, proxies and policy for redirects.
/// reqwest hides a default header that is marked as sensitive, so such a client shares only with its own clones. With
/// a cookie store, a public layer passes every request through. Clients that differ only in a TLS identity, a proxy's
/// credentials or how they resolve hosts need different names, since nothing shows those.
///
/// A response that took a redirect is not stored, unless the client follows none.
///
/// Only the caller whose request failed gets its error. Those who waited for it get a 503. One whose timeout passes
/// while it waits gets a 504, whether that is the request's or the client's.
#[derive(Clone)]
pub struct CachedClient {
    client: Client,
    timeout: Option<Duration>,
    /// It is kept for `explain`, where it makes no difference whether it is public or keyed.
    layer: Arc<CacheLayer<()>>,
    service: BoxCloneSyncService<http::Request<Body>, Response<ResponseBody<Body>>, reqwest::Error>,
}

/// Where a redirect has led.
#[derive(Clone)]
struct FinalUrl(reqwest::Url);

impl CachedClient {
    /// `name` becomes the layer's [`name`](CacheLayer::name).
    pub fn new<A>(name: &str, client: Client, layer: CacheLayer<A>) -> Self {
        let profile = Profile::parse(&format!("{client:?}"));
        let layer = keyed_on(&profile, layer.name(name).without_kind());
        let sender = client.clone();
        let service = layer.layer(service_fn(move |request| execute(sender.clone(), request)));
        Self { client, timeout: profile.timeout, layer: Arc::new(layer), service: BoxCloneSyncService::new(service) }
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
        let mut response = match timeout.or(self.timeout) {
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

    /// As [`CacheLayer::explain`], for a request as this client would send it.
    ///
    /// # Errors
    ///
    /// If the layer passes such a request through.
    pub async fn explain(&self, request: Request) -> Result<Explanation, NotCached> {
        let request =
            http::Request::<Body>::try_from(request).map_err(|_| NotCached { reason: Detail::NoKey.as_str() });
        self.layer.explain(request?).await
    }
}

/// Puts in the layer's keys what the client adds to each request.
fn keyed_on(profile: &Profile, mut layer: CacheLayer<()>) -> CacheLayer<()> {
    static UNDESCRIBED_CLIENTS: AtomicU64 = AtomicU64::new(0);

    let common = layer.common_mut();
    let sharing = &mut common.sharing;
    let description =
        profile.description(|name| sharing.ignored_headers.contains(name) && !sharing.is_credential(name));
    // A store's cookies change with every login, so even one client's requests cannot be taken for the same.
    if profile.has_cookie_store() {
        sharing.unseen_roles = Roles::NONE.and(Role::Credential);
    }
    match description {
        Ok(description) => {
            sharing.sender = Some(Sha256::digest(description).into());
            layer
        }
        Err(cause) => {
            sharing.sender = Some(Sha256::digest(UNDESCRIBED_CLIENTS.fetch_add(1, Relaxed).to_le_bytes()).into());
            common.entries.advise(&format!(
                "a CachedClient shares no response with other clients or pods, since {cause}. To share them, put the \
                 credential on each request, and use a `keyed` layer whose key is that credential"
            ));
            // The number stands for this client only in this process.
            layer.local()
        }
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
