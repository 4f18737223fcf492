//! One suite for every store, so that the protocol on records and the Lua cannot drift apart.

mod claims;
mod lockstep;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use test_servers::{Cluster, Haproxy, Hosted, Redis, Rules};

use super::memory::MemoryStore;
use super::redis::{Options, Target, Urls};
use super::{Commit, Committed, Format, KeyId, LeaseRequest, Listener, Next, Read, Remote, Reply, TagVersions, Want};
use crate::key::{Digest, Token};
use crate::remote::{Host, Notice, polled};
use crate::runtime::Driver;
use crate::time::{Lifetime, Window};
use crate::time::{Millis, Tick};

const DEADLINE: Duration = Duration::from_secs(30);
const HOUR: Millis = 3_600_000;
const FRESH: Lifetime =
    Lifetime { born: 0, refresh: HOUR, fresh: 2 * HOUR, stale: 4 * HOUR, if_error: 8 * HOUR, kept: 0 };

enum Server {
    Memory(MemoryStore),
    /// The same table, through the client of any other store.
    Polled(MemoryStore),
    Redis(Redis),
    Cluster(Cluster),
    Haproxy {
        proxy: Haproxy,
        _primary: Redis,
    },
    Hosted(Hosted),
}

impl Server {
    fn memory() -> Self {
        Self::Memory(MemoryStore::new())
    }

    fn polled() -> Self {
        Self::Polled(MemoryStore::new())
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
        let host = Host { listener: listener.clone(), totals: Arc::default() };
        let open = |urls| {
            let target = Target::new(&urls, &Options::default()).unwrap();
            Box::new(target.open(namespace.clone(), DEADLINE, heartbeat, host.clone(), Driver::Caller))
        };
        let remote: Box<dyn Remote> = match self {
            Self::Memory(store) => Box::new(store.link().open(namespace.clone(), heartbeat, listener.clone())),
            Self::Polled(store) => {
                let store = Arc::new(store.clone());
                Box::new(polled::Client::new(store, &namespace, DEADLINE, heartbeat, host.clone(), Driver::Caller))
            }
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
struct Recorder(Mutex<Vec<Heard>>, Mutex<BTreeMap<Token, Vec<Heard>>>);

impl Listener for Recorder {
    fn notice(&self, notice: &Notice) {
        self.0.lock().push(Heard::Notice(notice.clone()));
    }

    fn wake(&self, key: &Digest) {
        self.0.lock().push(Heard::Wake(*key));
    }

    /// An announced invalidation counts as heard when it ends.
    fn announced(&self, id: Token, notices: &[Notice]) {
        let mut heard = self.0.lock();
        let before = heard.len() - notices.len();
        self.1.lock().insert(id, heard.split_off(before));
    }

    fn ended(&self, id: Token) -> bool {
        let announced = self.1.lock().remove(&id);
        announced.map(|announced| self.0.lock().extend(announced)).is_some()
    }

    fn clock_went_back(&self) {}

    fn answered(&self, _: Token, _: Token) {}

    fn lost(&self, _: &[Notice]) {}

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
            fallback_field: None,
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
        // A polled store's wake-ups are published in the background.
        tokio::task::yield_now().await;
        assert!(self.remote.catch_up().await);
        let mut heard = std::mem::take(&mut *self.heard.0.lock());
        heard.sort();
        heard
    }
}

/// A cache that has been dropped has no listener, and stays connected while it releases its leases.
#[tokio::test]
async fn the_check_of_the_address_needs_no_listener() {
    let redis = Redis::start();
    let options = Options { address_check: Duration::from_millis(10), ..Options::default() };
    let target = Target::new(&Urls::Single(redis.url()), &options).unwrap();
    let host = Host { listener: Weak::<Recorder>::new(), totals: Arc::default() };
    let remote = target.open("contract".to_owned(), DEADLINE, DEADLINE, host, Driver::Caller);
    remote.ready().await;
    redis.run::<()>("CONFIG RESETSTAT");
    let many_checks = async {
        while redis.calls(&["publish"]) < 20 {
            tokio::time::sleep(options.address_check).await;
        }
    };
    tokio::time::timeout(DEADLINE, many_checks).await.unwrap();
    assert_eq!(redis.calls(&["subscribe"]), 0, "the subscription was given up");
}
