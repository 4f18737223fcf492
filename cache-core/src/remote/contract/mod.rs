//! One suite for every store, so that the one in memory cannot drift from the Lua.

mod claims;
mod lockstep;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use test_servers::{Cluster, Haproxy, Hosted, Redis, Rules};

use super::memory::MemoryStore;
use super::redis::{Options, Target, Urls};
use super::{Commit, Committed, Format, KeyId, LeaseRequest, Listener, Next, Read, Remote, Reply, TagVersions, Want};
use crate::key::{Digest, Token};
use crate::remote::Notice;
use crate::time::{Lifetime, Window};
use crate::time::{Millis, Tick};

const HOUR: Millis = 3_600_000;
const FRESH: Lifetime =
    Lifetime { born: 0, refresh: HOUR, fresh: 2 * HOUR, stale: 4 * HOUR, if_error: 8 * HOUR, kept: 0 };

enum Server {
    Memory(MemoryStore),
    Redis(Redis),
    Cluster(Cluster),
    Haproxy { proxy: Haproxy, _primary: Redis },
    Hosted(Hosted),
}

impl Server {
    fn memory() -> Self {
        Self::Memory(MemoryStore::new())
    }

    fn redis() -> Self {
        Self::Redis(Redis::start())
    }

    fn valkey() -> Self {
        Self::Redis(Redis::of("valkey-server", ""))
    }

    fn cluster() -> Self {
        Self::Cluster(Cluster::start())
    }

    fn oldest_redis() -> Self {
        Self::Redis(Redis::oldest())
    }

    fn haproxy() -> Self {
        let primary = Redis::start();
        Self::Haproxy { proxy: Haproxy::to(primary.port), _primary: primary }
    }

    fn serverless() -> Self {
        Self::Hosted(Hosted::start(Rules::ELASTICACHE_SERVERLESS))
    }

    fn enterprise() -> Self {
        Self::Hosted(Hosted::start(Rules::ENTERPRISE))
    }

    async fn pod(&self) -> Pod {
        let heard = Arc::<Recorder>::default();
        let namespace = "contract".to_owned();
        let heartbeat = Duration::from_secs(1);
        let listener: Weak<dyn Listener> = Arc::<Recorder>::downgrade(&heard);
        let open = |urls| {
            let target = Target::new(&urls, &Options::default()).unwrap();
            Box::new(target.open(
                namespace.clone(),
                Duration::from_secs(30),
                heartbeat,
                listener.clone(),
                crate::runtime::Driver::Caller,
            ))
        };
        let remote: Box<dyn Remote> = match self {
            Self::Memory(store) => Box::new(store.link().open(namespace.clone(), heartbeat, listener.clone())),
            Self::Redis(redis) => open(Urls::Single(redis.url())),
            Self::Cluster(cluster) => open(Urls::Cluster(cluster.urls())),
            Self::Haproxy { proxy, .. } => open(Urls::Single(proxy.url())),
            Self::Hosted(service) => open(Urls::Proxy(service.url())),
        };
        remote.ready().await;
        Pod { remote, heard }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Heard {
    Notice(Notice),
    Wake(Digest),
}

#[derive(Default)]
struct Recorder(Mutex<Vec<Heard>>);

impl Listener for Recorder {
    fn notice(&self, notice: &Notice) {
        self.0.lock().push(Heard::Notice(notice.clone()));
    }

    fn wake(&self, key: &Digest) {
        self.0.lock().push(Heard::Wake(*key));
    }

    /// Takes out what has just been recorded of the announcement, so that each invalidation is heard once.
    fn announced(&self, _: Token, notices: &[Notice]) {
        let mut heard = self.0.lock();
        let before = heard.len() - notices.len();
        heard.truncate(before);
    }

    fn ended(&self, _: Token) -> bool {
        false
    }

    fn clock_went_back(&self) {}

    fn gap(&self) {}

    fn heard(&self, _: Tick) {}
}

#[derive(Clone, Debug)]
struct Entry {
    key: KeyId,
    field: &'static str,
    tags: Vec<Digest>,
}

impl Entry {
    fn new(name: &str, key: u8) -> Self {
        let id = KeyId { name: name.into(), digest: Digest::of(&[name.as_bytes(), &[key]]) };
        Self { key: id, field: "1:a", tags: vec![Digest::of(&[b"all"]), Digest::of(&[&[key]])] }
    }

    /// A caller's read, with a request.
    fn read(&self, token: Token) -> Read<'_> {
        Read {
            key: &self.key,
            field: self.field,
            tags: &self.tags,
            want: Want::Value(Window::Due),
            takes_marked: false,
            request: Some(LeaseRequest { token, lease: HOUR, load_limit: HOUR, has_stale_window: false }),
            waits: true,
            ignored: None,
            marked: None,
        }
    }
}

#[derive(Clone)]
struct Load {
    entry: Entry,
    token: Token,
    snapshot: TagVersions,
}

struct Pod {
    remote: Box<dyn Remote>,
    heard: Arc<Recorder>,
}

impl Pod {
    async fn ask(&self, read: Read<'_>) -> Reply {
        self.remote.read(&read).await.unwrap()
    }

    async fn begin(&self, entry: &Entry) -> Load {
        let token = Token::new();
        let Next::Load(snapshot) = self.ask(entry.read(token)).await.next else { panic!("the lease is not free") };
        Load { entry: entry.clone(), token, snapshot }
    }

    async fn commit(&self, load: &Load, lifetime: Lifetime, bytes: &[u8]) -> bool {
        self.commit_as(Format::Plain, load, lifetime, bytes).await != Committed::Refused
    }

    async fn commit_as(&self, format: Format, load: &Load, lifetime: Lifetime, bytes: &[u8]) -> Committed {
        let Load { entry: Entry { key, field, tags }, token, snapshot } = load;
        let commit = Commit { key, field, format, tags, snapshot, token: *token, lifetime, bytes };
        self.remote.commit(&commit).await.unwrap()
    }

    async fn look(&self, entry: &Entry) -> Option<Vec<u8>> {
        self.ask(Read { request: None, waits: false, ..entry.read(Token::new()) })
            .await
            .stored
            .map(|stored| stored.bytes)
    }

    /// What has arrived since the last time. Shards deliver side by side, so it is sorted.
    async fn heard(&self) -> Vec<Heard> {
        assert!(self.remote.catch_up().await);
        let mut heard = std::mem::take(&mut *self.heard.0.lock());
        heard.sort();
        heard
    }
}
