//! The crowd: clients on connections of their own, all asking for one product.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// Each client pauses so that together they ask at about this rate, whatever their number.
const REQUESTS_PER_SECOND: u32 = 4000;
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Request {
    pub began: SystemTime,
    pub latency: Duration,
    pub succeeded: bool,
}

/// Runs one client per address. All connect first, and then start together.
pub async fn stampede(addresses: &[SocketAddr], length: Duration) -> anyhow::Result<Vec<Request>> {
    let mut connections = Vec::new();
    for address in addresses {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        connections.push(sender);
    }
    let pause = Duration::from_secs(addresses.len() as u64) / REQUESTS_PER_SECOND;
    let end = Instant::now() + length;
    let clients: JoinSet<_> = connections.into_iter().map(|connection| client(connection, pause, end)).collect();
    Ok(clients.join_all().await.into_iter().flatten().collect())
}

async fn client(mut connection: SendRequest<Empty<Bytes>>, pause: Duration, end: Instant) -> Vec<Request> {
    let mut requests = Vec::new();
    while Instant::now() < end {
        let (began, start) = (SystemTime::now(), Instant::now());
        let succeeded = matches!(timeout(PATIENCE, get_product(&mut connection)).await, Ok(Ok(true)));
        requests.push(Request { began, latency: start.elapsed(), succeeded });
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
    }
    requests
}

async fn get_product(connection: &mut SendRequest<Empty<Bytes>>) -> anyhow::Result<bool> {
    connection.ready().await?;
    let request = http::Request::get("/products/42").header("host", "catalog.example").body(Empty::new())?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(head.status.is_success() && body.starts_with(br#"{"id":42,"#))
}
