use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::store::{PodClock, Record, Snapshot, StoreError, Swap};
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::connection::{Commands, Reply};
use crate::server::Server;
use crate::url::{Error, Url};

/// Memcached takes a longer time for a date.
const LONGEST_EXPIRY: u64 = 30 * 24 * 60 * 60;

/// Lets a fleet share its cache through Memcached. An eviction or a restart is a miss.
///
/// With several servers, a key always goes to the same one. While any of them is down, the whole store counts as down: a key
/// that moved to another server and back would find what had been invalidated meanwhile.
pub struct Store {
    servers: Vec<Server>,
    /// Stands for the list of servers.
    layout: Sha256,
    clock: Arc<PodClock>,
}

/// Where a key's record is.
struct Place {
    server: usize,
    key: String,
}

impl Store {
    /// Takes `memcached://host:port`, with commas between several servers. Every pod must name the same ones, in any order.
    ///
    /// `memcacheds://` has TLS, and `?cacert=FILE` trusts those PEM certificates in place of the system's. `user:password@` is for
    /// a server with `--auth-file`. It connects only once a cache uses it.
    ///
    /// # Errors
    ///
    /// If the URL or its `cacert` cannot be used.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        let (url, clock) = (Url::parse(url.as_ref())?, Arc::<PodClock>::default());
        let (mut servers, mut layout) = (Vec::new(), Sha256::new());
        for address in &url.addresses {
            layout.update(format!("{} {}\n", address.0, address.1));
            servers.push(Server::new(&url, address.clone(), servers.is_empty().then(|| Arc::clone(&clock)))?);
        }
        Ok(Self { servers, layout, clock })
    }

    /// With another list of servers, every key is another too. Otherwise those that stayed in place would miss the invalidations of
    /// those that moved.
    fn place_of(&self, key: &str) -> Result<Place, StoreError> {
        if key.is_empty() || key.len() > 250 || key.bytes().any(|byte| byte <= b' ') {
            return Err(StoreError::refused("a key is too long, or has a space or a control character"));
        }
        if self.servers.len() == 1 {
            return Ok(Place { server: 0, key: key.to_owned() });
        }
        let digest = self.layout.clone().chain_update(key).finalize();
        let number = u16::from_le_bytes([digest[0], digest[1]]);
        Ok(Place { server: usize::from(number) % self.servers.len(), key: hex::encode(digest) })
    }

    /// Sends each command to its server, and gives the replies in the same order.
    async fn run(&self, commands: Vec<(usize, String, Option<&[u8]>)>) -> Result<Vec<Reply>, StoreError> {
        let mut batches = Vec::from_iter(self.servers.iter().map(|_| None::<Commands>));
        for (server, line, data) in &commands {
            batches[*server].get_or_insert_default().add(line, *data);
        }
        let send = |(server, batch)| send(server, batch);
        let replies = try_join_all(self.servers.iter().zip(batches).map(send)).await?;
        let mut replies = Vec::from_iter(replies.into_iter().map(Vec::into_iter));
        Ok(commands.iter().filter_map(|(server, ..)| replies[*server].next()).collect())
    }
}

async fn send(server: &Server, batch: Option<Commands>) -> Result<Vec<Reply>, StoreError> {
    match batch {
        Some(batch) => server.run(&batch).await,
        None => server.check().await.map(|()| Vec::new()),
    }
}

impl cache_core::store::Store for Store {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let get =
            |key: &String| self.place_of(key).map(|Place { server, key }| (server, format!("mg {key} v f c"), None));
        let replies = self.run(keys.iter().map(get).collect::<Result<_, _>>()?).await?;
        let record = |reply: Reply| reply.is_success.then(|| Record::new(token_of(&reply), reply.bytes));
        Ok(self.clock.snapshot(replies.into_iter().map(record).collect()))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let places: Vec<Place> = swaps.iter().map(|swap| self.place_of(swap.key())).collect::<Result<_, _>>()?;
        // A server says how large an item may be as it is connected.
        self.run(Vec::new()).await?;
        let mut first = Vec::new();
        for (swap, Place { server, key }) in swaps.iter().zip(&places) {
            let most = self.servers[*server].most_value_bytes();
            first.push(match swap {
                Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } if bytes.len() as u64 > most => {
                    let length = bytes.len();
                    return Err(StoreError::refused(format_args!(
                        "{length} bytes are more than Memcached's -I allows"
                    )));
                }
                Swap::Insert { bytes, ttl, .. } => (*server, set(key, bytes, *ttl, "ME"), Some(bytes.as_slice())),
                Swap::Replace { .. } => (*server, format!("mg {key} f c"), None),
                Swap::Delete { .. } => (*server, format!("md {key}"), None),
            });
        }

        let (mut made, mut second, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
        for ((swap, Place { server, key }), reply) in swaps.iter().zip(&places).zip(self.run(first).await?) {
            if let Swap::Replace { token, bytes, ttl, .. } = swap
                && reply.is_success
                && token_of(&reply) == *token
            {
                replaced.push(made.len());
                second.push((*server, set(key, bytes, *ttl, &format!("C{}", reply.cas)), Some(bytes.as_slice())));
            }
            made.push(matches!(swap, Swap::Delete { .. }) || matches!(swap, Swap::Insert { .. }) && reply.is_success);
        }
        for (index, reply) in replaced.into_iter().zip(self.run(second).await?) {
            made[index] = reply.is_success;
        }
        Ok(made)
    }

    /// Memcached needs no sweep, so this is when the pod's clock is checked.
    async fn sweep(&self) -> Result<(), StoreError> {
        self.servers[0].set_clock().await
    }
}

/// The server's numbers start over when it restarts, so each write also has random flags.
fn token_of(reply: &Reply) -> u64 {
    (u64::from(reply.flags) << 32) ^ reply.cas
}

fn set(key: &str, bytes: &[u8], ttl: Duration, condition: &str) -> String {
    // The server's clock ticks once a second, so an item can end up to a second early.
    let seconds = ttl.as_millis().div_ceil(1_000) + 1;
    // One that lasts longer gets no expiry, and ends when it is evicted.
    let seconds = if seconds > LONGEST_EXPIRY.into() { 0 } else { seconds };
    format!("ms {key} {} T{seconds} F{} {condition}", bytes.len(), fastrand::u32(..))
}

/// Shows no password.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = Vec::from_iter(self.servers.iter().map(|server| (&server.host, server.port)));
        f.debug_struct("Store").field("servers", &servers).finish_non_exhaustive()
    }
}
