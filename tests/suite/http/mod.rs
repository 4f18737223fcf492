//! The HTTP layer. Section numbers are those of RFC 9111.

mod bodies;
mod client;
#[cfg(feature = "paused-clock")]
mod failures;
mod flights;
#[cfg(feature = "paused-clock")]
mod freshness;
mod harmless;
mod keys;
mod operating;
mod options;
mod orders;
mod purging;
mod ranges;
mod reloads;
mod sharing;
mod slow_clients;
mod splits;
mod stacks;
mod storing;
mod tags;
mod validation;
mod variants;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use cache_core::Cache;
use cache_tower::CacheLayer;
use futures_util::future::try_join_all;
use http::request::{Builder, Parts};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
#[cfg(feature = "paused-clock")]
use tokio::time::advance;
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

type Script = Arc<dyn Fn(&Parts, String) -> Response<Body> + Send + Sync>;

/// A service whose answers are scripted. By default their bodies are the numbers of its calls.
#[derive(Clone)]
pub struct Upstream {
    pub origin: Origin,
    script: Arc<Mutex<Script>>,
    seen: Arc<Mutex<Vec<Parts>>>,
}

/// A status, then header lines, all separated by `|`.
fn response(head: &str, body: impl Into<Body>) -> Response<Body> {
    let mut lines = head.split('|').map(str::trim);
    let builder = Response::builder().status(lines.next().unwrap());
    lines
        .filter_map(|line| line.split_once(':'))
        .fold(builder, |it, (name, value)| it.header(name, value.trim()))
        .body(body.into())
        .unwrap()
}

/// A method, a URI, then header lines, all separated by `|`.
fn request(head: &str) -> Builder {
    let mut lines = head.split('|').map(str::trim);
    let (method, uri) = lines.next().unwrap().split_once(' ').unwrap();
    let builder = Request::builder().method(method).uri(uri);
    let builder =
        if uri.starts_with('/') && !head.contains("| host:") { builder.header("host", "shop.test") } else { builder };
    lines.filter_map(|line| line.split_once(':')).fold(builder, |it, (name, value)| it.header(name, value.trim()))
}

fn date_in(seconds: i64) -> String {
    let span = Duration::from_secs(seconds.unsigned_abs());
    httpdate::fmt_http_date(if seconds < 0 { SystemTime::now() - span } else { SystemTime::now() + span })
}

impl Upstream {
    pub fn saying(head: &str) -> Self {
        let upstream = Self {
            origin: Origin::default(),
            script: Arc::new(Mutex::new(Arc::new(|_, _| unreachable!()))),
            seen: Arc::default(),
        };
        upstream.say(head);
        upstream
    }

    fn scripted(script: impl Fn(&Parts, String) -> Response<Body> + Send + Sync + 'static) -> Self {
        let upstream = Self::saying("200");
        *upstream.script.lock() = Arc::new(script);
        upstream
    }

    fn say(&self, head: &str) {
        let head = head.to_owned();
        *self.script.lock() = Arc::new(move |_, number| response(&head, number));
    }

    fn calls(&self) -> usize {
        self.origin.loads()
    }

    fn last(&self) -> Parts {
        self.seen.lock().last().unwrap().clone()
    }

    fn service(&self) -> BoxCloneSyncService<Request<Body>, Response<Body>, Infallible> {
        let upstream = self.clone();
        BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
            let upstream = upstream.clone();
            let head = request.into_parts().0;
            async move {
                upstream.seen.lock().push(head.clone());
                let number = (upstream.calls() + 1).to_string();
                let script = Arc::clone(&upstream.script.lock());
                Ok(if upstream.origin.load().await.is_ok() { script(&head, number) } else { response("502", number) })
            }
        }))
    }

    pub fn behind<A>(&self, layer: CacheLayer<A>) -> App {
        App::new(layer.layer(self.service()))
    }

    /// With no lifetime of the layer's own.
    fn proxied(&self) -> App {
        self.behind(CacheLayer::public(Cache::default()))
    }

    fn cached(&self, cache: &Cache) -> App {
        self.behind(CacheLayer::public(cache.clone()).ttl(HOUR))
    }
}

#[derive(Clone)]
pub struct App(BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> String {
        Vec::from_iter(self.headers.get_all(name).iter().map(|value| value.to_str().unwrap())).join(", ")
    }
}

impl App {
    fn new<S, B>(service: S) -> Self
    where
        S: tower::Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
    {
        Self(BoxCloneSyncService::new(service.map_response(|response| response.map(Body::new))))
    }

    async fn open(&self, head: &str) -> Response<Body> {
        soon(self.0.clone().oneshot(request(head).body(Body::empty()).unwrap())).await.unwrap()
    }

    pub async fn send(&self, head: &str) -> Reply {
        let (head, body) = self.open(head).await.into_parts();
        let text = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).trim().to_owned();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    fn spawn(&self, head: &str) -> JoinHandle<Reply> {
        let app = self.clone();
        let head = head.to_owned();
        tokio::spawn(async move { app.send(&head).await })
    }

    async fn text(&self, head: &str) -> String {
        self.send(head).await.text
    }

    async fn get(&self) -> String {
        self.text("GET /").await
    }

    /// The bodies of these requests, sent in turn.
    async fn texts(&self, heads: &[&str]) -> String {
        let mut texts = Vec::new();
        for head in heads {
            texts.push(self.text(head).await);
        }
        texts.join(" ")
    }

    /// The first request is held in the upstream until all the others wait for it.
    async fn burst(&self, cache: &Cache, upstream: &Upstream, heads: &[&str]) -> Vec<Reply> {
        let gate = upstream.origin.hold_next();
        let before = cache.stats().total().loads_coalesced;
        let mut calls = vec![self.spawn(heads[0])];
        gate.reached().await;
        calls.extend(heads[1..].iter().map(|head| self.spawn(head)));
        until("the others wait", || cache.stats().total().loads_coalesced == before + heads.len() as u64 - 1).await;
        gate.open();
        try_join_all(calls).await.unwrap()
    }
}

fn distinct_texts(replies: &[Reply]) -> usize {
    std::collections::HashSet::<_>::from_iter(replies.iter().map(|reply| &reply.text)).len()
}
