//! Clients that come at their own pace, however slow the service is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout};

use super::service::Spending;

pub const PATIENCE: Duration = Duration::from_secs(1);
const TRIES: usize = 3;

const UNCACHED_PER_SECOND: f64 = 50.0;

/// One try of a client.
pub struct Request {
    pub began: SystemTime,
    pub customer: usize,
    /// When its answer was loaded, if it got one in time.
    pub loaded_at: Option<SystemTime>,
}

#[derive(Clone)]
pub struct Service {
    client: Client<HttpConnector, Empty<Bytes>>,
    pods: Arc<[SocketAddr]>,
}

impl Service {
    pub fn new(pods: Arc<[SocketAddr]>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).build(connector), pods }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let pod = self.pods[fastrand::usize(..self.pods.len())];
        let response = self.client.get(format!("http://{pod}{path}").parse()?).await?;
        anyhow::ensure!(response.status().is_success(), "{path} gave {}", response.status());
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }

    /// Loads one customer after another from `first` on, with two for each core under way. Returns how many it did a second.
    pub async fn warm(&self, first: usize, length: Duration) -> anyhow::Result<f64> {
        let (next, began) = (AtomicUsize::new(first), Instant::now());
        let work = async |_| {
            while began.elapsed() < length {
                self.get::<Spending>(&format!("/customers/{}", next.fetch_add(1, Relaxed))).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..2 * std::thread::available_parallelism()?.get()).map(work)).await?;
        Ok((next.into_inner() - first) as f64 / began.elapsed().as_secs_f64())
    }

    /// The customer with the number n is asked for 1/n as often as the first.
    pub async fn zipf(&self, customers: usize, rate: f64, length: Duration) -> Vec<Request> {
        let sums = Vec::from_iter((1..=customers).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        }));
        let mut random = fastrand::Rng::with_seed(0);
        let client = || {
            let drawn = random.f64() * sums[customers - 1];
            self.clone().ask(sums.partition_point(|sum| *sum < drawn))
        };
        at_rate(rate, length, client).await.into_iter().flatten().collect()
    }

    /// How long each took, be it to fail.
    pub async fn uncached_queries(&self, length: Duration) -> Vec<Duration> {
        let query = || {
            let (service, began) = (self.clone(), Instant::now());
            async move {
                _ = service.get::<()>("/uncached").await;
                began.elapsed()
            }
        };
        at_rate(UNCACHED_PER_SECOND, length, query).await
    }

    async fn ask(self, customer: usize) -> Vec<Request> {
        let mut tries = Vec::<Request>::new();
        while tries.len() < TRIES && tries.last().is_none_or(|last| last.loaded_at.is_none()) {
            let began = SystemTime::now();
            let answer = timeout(PATIENCE, self.get::<Spending>(&format!("/customers/{customer}"))).await;
            tries.push(Request { began, customer, loaded_at: answer.ok().and_then(Result::ok).map(|it| it.loaded_at) });
        }
        tries
    }
}

async fn at_rate<F>(rate: f64, length: Duration, mut start: impl FnMut() -> F) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (mut ticks, mut tasks) = (interval(Duration::from_secs_f64(1.0 / rate)), JoinSet::new());
    for _ in 0..(rate * length.as_secs_f64()) as usize {
        ticks.tick().await;
        tasks.spawn(start());
    }
    tasks.join_all().await
}
