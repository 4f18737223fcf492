//! A pod, with its callers and its link to the store.

use std::pin::pin;
use std::time::Duration;

use cache_core::Cache;
use cache_core::testing::{MemoryLink, MemoryStore};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::{Fault, Life};
use super::scopes::Scope;
use super::service::{Request, Service};
use super::waits::{Call, Span};
use super::world::{PANIC, World};
use crate::support::ms;

pub const MAX_LOADS: usize = 4;
pub const MAX_DISCONNECTED: u64 = 6_000;

/// A storm lasts 6 s, which is many times what a call may wait in a run with no other trouble.
const STORM_WRITES: u64 = 120;
const STORM_GAP: u64 = 50;

/// How a caller treats its call.
pub enum Manner {
    Polled,
    /// It drops the call.
    Leaves {
        after: Duration,
    },
    /// It keeps the call and stops polling it: for the pause, or else until the end of the run.
    Parks {
        after: Duration,
        pause: Option<Duration>,
    },
    OnIdleRuntime(Handle),
}

/// Dropping it is a crash: its calls end, and nothing more of it reaches the store.
pub struct Pod {
    link: MemoryLink,
    service: Service,
    tasks: JoinSet<()>,
    /// The setback that stands for the link's present fault.
    fault_setback: Option<usize>,
}

impl Pod {
    pub fn start(world: &World, store: &MemoryStore) -> Self {
        let _inside = world.busy.enter();
        let link = store.link();
        let builder = Cache::builder().memory(&link).max_concurrent_loads(MAX_LOADS).max_queued_loads(MAX_LOADS);
        // Every third pod soon forgets invalidations, as a real one does in a storm.
        let is_forgetful = world.state().history.pods.len() % 3 == 2;
        let builder = if is_forgetful { builder.log_reach(4) } else { builder };
        let cache = builder.max_entries(12).max_disconnected(ms(MAX_DISCONNECTED)).build().unwrap();
        let started = world.now();
        let lives = &mut world.state().history.pods;
        lives.push(Life { started, faults: Vec::new(), peak_loads: 0 });
        let service = Service { id: lives.len() - 1, world: world.clone(), cache, is_nested: false, may_stall: false };
        Self { link, service, tasks: JoinSet::new(), fault_setback: None }
    }

    pub fn cache(&self) -> Cache {
        self.service.cache.clone()
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, &self.service.world.busy);
    }

    pub fn call(&mut self, request: Request, manner: Manner) {
        let may_stall = matches!(manner, Manner::Parks { .. } | Manner::OnIdleRuntime(_));
        let service = Service { may_stall, ..self.service.clone() };
        let call = service.clone().serve(request.clone());
        match manner {
            Manner::Polled => self.spawn(async move {
                let _timed = Timed::start(&service, &request);
                call.await;
            }),
            Manner::Leaves { after } => self.spawn(async move {
                if timeout(after, call).await.is_err() {
                    service.world.note_instant_setback();
                }
            }),
            Manner::Parks { after, pause } => self.spawn(async move {
                let mut call = pin!(call);
                if timeout(after, &mut call).await.is_err() {
                    park(&service.world, pause).await;
                    let _timed = Timed::start(&service, &request);
                    call.await;
                }
            }),
            Manner::OnIdleRuntime(idle) => _ = self.tasks.spawn_on(call, &idle),
        }
    }

    pub fn write(&mut self, key: u8, scope: Scope) {
        self.spawn(self.service.clone().write(key, scope));
    }

    /// Writes the key again and again, faster than it can be loaded.
    pub fn storm(&mut self, key: u8, scope: Scope) {
        let service = self.service.clone();
        self.spawn(async move {
            let write = |number: u64| sleep(ms(number * STORM_GAP)).then(|()| service.clone().write(key, scope));
            service.world.state().storms[usize::from(key)] += 1;
            join_all((0..STORM_WRITES).map(write)).await;
            service.world.state().storms[usize::from(key)] -= 1;
        });
    }

    pub fn set_latency(&self, latency: Duration) {
        self.link.set_latency(latency);
        let longest = &mut self.service.world.state().history.waits.longest_latency;
        *longest = (latency.as_millis() as u64).max(*longest);
    }

    pub fn suffer(&mut self, fault: Option<Fault>) {
        let world = &self.service.world;
        let _inside = world.busy.enter();
        self.link.set_down(fault == Some(Fault::Down));
        self.link.lose_replies(fault == Some(Fault::LostReplies));
        self.link.hold_replies(fault == Some(Fault::HeldReplies));
        self.link.cut_subscription(fault == Some(Fault::CutSubscription));
        self.link.hold_notices(fault == Some(Fault::HeldNotices));
        let now = world.now();
        world.state().history.pods[self.service.id].faults.push((now, fault));
        if let Some(previous) = self.fault_setback {
            world.end_setback(previous);
        }
        self.fault_setback = fault.map(|_| world.begin_setback(1));
    }

    /// Whether all its tasks have ended. Only the origin may have made one panic.
    pub fn is_done(&mut self) -> bool {
        while let Some(ended) = self.tasks.try_join_next() {
            let panic = ended.err().map(tokio::task::JoinError::into_panic);
            assert!(panic.is_none_or(|panic| panic.downcast_ref() == Some(&PANIC)), "the cache panicked");
        }
        self.tasks.is_empty()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.suffer(Some(Fault::Down));
        self.service.world.end_setback(self.fault_setback.unwrap());
    }
}

async fn park(world: &World, pause: Option<Duration>) {
    let setback = world.begin_setback(1);
    match pause {
        Some(pause) => sleep(pause).await,
        None => world.parked_callers_are_resumed().await,
    }
    world.end_setback(setback);
}

/// Enters a call's time in the history, whether it is answered, panics or dies with its pod.
struct Timed {
    world: World,
    number: usize,
}

impl Timed {
    fn start(service: &Service, request: &Request) -> Self {
        let span = Span::since(service.world.now().at);
        let calls = &mut service.world.state().history.waits.calls;
        calls.push(Call { pod: service.id, request: request.clone(), span });
        Self { world: service.world.clone(), number: calls.len() - 1 }
    }
}

impl Drop for Timed {
    fn drop(&mut self) {
        let now = self.world.now().at;
        self.world.state().history.waits.calls[self.number].span.to = now;
    }
}
