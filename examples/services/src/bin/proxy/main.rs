//! A reverse proxy: `CacheLayer::public` around an HTTP client.

mod caching;
mod upstream;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use cache_examples::serving::Serving;
use clap::Parser;
use http::{StatusCode, Version};
use tower::{Layer, ServiceExt};

use crate::caching::Caching;
use crate::upstream::{Upstream, remove_hop_by_hop};

/// Forwards to one HTTP server, and caches what its responses allow
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    upstream: Upstream,
    #[command(flatten)]
    caching: Caching,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { serving, upstream, caching } = Arguments::parse();
    serving.observe()?;
    let client = caching.layer(serving.cache("proxy")?.build()?).name("proxy").layer(upstream.client()?);

    let forward = tower::service_fn(move |request: Request| {
        let (client, request) = (client.clone(), upstream.address(request));
        async move {
            let mut response: Response = match request {
                Err(error) => (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
                Ok(request) => match client.oneshot(request).await {
                    Ok(response) => response.map(Body::new),
                    Err(error) => (StatusCode::BAD_GATEWAY, format!("{:#}\n", anyhow::anyhow!(error))).into_response(),
                },
            };
            remove_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            Ok(response)
        }
    });
    Ok(axum::serve(serving.listen()?, tower::make::Shared::new(forward)).await?)
}
