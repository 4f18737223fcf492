//! A reverse proxy: `CacheLayer::public`, with no `ttl`, around an HTTP client.

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use cache_examples::serving::Serving;
use cache_tower::CacheLayer;
use clap::Parser;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, StatusCode, Uri, Version, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};

/// Forwards to one HTTP server, and caches what its responses allow
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    serving: Serving,
    /// The server, such as http://127.0.0.1:9000
    #[arg(long, value_name = "URL", value_parser = upstream)]
    upstream: Authority,
}

fn upstream(text: &str) -> anyhow::Result<Authority> {
    let uri: Uri = text.trim().parse()?;
    ensure!(uri.scheme().is_none_or(|scheme| *scheme == Scheme::HTTP), "the proxy speaks plain http only");
    ensure!(uri.path_and_query().is_none_or(|path| path == "/"), "give no path: requests keep their own");
    uri.into_parts().authority.context("expected a URL such as http://127.0.0.1:9000")
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok());
    let listed = Vec::from_iter(listed.flat_map(|line| line.split(',')).map(|name| name.trim().to_owned()));
    let always = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    for name in listed.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
}

/// Runs outside the layer, so that the key is made of exactly what goes upstream.
fn address_to(upstream: &Authority, request: Request) -> http::Result<Request> {
    let (mut head, body) = request.into_parts();
    remove_hop_by_hop(&mut head.headers);
    if let Some(authority) = head.uri.authority() {
        head.headers.insert(header::HOST, authority.as_str().try_into()?);
    }
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    head.uri = Uri::builder().scheme(Scheme::HTTP).authority(upstream.clone()).path_and_query(path).build()?;
    head.version = Version::HTTP_11;
    Ok(Request::from_parts(head, body))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { serving, upstream } = Arguments::parse();
    serving.observe()?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    let client = CacheLayer::public(serving.cache("proxy").build()?).name("proxy").layer(client);

    let forward = tower::service_fn(move |request: Request| {
        let (client, request) = (client.clone(), address_to(&upstream, request));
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
