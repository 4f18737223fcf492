use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::Cluster;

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

#[derive(Clone, Default)]
struct Flows {
    requests: Flow,
    replies: Flow,
    /// It takes the place of `replies` for this many of the first connections.
    earlier_replies: (usize, Flow),
    /// What Redis sends on a connection that has subscribed.
    messages: Flow,
    upstream: u16,
    /// A connection closes when this changes.
    redirects: u32,
    /// One that has not subscribed also closes when this changes.
    resets: u32,
    /// What a round trip takes longer.
    delay: Duration,
    bytes_per_second: Option<u32>,
    /// Each text that is replaced on its way to the client, with one of the same length.
    replacements: Vec<(String, String)>,
}

/// One direction of the network, which all connections share. Holds the time from which it is free.
struct Link(Mutex<Instant>);

impl Link {
    /// Returns when these bytes will have passed.
    fn reserve(&self, bytes: usize, bytes_per_second: u32) -> Instant {
        // Timers wake late, and that time is not to be lost.
        const SLACK: Duration = Duration::from_millis(5);
        let mut free_from = self.0.lock().unwrap();
        let start = (*free_from).max(Instant::now() - SLACK);
        *free_from = start + Duration::from_secs(bytes as u64) / bytes_per_second;
        *free_from
    }
}

/// The requests that have arrived while requests were held.
type Held = Mutex<Vec<u8>>;

/// A TCP proxy in front of a server on loopback. It needs a tokio runtime.
pub struct Proxy {
    pub port: u16,
    flows: watch::Sender<Flows>,
    accepted: Arc<AtomicUsize>,
    held: Arc<Held>,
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
        let held = Arc::<Held>::default();
        let noted = Arc::clone(&held);
        task.spawn(async move {
            let mut connections = JoinSet::new();
            let links = Arc::new([(); 2].map(|()| Link(Mutex::new(Instant::now()))));
            while let Ok((client, _)) = listener.accept().await {
                let number = counted.fetch_add(1, SeqCst);
                connections.spawn(relay(client, number, watched.clone(), Arc::clone(&links), Arc::clone(&noted)));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, flows, accepted, held, _listener: task }
    }

    /// A proxy for each node of a Cluster. A client that asks them for the nodes is given the proxies' ports.
    pub async fn to_cluster(cluster: &Cluster) -> Vec<Self> {
        let (mut proxies, mut replacements) = (Vec::new(), Vec::new());
        for node in &cluster.nodes {
            let proxy = Self::to(node.port).await;
            assert_eq!(proxy.port.ilog10(), node.port.ilog10(), "a reply must keep its length");
            replacements.push((format!(":{}@", node.port), format!(":{}@", proxy.port)));
            proxies.push(proxy);
        }
        for proxy in &proxies {
            proxy.flows.send_modify(|flows| flows.replacements.clone_from(&replacements));
        }
        proxies
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set_all(&self, flow: Flow) {
        self.flows.send_modify(|flows| [flows.requests, flows.replies, flows.messages] = [flow; 3]);
    }

    /// Closes the open connections and sends new ones elsewhere, as a managed Redis does in a failover.
    pub fn redirect(&self, upstream: u16) {
        self.flows.send_modify(|flows| (flows.upstream, flows.redirects) = (upstream, flows.redirects + 1));
    }

    /// Closes the open connections that have not subscribed. The replies that were held for them are lost.
    pub fn reset_commands(&self) {
        self.flows.send_modify(|flows| {
            flows.resets += 1;
            flows.replies = Flow::Open;
        });
    }

    /// Sends new connections elsewhere and leaves the open ones, as a change of a DNS record does.
    pub fn move_to(&self, upstream: u16) {
        self.flows.send_modify(|flows| flows.upstream = upstream);
    }

    pub fn set_replies(&self, flow: Flow) {
        self.flows.send_modify(|flows| flows.replies = flow);
    }

    /// The same for the connections that are open now, and not for later ones.
    pub fn set_replies_of_open_connections(&self, flow: Flow) {
        let accepted = self.connections_accepted();
        self.flows.send_modify(|flows| flows.earlier_replies = (accepted, flow));
    }

    pub fn set_messages(&self, flow: Flow) {
        self.flows.send_modify(|flows| flows.messages = flow);
    }

    /// Makes each round trip take this much longer. Bytes that are sent meanwhile do not wait for each other.
    pub fn set_delay(&self, delay: Duration) {
        self.flows.send_modify(|flows| flows.delay = delay);
    }

    /// Limits each direction, over all connections together.
    pub fn set_bandwidth(&self, bytes_per_second: u32) {
        self.flows.send_modify(|flows| flows.bytes_per_second = Some(bytes_per_second));
    }

    /// Whether a request with these bytes has been held.
    pub fn has_held(&self, part: &[u8]) -> bool {
        self.held.lock().unwrap().windows(part.len()).any(|bytes| bytes == part)
    }

    pub fn connections_accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }
}

async fn relay(
    client: TcpStream,
    number: usize,
    mut flows: watch::Receiver<Flows>,
    links: Arc<[Link; 2]>,
    held: Arc<Held>,
) -> io::Result<()> {
    let Flows { upstream, redirects, resets, .. } = *flows.borrow();
    let server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let has_subscribed = AtomicBool::new(false);
    let downstream = |flows: &Flows| {
        if has_subscribed.load(SeqCst) {
            flows.messages
        } else if flows.resets != resets {
            Flow::Cut
        } else if number < flows.earlier_replies.0 {
            flows.earlier_replies.1
        } else {
            flows.replies
        }
    };
    let settings = flows.clone();
    let up = pump(
        from_client,
        to_server,
        &links[0],
        flows.clone(),
        |flows| flows.requests,
        |bytes| {
            has_subscribed.fetch_or(bytes.windows(9).any(|word| word == b"SUBSCRIBE"), SeqCst);
            if settings.borrow().requests == Flow::Held {
                held.lock().unwrap().extend(bytes);
            }
        },
    );
    let down = pump(from_server, to_client, &links[1], flows.clone(), downstream, |_| ());
    tokio::select! {
        ended = up => ended,
        ended = down => ended,
        _ = flows.wait_for(|flows| flows.redirects != redirects || [flows.requests, downstream(flows)].contains(&Flow::Cut)) => Ok(()),
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    link: &Link,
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
            observe(&buffer[..length]);
            for (text, replacement) in &settings.borrow().replacements {
                if let Some(start) = buffer[..length].windows(text.len()).position(|it| it == text.as_bytes()) {
                    buffer[start..][..text.len()].copy_from_slice(replacement.as_bytes());
                }
            }
            let due = Instant::now() + settings.borrow().delay / 2;
            _ = queue.send((due, buffer[..length].to_vec())).await;
            if length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let forward = async {
        while let Some((due, bytes)) = queued.recv().await {
            let unheld = flows.wait_for(|flows| flow_of(flows) != Flow::Held).await;
            let flow = unheld.map_or(Flow::Cut, |flows| flow_of(&flows));
            if bytes.is_empty() || flow == Flow::Cut {
                break;
            }
            let limit = flows.borrow().bytes_per_second;
            let due = limit.map_or(due, |limit| due.max(link.reserve(bytes.len(), limit)));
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
