//! A stand-in for hosted services: one endpoint that enforces a service's documented rules, in front of
//! real Redis servers. Keys and channels are spread over those by their slots.

mod resp;
mod rules;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

pub use self::rules::Rules;
use self::rules::Scripts;
use crate::Redis;

pub struct Hosted {
    pub port: u16,
    service: Arc<Service>,
    _stop: oneshot::Sender<()>,
    pub shards: Vec<Redis>,
}

/// What all sessions share.
struct Service {
    rules: Rules,
    shard_ports: Vec<u16>,
    scripts: Scripts,
    /// When each token expires. If there is none, no password is needed.
    tokens: watch::Sender<HashMap<String, Instant>>,
    /// A command that contains this text waits.
    held_text: watch::Sender<Option<&'static str>>,
    held_commands: AtomicUsize,
    expired_connections: AtomicUsize,
}

impl Hosted {
    pub fn start(rules: Rules) -> Self {
        let shards = Vec::from_iter((0..rules.shards).map(|_| Redis::start()));
        let service = Arc::new(Service {
            rules,
            shard_ports: shards.iter().map(|shard| shard.port).collect(),
            scripts: Scripts::default(),
            tokens: watch::Sender::default(),
            held_text: watch::Sender::default(),
            held_commands: AtomicUsize::new(0),
            expired_connections: AtomicUsize::new(0),
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (_stop, stopped) = oneshot::channel();
        let served = Arc::clone(&service);
        // A thread of its own, so that a test which blocks its runtime does not stop the service.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accept(listener, served));
            _ = runtime.block_on(stopped);
        });
        Self { port, service, _stop, shards }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Returns a source of tokens. From the first token on, a connection needs one. It is closed when that
    /// expires, unless it has sent a newer one.
    pub fn token_source(&self) -> impl Fn(Duration) -> String + Clone + Send + Sync + use<> {
        let service = Arc::clone(&self.service);
        move |validity| {
            let mut token = String::new();
            service.tokens.send_modify(|tokens| {
                token = format!("secret-token-{}", tokens.len());
                tokens.insert(token.clone(), Instant::now() + validity);
            });
            token
        }
    }

    pub fn expire_tokens(&self) {
        self.service.tokens.send_modify(|tokens| tokens.values_mut().for_each(|expiry| *expiry = Instant::now()));
    }

    /// How many connections were closed because their token expired.
    pub fn expired_connections(&self) -> usize {
        self.service.expired_connections.load(SeqCst)
    }

    /// Makes commands that contain the text wait, with all that follow on their connections. `None` ends that.
    pub fn hold(&self, text: Option<&'static str>) {
        self.service.held_text.send_replace(text);
    }

    /// How many commands have ever had to wait.
    pub fn held_commands(&self) -> usize {
        self.service.held_commands.load(SeqCst)
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.shards.iter().flat_map(|shard| shard.keys(pattern)).collect()
    }
}

async fn accept(listener: std::net::TcpListener, service: Arc<Service>) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(session::serve(client, Arc::clone(&service)));
    }
}
