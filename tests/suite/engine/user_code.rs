//! The user's code may call the cache or be slow, since it never runs under one of the cache's locks
//! or on the cache's own thread.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use cache_core::{CacheKey, Codec, CodecError, Error, KeyWriter, Named};
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::ways::caches;
use super::*;

/// A place where the cache runs the user's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hook {
    Origin,
    OriginDrop,
    ValueClone,
    ValueDrop,
    Encode,
    Decode,
    WriteKey,
    Tags,
    StoreIf,
    TtlWith,
    Weigh,
    EvictOn,
    Fallback,
    ErrorClone,
    ErrorDrop,
}

const HOOKS: usize = Hook::ErrorDrop as usize + 1;

type Action = Arc<dyn Fn(Hook) + Send + Sync>;

/// What each test does at a hook. A codec has no `self`, so it finds this by a number in its bytes.
static ACTIONS: Mutex<Vec<Action>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug)]
struct Probe(usize);

impl Probe {
    fn new(action: impl Fn(Hook) + Send + Sync + 'static) -> Self {
        let mut actions = ACTIONS.lock();
        actions.push(Arc::new(action));
        Self(actions.len() - 1)
    }

    fn reach(self, hook: Hook) {
        let action = Arc::clone(&ACTIONS.lock()[self.0]);
        action(hook);
    }
}

#[derive(Clone)]
struct Key(Probe, u64);

impl CacheKey for Key {
    fn write_key(&self, writer: &mut KeyWriter) {
        self.0.reach(Hook::WriteKey);
        writer.push(&self.1);
    }
}

#[derive(Debug)]
struct Value(Probe);

impl Clone for Value {
    fn clone(&self) -> Self {
        self.0.reach(Hook::ValueClone);
        Self(self.0)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.0.reach(Hook::ValueDrop);
    }
}

struct ProbeCodec;

impl Codec<Option<Value>> for ProbeCodec {
    fn encode(value: &Option<Value>) -> Result<Vec<u8>, CodecError> {
        let probe = value.as_ref().ok_or("every key has a value")?.0;
        probe.reach(Hook::Encode);
        Ok(probe.0.to_le_bytes().to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<Option<Value>, CodecError> {
        let probe = Probe(usize::from_le_bytes(bytes.try_into()?));
        probe.reach(Hook::Decode);
        Ok(Some(Value(probe)))
    }
}

/// It has no probe when it is the cache's own error.
#[derive(Debug)]
struct Failure(Option<Probe>);

impl Clone for Failure {
    fn clone(&self) -> Self {
        if let Some(probe) = self.0 {
            probe.reach(Hook::ErrorClone);
        }
        Self(self.0)
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        if let Some(probe) = self.0 {
            probe.reach(Hook::ErrorDrop);
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it failed on purpose")
    }
}

impl From<Error> for Failure {
    fn from(_: Error) -> Self {
        Self(None)
    }
}

/// What a load holds across its awaits.
struct Connection(Probe);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.reach(Hook::OriginDrop);
    }
}

fn probed(cache: &Cache, probe: Probe, policy: Policy) -> Named<Key, Option<Value>> {
    let reaching = move |hook| probe.reach(hook);
    cache
        .named_with_codec::<Key, _, ProbeCodec>("probed", policy)
        .clone_errors::<Failure>()
        .tags(move |_| {
            reaching(Hook::Tags);
            ["all"]
        })
        .store_if(move |_| {
            reaching(Hook::StoreIf);
            true
        })
        .ttl_with(move |_| {
            reaching(Hook::TtlWith);
            HOUR
        })
        .evict_on(move |_: &Failure| {
            reaching(Hook::EvictOn);
            false
        })
        .fallback(move |_| {
            reaching(Hook::Fallback);
            None
        })
}

async fn origin(probe: Probe, succeeds: bool) -> Result<Option<Value>, Failure> {
    probe.reach(Hook::Origin);
    let _connection = Connection(probe);
    tokio::task::yield_now().await;
    if succeeds { Ok(Some(Value(probe))) } else { Err(Failure(Some(probe))) }
}

/// Takes values and errors down every path on which the cache makes, copies or lets go of them.
/// The pods hold 8 entries each.
async fn exercise(pods: &[Cache; 2], probe: Probe) {
    let policy = sync_for(HOUR).stale(HOUR).error_ttl(HOUR);
    let [named, other] = pods.each_ref().map(|cache| probed(cache, probe, policy.clone()));
    let key = |number| Key(probe, number);
    let get = async |named: &Named<_, _>, number, succeeds| {
        named.get_or_load(&key(number), move || origin(probe, succeeds)).await.is_ok()
    };

    // Shared loads, hits, reads from the store, and evictions.
    for number in 0..80 {
        tokio::join!(get(&named, number, true), get(&named, number, true));
        get(&other, number, true).await;
        tokio::join!(get(&named, 100 + number, false), get(&named, 100 + number, false));
    }

    // Values that are replaced, refreshed in the background, and invalidated here and from afar.
    named.set(&key(0), Some(Value(probe))).await.unwrap();
    named.refresh(&key(0), || origin(probe, true)).await.unwrap();
    for succeeds in [true, false] {
        named.mark_stale(&key(0)).await.unwrap();
        get(&named, 0, succeeds).await;
        sleep(ms(50)).await;
    }
    for number in 0..80 {
        get(&other, number, true).await;
        named.invalidate(&key(number)).await.unwrap();
    }
    let load_all = move |keys: Vec<Key>| async move { Ok(keys.into_iter().map(move |key| (key, Value(probe)))) };
    named.get_many::<Failure, _, _>((200..220).map(key), load_all).await.unwrap();
    pods[1].invalidate_tag("all").await.unwrap();

    // Apart from the rest, since a pod with `weigh` and no store has no need to encode.
    for named in [&named, &other] {
        let weighed = named.clone().weigh(move |_| {
            probe.reach(Hook::Weigh);
            1
        });
        get(&weighed, 250, true).await;
    }

    // A load that its caller gives up on, and that is dropped at its limit.
    let impatient = probed(&pods[0], probe, sync_for(HOUR).timeout(ms(10)).load_limit(ms(100)));
    let never = move || async move {
        let _connection = Connection(probe);
        std::future::pending::<Result<_, Failure>>().await
    };
    impatient.get_or_load(&key(300), never).await.unwrap();
    sleep(ms(200)).await;
}

/// A deadlock on a lock stops a whole thread, so only another thread can time it out.
#[cfg(feature = "paused-clock")]
fn without_deadlock(test: impl AsyncFnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(test());
    });
    // A busy machine makes the test slow, and only a deadlock makes it stand still.
    let mut rounds = ROUNDS_OF_CALLS.load(SeqCst);
    while ended.recv_timeout(secs(30)) == Err(RecvTimeoutError::Timeout) {
        let before = std::mem::replace(&mut rounds, ROUNDS_OF_CALLS.load(SeqCst));
        assert!(rounds > before, "it deadlocked");
    }
    thread.join().unwrap();
}

static ROUNDS_OF_CALLS: AtomicUsize = AtomicUsize::new(0);

/// Starts every kind of call, on enough keys to meet whichever shard is locked. A hook cannot
/// await, and locks are not held across an await, so one poll of each is what matters.
fn call_the_cache(cache: &Cache) {
    let named = cache.named::<u64, u64>("bystander", sync_for(HOUR).local()).tags(|_| ["bystander"]);
    for key in 0..32 {
        named.get_or_load(&key, async || io::Result::Ok(1)).now_or_never();
        named.invalidate(&key).now_or_never();
    }
    cache.invalidate_tag("bystander").now_or_never();
    cache.lock("job", LEASE).try_acquire().now_or_never();
    cache.stats();
    cache.health();
    ROUNDS_OF_CALLS.fetch_add(1, SeqCst);
}

#[cfg(feature = "paused-clock")]
fn assert_may_call_the_cache(hook: Hook) {
    // With no store nothing is decoded.
    let fleets = if hook == Hook::Decode { vec![Fleet::memory()] } else { vec![Fleet::alone(), Fleet::memory()] };
    for fleet in fleets {
        without_deadlock(async move || {
            let pods: [Cache; 2] = caches(&fleet, |builder| builder.max_entries(8)).await;
            let calls = Arc::new(AtomicUsize::new(0));
            let counted = Arc::clone(&calls);
            // The action outlives the test, and must not keep its caches alive.
            let pods = Arc::new(pods);
            let reachable = Arc::downgrade(&pods);
            let is_inside = AtomicBool::new(false);
            let probe = Probe::new(move |reached| {
                if reached == hook
                    && let Some(pods) = reachable.upgrade()
                    && !is_inside.swap(true, SeqCst)
                {
                    counted.fetch_add(1, SeqCst);
                    pods.iter().for_each(call_the_cache);
                    is_inside.store(false, SeqCst);
                }
            });
            exercise(&pods, probe).await;
            assert!(calls.load(SeqCst) > 0, "{hook:?} never ran");
        });
    }
}

macro_rules! may_call_the_cache {
    ($($name:ident: $hook:ident,)*) => {$(
        #[cfg(feature = "paused-clock")]
        #[test]
        fn $name() {
            assert_may_call_the_cache(Hook::$hook);
        }
    )*};
}

may_call_the_cache! {
    a_loads_drop_may_call_the_cache: OriginDrop,
    a_values_clone_may_call_the_cache: ValueClone,
    a_values_drop_may_call_the_cache: ValueDrop,
    a_codec_may_call_the_cache_while_it_encodes: Encode,
    a_codec_may_call_the_cache_while_it_decodes: Decode,
    a_key_may_call_the_cache_while_it_is_written: WriteKey,
    tags_may_call_the_cache: Tags,
    store_if_may_call_the_cache: StoreIf,
    ttl_with_may_call_the_cache: TtlWith,
    weigh_may_call_the_cache: Weigh,
    evict_on_may_call_the_cache: EvictOn,
    a_fallback_may_call_the_cache: Fallback,
    an_errors_clone_may_call_the_cache: ErrorClone,
    an_errors_drop_may_call_the_cache: ErrorDrop,
}

#[cfg(feature = "paused-clock")]
#[test]
fn a_slow_drop_holds_up_no_other_thread() {
    without_deadlock(async || {
        let cache = Cache::builder().max_entries(8).build().unwrap();
        let drops = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&drops);
        let shared = cache.clone();
        let evicting_thread = thread::current().id();
        // Each drop lasts until another thread has used the cache.
        let probe = Probe::new(move |hook| {
            if hook == Hook::ValueDrop && thread::current().id() == evicting_thread {
                counted.fetch_add(1, SeqCst);
                let runtime = tokio::runtime::Handle::current();
                let use_it = || {
                    let _inside = runtime.enter();
                    call_the_cache(&shared);
                };
                thread::scope(|scope| scope.spawn(use_it).join().unwrap());
            }
        });
        let named = cache.named_local::<u64, Arc<Value>>("slow", sync_for(HOUR));
        for key in 0..200 {
            named.set(&key, Arc::new(Value(probe))).await.unwrap();
        }
        assert!(drops.load(SeqCst) > 0, "no value was dropped");
        // What is left is dropped with the cache, and the action holds a clone of that.
        let action = std::mem::replace(&mut ACTIONS.lock()[probe.0], Arc::new(|_| {}));
        drop(action);
    });
}

const DRIVER: &str = "cache-driver";

on_each! { [redis, cluster, postgres, sqlite]
    async fn the_users_code_never_runs_on_the_caches_own_thread(fleet) {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let noted = Arc::clone(&seen);
        let probe = Probe::new(move |hook| {
            let is_on_driver = thread::current().name() == Some(DRIVER);
            noted.lock().insert((hook, is_on_driver));
        });
        let pods: [Cache; 2] = caches(&fleet, |builder| builder.max_entries(8)).await;
        exercise(&pods, probe).await;

        // The check below could not fail if the thread had another name.
        #[cfg(target_os = "linux")]
        {
            let name_of = |task: io::Result<std::fs::DirEntry>| std::fs::read_to_string(task?.path().join("comm"));
            let mut names = std::fs::read_dir("/proc/self/task").unwrap().flat_map(name_of);
            assert!(names.any(|name| name.trim() == DRIVER), "no thread is named {DRIVER}");
        }

        // The last handle to go takes the entries with it.
        pods[0].shutdown().await;
        drop(pods);
        sleep(ms(100)).await;
        let seen = seen.lock().clone();
        assert!(seen.iter().all(|(_, is_on_driver)| !is_on_driver), "{seen:?}");
        assert_eq!(seen.len(), HOOKS, "some hook never ran: {seen:?}");
    }
}
