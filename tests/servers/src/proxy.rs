use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// What happens to bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Open,
    /// They wait, and the socket stays open.
    Held,
    /// The socket is closed.
    Cut,
}

#[derive(Clone, Copy, Default)]
struct Flows {
    requests: Flow,
    replies: Flow,
    /// What Redis sends on a connection that has subscribed.
    messages: Flow,
    upstream: u16,
    /// What a round trip takes longer.
    delay: Duration,
}

/// A TCP proxy in front of a Redis on loopback. It needs a tokio runtime.
pub struct Proxy {
    pub port: u16,
    flows: watch::Sender<Flows>,
    accepted: Arc<AtomicUsize>,
    _listener: JoinSet<()>,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, flows, accepted) = (
            listener.local_addr().unwrap().port(),
            watch::Sender::new(Flows { upstream, ..Flows::default() }),
            Arc::<AtomicUsize>::default(),
        );
        let (watched, counted, mut task) = (flows.subscribe(), Arc::clone(&accepted), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                counted.fetch_add(1, SeqCst);
                connections.spawn(relay(client, watched.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, flows, accepted, _listener: task }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set_all(&self, flow: Flow) {
        self.flows.send_modify(|flows| *flows = Flows { requests: flow, replies: flow, messages: flow, ..*flows });
    }

    /// Closes the open connections and sends new ones elsewhere, as a managed Redis does in a failover.
    pub fn redirect(&self, upstream: u16) {
        self.flows.send_modify(|flows| flows.upstream = upstream);
    }

    pub fn set_replies(&self, flow: Flow) {
        self.flows.send_modify(|flows| flows.replies = flow);
    }

    pub fn set_messages(&self, flow: Flow) {
        self.flows.send_modify(|flows| flows.messages = flow);
    }

    /// Makes each round trip take this much longer. Bytes that are sent meanwhile do not wait for each other.
    pub fn set_delay(&self, delay: Duration) {
        self.flows.send_modify(|flows| flows.delay = delay);
    }

    pub fn connections_accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }
}

async fn relay(client: TcpStream, mut flows: watch::Receiver<Flows>) -> io::Result<()> {
    let upstream = flows.borrow().upstream;
    let server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let has_subscribed = AtomicBool::new(false);
    let downstream = |flows: &Flows| if has_subscribed.load(SeqCst) { flows.messages } else { flows.replies };
    let up = pump(
        from_client,
        to_server,
        flows.clone(),
        |flows| flows.requests,
        |bytes| {
            has_subscribed.fetch_or(bytes.windows(9).any(|word| word == b"SUBSCRIBE"), SeqCst);
        },
    );
    let down = pump(from_server, to_client, flows.clone(), downstream, |_| ());
    tokio::select! {
        ended = up => ended,
        ended = down => ended,
        _ = flows.wait_for(|flows| flows.upstream != upstream || [flows.requests, downstream(flows)].contains(&Flow::Cut)) => Ok(()),
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut flows: watch::Receiver<Flows>,
    flow_of: impl Fn(&Flows) -> Flow,
    observe: impl Fn(&[u8]),
) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel(64);
    let settings = flows.clone();
    let receive = async move {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let due = Instant::now() + settings.borrow().delay / 2;
            _ = queue.send((due, buffer[..length].to_vec())).await;
            if length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let forward = async {
        while let Some((due, bytes)) = queued.recv().await {
            observe(&bytes);
            let unheld = flows.wait_for(|flows| flow_of(flows) != Flow::Held).await;
            let flow = unheld.map_or(Flow::Cut, |flows| flow_of(&flows));
            if bytes.is_empty() || flow == Flow::Cut {
                break;
            }
            // A timer would round even a time in the past up to its next tick.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = receive => ended,
        ended = forward => ended,
    }
}
