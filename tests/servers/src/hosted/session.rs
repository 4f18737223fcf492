//! One client's connection. It has a connection to each shard, and gets its replies in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{self, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Service;
use super::resp::Frame;
use super::rules::Route;

type Outbox = UnboundedSender<Vec<u8>>;

/// Where the next reply comes from.
enum Source {
    Shard(usize),
    Proxy(&'static str),
}

/// Ends as soon as any of its parts does.
pub async fn serve(client: TcpStream, service: Arc<Service>) -> io::Result<()> {
    let mut parts = JoinSet::new();
    let (from_client, to_client) = split(client, &mut parts)?;
    let mut to_shards = Vec::new();
    let mut from_shards = Vec::new();
    for port in &service.shard_ports {
        let (from_shard, to_shard) = split(TcpStream::connect(("127.0.0.1", *port)).await?, &mut parts)?;
        let (replies, received) = unbounded_channel();
        parts.spawn(read_shard(from_shard, replies, to_client.clone()));
        to_shards.push(to_shard);
        from_shards.push(received);
    }
    let (sources, next_sources) = unbounded_channel();
    let token = watch::Sender::new(None);
    parts.spawn(order_replies(next_sources, from_shards, to_client));
    parts.spawn(wait_for_expiry(token.subscribe(), Arc::clone(&service)));
    parts.spawn(read_client(from_client, to_shards, sources, token, service));
    parts.join_next().await;
    Ok(())
}

fn split(socket: TcpStream, parts: &mut JoinSet<Option<()>>) -> io::Result<(BufReader<OwnedReadHalf>, Outbox)> {
    socket.set_nodelay(true)?;
    let (from, to) = socket.into_split();
    let (outbox, queued) = unbounded_channel();
    parts.spawn(write(queued, to));
    Ok((BufReader::with_capacity(64 << 10, from), outbox))
}

async fn write(mut queued: UnboundedReceiver<Vec<u8>>, mut to: OwnedWriteHalf) -> Option<()> {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, 1_024).await > 0 {
        to.write_all(&frames.concat()).await.ok()?;
        frames.clear();
    }
    None
}

async fn read_client(
    mut client: BufReader<OwnedReadHalf>,
    shards: Vec<Outbox>,
    sources: UnboundedSender<Source>,
    token: watch::Sender<Option<String>>,
    service: Arc<Service>,
) -> Option<()> {
    let mut has_subscribed = false;
    loop {
        let frame = Frame::read(&mut client).await.ok()?;
        // Reading from the buffer never yields, and a long pipeline must not hold up the replies.
        tokio::task::consume_budget().await;
        wait_while_held(&frame, &service).await;
        let words = frame.words();
        let needs_token = token.borrow().is_none() && !service.tokens.borrow().is_empty();
        let route = match words[..] {
            [b"AUTH", ..] if has_subscribed => Route::Reply("-ERR only (P)SUBSCRIBE and PING are allowed now"),
            [b"AUTH", .., password] => authenticate(password, &token, &service),
            _ if needs_token => Route::Reply("-NOAUTH Authentication required."),
            [b"PING"] if has_subscribed => Route::Reply("*2\r\n$4\r\npong\r\n$0\r\n"),
            _ => service.rules.route(&frame, &service.scripts),
        };
        match route {
            Route::Shard(shard, bytes) => {
                has_subscribed |= words[0] == b"SUBSCRIBE";
                shards[shard].send(bytes).ok()?;
                sources.send(Source::Shard(shard)).ok()?;
            }
            Route::Reply(text) => sources.send(Source::Proxy(text)).ok()?,
            Route::Close => return None,
        }
    }
}

async fn wait_while_held(frame: &Frame, service: &Service) {
    let is_held = |text: &Option<&str>| text.is_some_and(|text| String::from_utf8_lossy(&frame.bytes).contains(text));
    if is_held(&service.held_text.borrow()) {
        service.held_commands.fetch_add(1, SeqCst);
        _ = service.held_text.subscribe().wait_for(|text| !is_held(text)).await;
    }
}

fn authenticate(password: &[u8], token: &watch::Sender<Option<String>>, service: &Service) -> Route {
    let password = String::from_utf8_lossy(password).into_owned();
    if service.tokens.borrow().get(&password).is_none_or(|expiry| *expiry <= Instant::now()) {
        return Route::Reply("-WRONGPASS invalid username-password pair or user is disabled.");
    }
    token.send_replace(Some(password));
    Route::Reply("+OK")
}

async fn wait_for_expiry(mut token: watch::Receiver<Option<String>>, service: Arc<Service>) -> Option<()> {
    let mut tokens = service.tokens.subscribe();
    loop {
        let current = token.wait_for(Option::is_some).await.ok()?.clone()?;
        let expiry = tokens.borrow_and_update()[&current];
        tokio::select! {
            () = sleep_until(expiry) => break,
            changed = token.changed() => changed.ok()?,
            changed = tokens.changed() => changed.ok()?,
        }
    }
    service.expired_connections.fetch_add(1, SeqCst);
    None
}

async fn read_shard(mut shard: BufReader<OwnedReadHalf>, replies: Outbox, client: Outbox) -> Option<()> {
    loop {
        let frame = Frame::read(&mut shard).await.ok()?;
        let is_published = frame.bytes.starts_with(b"*3\r\n$7\r\nmessage\r\n");
        let outbox = if is_published { &client } else { &replies };
        outbox.send(frame.bytes).ok()?;
    }
}

async fn order_replies(
    mut sources: UnboundedReceiver<Source>,
    mut shards: Vec<UnboundedReceiver<Vec<u8>>>,
    client: Outbox,
) -> Option<()> {
    loop {
        let reply = match sources.recv().await? {
            Source::Shard(shard) => shards[shard].recv().await?,
            Source::Proxy(text) => format!("{text}\r\n").into_bytes(),
        };
        client.send(reply).ok()?;
    }
}
