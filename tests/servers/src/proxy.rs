use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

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
}

/// A TCP proxy in front of a Redis on loopback. It needs a tokio runtime.
pub struct Proxy {
    pub port: u16,
    flows: watch::Sender<Flows>,
    counts: Arc<Counts>,
    _listener: JoinSet<()>,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    held_replies: AtomicUsize,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, flows, counts) = (
            listener.local_addr().unwrap().port(),
            watch::Sender::new(Flows { upstream, ..Flows::default() }),
            Arc::<Counts>::default(),
        );
        let (watched, counted, mut task) = (flows.subscribe(), Arc::clone(&counts), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                counted.accepted.fetch_add(1, SeqCst);
                connections.spawn(relay(client, watched.clone(), Arc::clone(&counted)));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, flows, counts, _listener: task }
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

    pub fn connections_accepted(&self) -> usize {
        self.counts.accepted.load(SeqCst)
    }

    /// How many times a reply to a command has been made to wait.
    pub fn replies_held(&self) -> usize {
        self.counts.held_replies.load(SeqCst)
    }
}

async fn relay(client: TcpStream, mut flows: watch::Receiver<Flows>, counts: Arc<Counts>) -> io::Result<()> {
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
        |bytes, _| {
            has_subscribed.fetch_or(bytes.windows(9).any(|word| word == b"SUBSCRIBE"), SeqCst);
        },
    );
    let down = pump(from_server, to_client, flows.clone(), downstream, |_, flow| {
        counts.held_replies.fetch_add(usize::from(flow == Flow::Held && !has_subscribed.load(SeqCst)), SeqCst);
    });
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
    observe: impl Fn(&[u8], Flow),
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        observe(&buffer[..length], flow_of(&flows.borrow()));
        let flow =
            flows.wait_for(|flows| flow_of(flows) != Flow::Held).await.map_or(Flow::Cut, |flows| flow_of(&flows));
        if length == 0 || flow == Flow::Cut {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
