use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::doctor::{self, Finding};
use super::error::FleetError;
use super::poll;
use super::survey::{Pod, Survey};
use super::target::{Selection, Target};
use super::watch::Watch;
use crate::api::Cache;
use crate::control::orders::{self, Change};
use crate::engine::Engine;
use crate::error::Error;
use crate::local::{Mode, Switches};
use crate::remote::{Effect, Notice, Outage, Remote};
use crate::time::Share;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// All pods that share a cache's store and namespace, from [`Cache::fleet`]. Without a store it is that one pod.
///
/// Each operation returns the pods' answers. An `Ok` means that the store has taken it, and
/// [`Survey::is_confirmed`] says whether every pod has too.
///
/// # Errors
///
/// Each operation fails if the store does not answer, or if no pod knows the namespace or the name. A short name
/// fails if it fits several, and a share of `verify` if it is not between 0 and 1.
#[derive(Clone)]
#[must_use]
pub struct Fleet {
    engine: Arc<Engine>,
    timeout: Duration,
    is_forced: bool,
}

impl Cache {
    /// For an admin route or a tool: see and steer every pod.
    pub fn fleet(&self) -> Fleet {
        Fleet { engine: Arc::clone(&self.engine), timeout: DEFAULT_TIMEOUT, is_forced: false }
    }
}

impl Fleet {
    /// How long to wait for the pods' answers: 5 s by default. A pod needs up to a second.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Accepts a namespace or a name that no pod knows. It is for before a deploy, and such a name must be whole.
    pub fn force(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    /// Asks every pod for its health and counters.
    pub async fn survey(&self) -> Result<Survey, FleetError> {
        self.connect().await?;
        self.ask(None).await
    }

    /// Invalidates the entries on every pod.
    pub async fn purge(&self, target: Target) -> Result<Survey, FleetError> {
        self.invalidate(target, Effect::Remove).await
    }

    /// Ends the entries' lifetime on every pod. Each is then served for its stale window while it refreshes.
    pub async fn mark_stale(&self, target: Target) -> Result<Survey, FleetError> {
        self.invalidate(target, Effect::MarkStale).await
    }

    /// Switches the whole cache. It holds for pods that start later too.
    pub async fn set_mode(&self, mode: Mode) -> Result<Survey, FleetError> {
        self.change_mode(None, mode).await
    }

    /// The same for one name. It is cached only while its own switch, the whole cache's and the pod's are all on.
    pub async fn set_name_mode(&self, name: &str, mode: Mode) -> Result<Survey, FleetError> {
        self.change_mode(Some(name), mode).await
    }

    /// As [`set_name_verify`](Self::set_name_verify), for every name. It replaces what was set for single ones.
    pub async fn set_verify(&self, share: Option<f64>) -> Result<Survey, FleetError> {
        self.change_verify(None, share).await
    }

    /// As [`Cache::set_name_verify`], for every pod and those that start later.
    pub async fn set_name_verify(&self, name: &str, share: Option<f64>) -> Result<Survey, FleetError> {
        self.change_verify(Some(name), share).await
    }

    async fn change_mode(&self, name: Option<&str>, mode: Mode) -> Result<Survey, FleetError> {
        self.set(name, move |switches, name| switches.change(name, |switch| switch.mode = mode)).await
    }

    async fn change_verify(&self, name: Option<&str>, share: Option<f64>) -> Result<Survey, FleetError> {
        let share = share.map(Share::exactly).transpose().map_err(|reason| Error::config("verify", reason))?;
        let change = move |switches: &mut Switches, name: Option<&str>| {
            if name.is_none() {
                switches.names.values_mut().for_each(|switch| switch.verify = None);
            }
            switches.change(name, |switch| switch.verify = share);
        };
        self.set(name, change).await
    }

    /// Gives the fleet's invalidations from now on.
    pub async fn watch(&self) -> Result<Watch, FleetError> {
        self.connect().await?;
        Ok(Watch::new(&self.engine))
    }

    /// Checks the store and the pods. A store that cannot be used is a finding, and no error.
    pub async fn doctor(&self) -> Result<Vec<Finding>, FleetError> {
        let survey = match self.survey().await {
            Err(FleetError::Cache(error)) => return Ok(vec![doctor::without_store(&self.engine, &error)]),
            survey => survey?,
        };
        let ask_store = |_, remote: Arc<dyn Remote>| async move {
            let store = remote.control();
            Ok(doctor::StoreFacts {
                policies: store.eviction_policies().await,
                lists_pods: store.listeners().await.is_some(),
            })
        };
        Ok(doctor::examine(&survey, self.with_store(ask_store).await?.as_ref()))
    }

    async fn invalidate(&self, target: Target, effect: Effect) -> Result<Survey, FleetError> {
        self.connect().await?;
        let mut whole_name = None;
        let notices = match target.0 {
            Selection::Tags(tags) => tags.into_iter().map(|tag| Notice::Tag(tag, effect)).collect(),
            Selection::Name(name) => {
                let name = whole_name.insert(self.find_name(&name).await?);
                vec![Notice::Name(name.as_str().into(), effect)]
            }
            Selection::All => vec![Notice::Namespace(effect)],
        };
        self.engine.invalidate_all(notices).await?;
        Ok(Survey { name: whole_name, ..self.ask(None).await? })
    }

    async fn set(
        &self,
        name: Option<&str>,
        change: impl Fn(&mut Switches, Option<&str>) + Send + Sync + 'static,
    ) -> Result<Survey, FleetError> {
        self.connect().await?;
        let given = name.map(str::to_owned);
        let name = match name {
            Some(name) => Some(self.find_name(name).await?),
            None => None,
        };
        let whole = name.clone();
        let change = move |switches: &mut Switches| {
            // What was forced under the end of a name must not be left behind.
            if given != whole
                && let Some(given) = &given
            {
                switches.names.remove(given);
            }
            change(switches, whole.as_deref());
        };
        let survey = self.ask(Some(Box::new(change))).await?;
        Ok(Survey { name, ..survey })
    }

    async fn find_name(&self, name: &str) -> Result<String, FleetError> {
        match self.ask(None).await?.find_name(name) {
            Err(FleetError::UnknownName { .. }) if self.is_forced => Ok(name.to_owned()),
            found => found,
        }
    }

    /// Waits for the connection, and checks the namespace.
    async fn connect(&self) -> Result<(), FleetError> {
        self.engine.agent.start();
        let is_forced = self.is_forced;
        let connect = move |engine: Arc<Engine>, remote: Arc<dyn Remote>| async move {
            remote.ready().await;
            orders::wait_for_recovery(remote.control()).await?;
            engine.agent.stay_listed(&*remote).await?;
            if is_forced { Ok(()) } else { poll::require_pods(&engine, &*remote).await }
        };
        self.with_store(connect).await.map(drop)
    }

    async fn ask(&self, change: Option<Box<Change>>) -> Result<Survey, FleetError> {
        let engine = &self.engine;
        if engine.remote().is_none() {
            if let Some(change) = change {
                engine.names.control(|controls| change(&mut controls.fleet));
            }
            let pod = Pod::of_member(engine.agent.member(engine.id), Some(engine.agent.describe()));
            return Ok(Survey::new(vec![pod], &engine.names.fleet_switches()));
        }
        let timeout = self.timeout;
        let ask = move |engine: Arc<Engine>, remote: Arc<dyn Remote>| async move {
            Ok(poll::ask(&engine, &*remote, timeout, change.as_deref()).await?)
        };
        self.with_store(ask).await?.ok_or_else(|| Outage::runtime_ended().into())
    }

    /// Runs `work` on the driver, until the cache shuts down. `None` if the cache has no store.
    async fn with_store<T: Send + 'static, F: Future<Output = Result<T, FleetError>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Engine>, Arc<dyn Remote>) -> F,
    ) -> Result<Option<T>, FleetError> {
        let Some(remote) = self.engine.remote() else { return Ok(None) };
        let work = work(Arc::clone(&self.engine), Arc::clone(remote));
        let stop = self.engine.tasks.stop.clone();
        let result = self.engine.tasks.run(stop.run_until_cancelled_owned(work)).await.flatten();
        result.unwrap_or_else(|| Err(Error::unavailable("the cache is shut down").into())).map(Some)
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("namespace", &self.engine.agent.introduction.namespace).finish_non_exhaustive()
    }
}
