//! The model's origin, and the pods in front of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{Cache, Named, Policy};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::history::{Fault, History, Invalidation, Life, Moment, Read, Scope};
use crate::support::{HOUR, ms, secs};

pub const KEYS: u8 = 3;
pub const MAX_LOADS: usize = 4;
pub const MAX_DISCONNECTED: u64 = 6_000;
pub const LOAD_LIMIT: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Stale,
    Awaited,
    Unsynced,
    Local,
    /// Its load is a call of `Stale`.
    Outer,
}

impl Name {
    pub const ALL: [Self; 5] = [Self::Stale, Self::Awaited, Self::Unsynced, Self::Local, Self::Outer];

    fn policy(self) -> Policy {
        let policy = Policy::new(secs(20)).lease(secs(1)).load_limit(ms(LOAD_LIMIT));
        match self {
            Self::Stale => policy.sync().ttl(secs(2)).jitter(secs(1)).refresh(secs(1)).stale(secs(20)),
            Self::Awaited => {
                policy.sync().ttl(secs(1)).stale_if_error(secs(30)).soft_timeout(ms(200)).error_ttl(ms(100))
            }
            Self::Unsynced => policy,
            Self::Local => policy.sync().local().stale(secs(10)),
            Self::Outer => policy.sync(),
        }
    }
}

#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    /// A row's lock, held from a write to the end of its invalidation.
    rows: Arc<[tokio::sync::Mutex<()>; KEYS as usize]>,
}

struct State {
    random: Rng,
    start: Instant,
    events: u64,
    versions: Vec<u64>,
    loads: usize,
    is_calm: bool,
    history: History,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let state = State {
            random: Rng::with_seed(!seed),
            start: Instant::now(),
            events: 0,
            versions: vec![0; KEYS.into()],
            loads: 0,
            is_calm: false,
            history: History::default(),
        };
        Self { state: Arc::new(Mutex::new(state)), rows: Arc::default() }
    }

    fn now(&self) -> Moment {
        let mut state = self.state.lock();
        state.events += 1;
        Moment { order: state.events, at: state.start.elapsed().as_millis() as u64 }
    }

    pub fn calm_down(&self) {
        self.state.lock().is_calm = true;
    }

    pub fn loads(&self) -> usize {
        self.state.lock().loads
    }

    pub fn history(&self) -> History {
        self.state.lock().history.clone()
    }
}

/// What a pod's tasks share.
#[derive(Clone)]
struct Service {
    id: usize,
    world: World,
    cache: Cache,
    /// Each running load holds a clone, until its `load_limit`.
    running: Arc<()>,
}

impl Service {
    fn named(&self, name: Name) -> Named<u8, (u8, u64)> {
        self.cache
            .named(&format!("{name:?}"), name.policy())
            .tags(|key| [format!("key:{key}"), format!("group:{}", key % 2)])
    }

    fn get(self, name: Name, key: u8) -> BoxFuture<'static, io::Result<(u8, u64)>> {
        let named = self.named(name);
        let load = move || if name == Name::Outer { self.get(Name::Stale, key) } else { self.query(key).boxed() };
        async move { named.get_or_load(&key, load).await }.boxed()
    }

    async fn query(self, key: u8) -> io::Result<(u8, u64)> {
        let running = Arc::clone(&self.running);
        let (version, luck, delay) = {
            let state = &mut *self.world.state.lock();
            let peak = &mut state.history.pods[self.id].peak_loads;
            *peak = (Arc::weak_count(&running) + 1).max(*peak);
            state.loads += 1;
            let luck = if state.is_calm { 99 } else { state.random.u8(..100) };
            let delay = if luck < 10 { state.random.u64(..2 * LOAD_LIMIT) } else { state.random.u64(1..100) };
            (state.versions[usize::from(key)], luck, delay)
        };
        let seat = Arc::downgrade(&running);
        sleep(ms(delay.min(LOAD_LIMIT - 1))).await;
        drop(seat);
        sleep(ms(delay.saturating_sub(LOAD_LIMIT - 1))).await;
        match luck {
            5..20 => Err(io::Error::other("the origin failed")),
            20 => std::panic::resume_unwind(Box::new("the origin panicked")),
            _ => Ok((key, version)),
        }
    }

    async fn invalidate(&self, scope: Scope, versions: &[u64]) -> bool {
        let cache = &self.cache;
        match scope {
            Scope::Key(name, key) => self.named(name).invalidate(&key).await.is_ok(),
            Scope::Set(name, key) => self.named(name).set(&key, (key, versions[usize::from(key)])).await.is_ok(),
            Scope::Refresh(name, key) => self.named(name).refresh(&key, || self.clone().query(key)).await.is_ok(),
            Scope::KeyTag(key) => cache.invalidate_tag(format!("key:{key}")).await.is_ok(),
            Scope::GroupTag(group) => cache.invalidate_tag(format!("group:{group}")).await.is_ok(),
            Scope::Name(name) => self.named(name).invalidate_all().await.is_ok(),
            Scope::Namespace => cache.invalidate_all().await.is_ok(),
        }
    }
}

/// Dropping it is a crash: its calls end, and nothing more of it reaches the store.
pub struct Pod {
    pub link: MemoryLink,
    service: Service,
    calls: JoinSet<()>,
}

impl Pod {
    pub fn start(world: &World, store: &MemoryStore) -> Self {
        let (link, started) = (store.link(), world.now());
        let builder = Cache::builder().memory(&link).max_concurrent_loads(MAX_LOADS).max_queued_loads(4);
        let cache = builder.max_entries(12).max_disconnected(ms(MAX_DISCONNECTED)).build().unwrap();
        let lives = &mut world.state.lock().history.pods;
        lives.push(Life { started, faults: Vec::new(), peak_loads: 0 });
        let service = Service { id: lives.len() - 1, world: world.clone(), cache, running: Arc::default() };
        Self { link, service, calls: JoinSet::new() }
    }

    /// The caller goes away after `patience`.
    pub fn call(&mut self, name: Name, key: u8, patience: Option<Duration>) {
        let service = self.service.clone();
        self.calls.spawn(async move {
            let (pod, world) = (service.id, service.world.clone());
            let began = world.now();
            if let Ok(Ok(value)) = timeout(patience.unwrap_or(HOUR), service.get(name, key)).await {
                let read = Read { pod, name, key, began, ended: world.now(), value };
                world.state.lock().history.reads.push(read);
            }
        });
    }

    pub fn write(&mut self, key: u8, scope: Scope) {
        let service = self.service.clone();
        self.calls.spawn(async move {
            let world = &service.world;
            let row = world.rows[usize::from(key)].lock().await;
            world.state.lock().versions[usize::from(key)] += 1;
            // Only `set` carries a version of its own, which a later write must not overtake.
            let _row = matches!(scope, Scope::Set(..)).then_some(row);
            let (began, versions) = (world.now(), world.state.lock().versions.clone());
            let is_confirmed = service.invalidate(scope, &versions).await;
            let invalidation =
                Invalidation { pod: service.id, scope, versions, began, ended: world.now(), is_confirmed };
            world.state.lock().history.invalidations.push(invalidation);
        });
    }

    pub fn mark_stale(&mut self, name: Name, key: u8, by_tag: bool) {
        let (named, cache) = (self.service.named(name), self.service.cache.clone());
        self.calls.spawn(async move {
            _ = if by_tag { cache.mark_tag_stale(format!("key:{key}")).await } else { named.mark_stale(&key).await };
        });
    }

    pub fn suffer(&mut self, fault: Option<Fault>) {
        let (link, Service { id, world, .. }) = (&self.link, &self.service);
        link.set_down(fault == Some(Fault::Down));
        link.lose_replies(fault == Some(Fault::LostReplies));
        link.hold_replies(fault == Some(Fault::HeldReplies));
        link.cut_subscription(fault == Some(Fault::CutSubscription));
        link.hold_notices(fault == Some(Fault::HeldNotices));
        let now = world.now();
        world.state.lock().history.pods[*id].faults.push((now, fault));
    }

    pub async fn finish(&mut self) {
        while let Some(ended) = self.calls.join_next().await {
            let panic = ended.err().map(tokio::task::JoinError::into_panic);
            assert!(
                panic.is_none_or(|panic| panic.downcast_ref() == Some(&"the origin panicked")),
                "the cache panicked"
            );
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.link.set_down(true);
    }
}
