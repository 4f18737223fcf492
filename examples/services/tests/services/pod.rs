use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use http::{Request, Response};
use hyper_util::rt::TokioIo;
use test_servers::{Process, free_port};
use tokio::net::TcpStream;

pub struct Pod {
    pub process: Process,
    pub address: String,
    metrics: String,
}

impl Pod {
    pub fn start(program: &str, arguments: &str) -> Self {
        let metrics = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(program);
        command.args(["--listen", "127.0.0.1:0", "--metrics", &metrics]).args(arguments.split_whitespace());
        let mut process = Process::spawn(command.stdout(Stdio::piped()));
        let line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { address: line.strip_prefix("Listening on ").unwrap().to_owned(), process, metrics }
    }

    pub async fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
        send(&self.address, line, headers, body).await
    }

    pub async fn get(&self, path: &str) -> Response<String> {
        self.send(&format!("GET {path}"), &[], "").await
    }

    pub async fn exposition(&self) -> String {
        send(&self.metrics, "GET /metrics", &[], "").await.into_body()
    }
}

/// On a connection of its own.
async fn send(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path).header("host", "shop.example");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = sender.send_request(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    Response::from_parts(head, String::from_utf8(to_bytes(Body::new(body), usize::MAX).await.unwrap().into()).unwrap())
}

/// Over every pod and label.
pub async fn total(pods: &[Pod], metric: &str) -> f64 {
    let mut total = 0.0;
    for pod in pods {
        let text = pod.exposition().await;
        let samples = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric));
        total += samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>();
    }
    total
}

pub async fn until_total(pods: &[Pod], metric: &str, expected: f64) {
    let poll = async {
        while total(pods, metric).await < expected {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let is_reached = tokio::time::timeout(Duration::from_secs(30), poll).await.is_ok();
    assert!(is_reached, "{metric} stayed at {}, below {expected}", total(pods, metric).await);
}
