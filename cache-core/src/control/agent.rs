//! The pod's side of the [control channel](super).

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use super::members::{self, Member, RENEWAL_INTERVAL};
use super::orders::{self, Orders};
use super::report::{self, MAX_ADVICE, MAX_NAMES, MAX_STATEMENTS, MAX_TEMPLATES, Report};
use crate::invalidation::{self, Catalogs, Tags};
use crate::key::Token;
use crate::local::{Name, Names};
use crate::observe::CacheSource;
use crate::remote::{Connection, Outage, Remote};
use crate::runtime::{Singleton, Tasks};
use crate::time::{Millis, Tick, millis};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Until the orders have been read once, calls try to. After a failure they leave it for this long.
const FIRST_READ_RETRY: Millis = 100;

/// How a cache presents itself to the fleet.
pub(crate) struct Introduction {
    pub namespace: String,
    pub pod_name: String,
    pub is_operator: bool,
    /// The names of the annotated functions, which a pod knows before they are called.
    pub declared_names: fn() -> Vec<String>,
    /// Each of those with tags such as its attribute gives.
    pub declared_tags: fn() -> Vec<(String, Tags)>,
    /// Each template in those attributes, with its function's name.
    pub declared_templates: fn() -> Vec<(String, &'static str)>,
}

pub(crate) struct Agent {
    pub introduction: Introduction,
    names: Arc<Names>,
    catalogs: Arc<Catalogs>,
    cache: Weak<dyn CacheSource>,
    remote: Option<Arc<dyn Remote>>,
    tasks: Tasks,
    task: Singleton,
    has_read_orders: AtomicBool,
    /// Held while the orders are read, so that they are applied in order.
    reading: Mutex<Reading>,
    /// Held while the pod's place in the list changes. It has when that is next due.
    renew_at: Mutex<Tick>,
    /// As the list has it, or is about to.
    has_broad_tags: AtomicBool,
    poll_now: Notify,
}

/// The last read of the orders.
#[derive(Clone, Default)]
struct Reading {
    orders: Orders,
    round_trip: Duration,
    clock_offset: Millis,
    failed_at: Option<Tick>,
}

impl Agent {
    pub fn new(
        introduction: Introduction,
        names: &Arc<Names>,
        catalogs: &Arc<Catalogs>,
        cache: Weak<dyn CacheSource>,
        remote: Option<Arc<dyn Remote>>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            introduction,
            names: Arc::clone(names),
            catalogs: Arc::clone(catalogs),
            cache,
            remote,
            tasks: tasks.clone(),
            task: Singleton::default(),
            has_read_orders: AtomicBool::new(false),
            reading: Mutex::default(),
            renew_at: Mutex::new(Tick::LONG_AGO),
            has_broad_tags: AtomicBool::new(true),
            poll_now: Notify::new(),
        })
    }

    pub fn start(self: &Arc<Self>) {
        if let Some(remote) = &self.remote {
            self.task.ensure(&self.tasks, || Arc::clone(self).run(Arc::clone(remote)));
        }
    }

    /// Call it before a value is taken from the store, since a new pod must not serve what is switched off.
    pub async fn learn_switches(&self, remote: &dyn Remote) {
        if self.has_read_orders.load(SeqCst) || remote.outage().is_some() {
            return;
        }
        let mut reading = self.reading.lock().await;
        let has_just_failed = reading.failed_at.is_some_and(|at| Tick::now() < at + FIRST_READ_RETRY);
        if !self.has_read_orders.load(SeqCst) && !has_just_failed {
            let read = orders::read(remote.control());
            _ = self.apply_orders(read, &mut reading).await;
        }
    }

    /// For when this pod has revised the orders itself.
    pub fn poll_now(&self) {
        self.poll_now.notify_one();
    }

    /// Keeps the pod in the list of members. It writes only when that is due.
    pub async fn stay_listed(&self, remote: &dyn Remote) -> Result<(), Outage> {
        let mut renew_at = self.renew_at.lock().await;
        if Tick::now() < *renew_at {
            return Ok(());
        }
        let store = remote.control();
        members::renew(store, &self.member(store.pod())).await?;
        *renew_at = Tick::now() + RENEWAL_INTERVAL;
        if self.introduction.is_operator { Ok(()) } else { store.announce_namespace().await }
    }

    /// For when the list has lost the pod, or has it wrong.
    async fn list_again(&self, remote: &dyn Remote) -> Result<(), Outage> {
        let mut renew_at = self.renew_at.lock().await;
        if *renew_at != Tick::NEVER {
            *renew_at = Tick::LONG_AGO;
        }
        drop(renew_at);
        self.stay_listed(remote).await
    }

    pub async fn leave(&self, remote: &dyn Remote) {
        let mut renew_at = self.renew_at.lock().await;
        *renew_at = Tick::NEVER;
        if remote.is_ready() && remote.outage().is_none() {
            _ = members::leave(remote.control(), remote.control().pod()).await;
        }
    }

    pub fn member(&self, id: Token) -> Member {
        let Introduction { pod_name, is_operator, .. } = &self.introduction;
        let release = env!("CARGO_PKG_VERSION").to_owned();
        let has_broad_tags = self.has_broad_tags.load(SeqCst);
        Member { id, name: pod_name.clone(), release, is_operator: *is_operator, listed_until: 0, has_broad_tags }
    }

    /// The part of a report that needs no store.
    pub fn describe(&self) -> Report {
        let cache = self.cache.upgrade();
        let mut counts: BTreeMap<_, _> = self.names.counts();
        for name in (self.introduction.declared_names)() {
            counts.entry(name).or_default();
        }
        let mut names = Vec::from_iter(counts);
        names.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.calls()));
        let omitted_names = names.len().saturating_sub(MAX_NAMES) as u64;
        names.truncate(MAX_NAMES);
        let with_mode = |(name, counts): (String, crate::observe::Counts)| {
            let mode = self.names.mode_of(&name);
            (name, (mode, counts.to_list()))
        };
        let advice_of = |name: Arc<Name>| name.advice().into_iter().map(move |text| format!("{}: {text}", name.text));
        let mut advice = BTreeSet::from_iter(self.names.all().into_iter().flat_map(advice_of));
        let watched = self.catalogs.watched();
        // A function that has not been called yet uses its templates all the same.
        for (name, mut tags) in watched.iter().flat_map(|_| (self.introduction.declared_tags)()) {
            let texts = RefCell::new(Vec::new());
            let completed =
                invalidation::complete(&mut tags, watched.as_deref(), &|text| texts.borrow_mut().push(text.to_owned()));
            let unwatched = completed.err().map(|cause| format!("answering uncached: {cause}"));
            advice.extend(texts.take().into_iter().chain(unwatched).map(|text| format!("{name}: {text}")));
        }
        let difference_of = |name: &Arc<Name>| Some(format!("{}: {}", name.text, name.recent_difference()?));
        let own_templates =
            BTreeSet::from_iter((self.introduction.declared_templates)().into_iter().map(|(_, template)| template));
        let connection = self.remote.as_ref().map(|remote| remote.connection());
        Report {
            has_caught_up: true,
            is_denied: matches!(connection, Some(Connection::Denied { .. })),
            problem: match connection {
                Some(Connection::Denied { reason } | Connection::Unreachable { reason }) => Some(reason.to_string()),
                _ => None,
            },
            lag: cache.as_ref().and_then(|cache| cache.lag()).map(millis),
            follow_problem: cache.as_ref().and_then(|cache| cache.feed_problem()).map(|problem| problem.to_string()),
            slow_pods: cache
                .iter()
                .flat_map(|it| it.totals().slow_pods.all())
                .map(|pod| (pod.id, pod.writes))
                .collect(),
            statements: cache.iter().flat_map(|it| it.totals().statements.busiest(MAX_STATEMENTS)).collect(),
            entries: cache.map_or(0, |cache| cache.entries()) as u64,
            names: names.into_iter().map(with_mode).collect(),
            omitted_names,
            differences: self.names.all().iter().filter_map(difference_of).take(MAX_ADVICE).collect(),
            own_templates: own_templates.into_iter().take(MAX_TEMPLATES).map(str::to_owned).collect(),
            advice: advice.into_iter().take(MAX_ADVICE).collect(),
            templates: watched.iter().flat_map(|watched| watched.templates()).take(MAX_TEMPLATES).collect(),
            ..Report::default()
        }
    }

    async fn run(self: Arc<Self>, remote: Arc<dyn Remote>) {
        let mut answered = 0;
        loop {
            remote.ready().await;
            // The link logs an outage, and the next round tries again.
            if remote.outage().is_none() {
                let has_broad_tags = self.catalogs.has_broad_tags();
                _ = match self.has_broad_tags.swap(has_broad_tags, SeqCst) == has_broad_tags {
                    true => self.stay_listed(&*remote).await,
                    false => self.list_again(&*remote).await,
                };
                _ = self.answer_orders(&*remote, &mut answered).await;
            }
            _ = timeout(POLL_INTERVAL, self.poll_now.notified()).await;
        }
    }

    async fn answer_orders(&self, remote: &dyn Remote, answered: &mut Millis) -> Result<(), Outage> {
        let mut guard = self.reading.lock().await;
        let created_at = guard.orders.created_at;
        let read = orders::read_and_restore(remote.control(), guard.orders.clone());
        self.apply_orders(read, &mut guard).await?;
        let reading = guard.clone();
        drop(guard);
        if created_at != 0 && reading.orders.created_at != created_at {
            self.list_again(remote).await?;
        }
        let revision = reading.orders.revision;
        if revision == *answered || self.introduction.is_operator {
            return Ok(());
        }
        let has_caught_up = remote.catch_up().await;
        let report = Report {
            revision,
            has_caught_up,
            round_trip_micros: reading.round_trip.as_micros() as u64,
            clock_offset: reading.clock_offset,
            ..self.describe()
        };
        if report::write(remote.control(), remote.control().pod(), &report).await? && has_caught_up {
            *answered = revision;
        }
        Ok(())
    }

    async fn apply_orders(
        &self,
        read: impl Future<Output = Result<(Orders, Millis), Outage>>,
        reading: &mut Reading,
    ) -> Result<(), Outage> {
        let began = Instant::now();
        let (orders, store_time) = read.await.inspect_err(|_| reading.failed_at = Some(Tick::now()))?;
        let round_trip = began.elapsed();
        if orders.switches != reading.orders.switches {
            tracing::info!(switches = ?orders.switches, "the fleet's switches have changed");
            self.names.control(|controls| controls.fleet = orders.switches.clone());
        }
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(round_trip / 2);
        let clock_offset = wall_clock.as_millis() as Millis - store_time;
        *reading = Reading { orders, round_trip, clock_offset, failed_at: None };
        self.has_read_orders.store(true, SeqCst);
        Ok(())
    }
}
