//! Many keys, one call of the loader.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared, join_all};
use parking_lot::Mutex;

use super::Named;
use crate::engine::{Convoy, Loader, Member, Value};
use crate::failure::{Failure, Fault, Sharing};
use crate::key::encode_key;
use crate::{CacheKey, Error};

impl<K: CacheKey + Clone + Send + Sync + 'static, V: Value> Named<K, Option<V>> {
    /// Returns each key's value, in the order of `keys`, and calls `load` with those that have
    /// none to serve. A key that `load` leaves out is cached as `None`.
    ///
    /// Each key is treated as by [`get_or_load`](Self::get_or_load), whose entries these are. With
    /// `sync`, a key that someone else is loading, here or in another pod, is waited for, and is in
    /// a further call of `load` only if that load gives no value. Stale keys are served at once and
    /// go along in the same call. `evict_on` does not apply: leave a deleted key out.
    ///
    /// The batch takes one permit, and its Redis commands are pipelined, 1,024 at a time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_core::{Cache, Policy};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let prices = Cache::default().named::<u64, Option<u64>>("price", Policy::new(Duration::from_secs(45)).sync());
    /// let query = |ids: Vec<u64>| async { anyhow::Ok(ids.into_iter().filter(|id| *id != 2).map(|id| (id, id * 100))) };
    /// assert_eq!(prices.get_many([1, 2, 3], query).await?, [Some(100), None, Some(300)]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If any key has no value: the loader's error, or an [`Error`] converted to its type. The
    /// values that were loaded are stored all the same. A key that encodes to more than 4 MiB is
    /// refused with [`Error::Config`], and nothing is loaded.
    pub async fn get_many<E, F, Found>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<Vec<Option<V>>, E>
    where
        E: From<Error> + Display + Send + 'static,
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        let load = move |keys| load(keys).map(|found| Ok(found?.into_iter().map(encoded).collect())).boxed();
        let batch = Arc::new(Batch::new(load, self.sharing()));
        let (mut slots, mut places, mut calls) = (Vec::new(), HashMap::default(), Vec::new());
        for key in keys {
            let miss = match self.cache.engine.lookup(&self.identity, |writer| writer.push(&key)) {
                Ok(hit) => {
                    slots.push(Slot::Hit(hit));
                    continue;
                }
                Err(miss) => miss,
            };
            let Some(bytes) = encode_key(|writer| writer.push(&key)) else {
                return Err(Error::config("get_many", "a key is longer than 4 MiB").into());
            };
            slots.push(Slot::Call(*places.entry(bytes.clone()).or_insert_with(|| {
                let (batch, member) = (Arc::clone(&batch), batch.convoy.enrol());
                let (policy, tags, hooks) = (self.policy.clone(), self.tags_of(&key), self.hooks_with(AS_IT_IS));
                let job = miss.into_member_job(&self.identity, policy, tags, hooks, Some(Arc::clone(&member)));
                calls.push(job.get(Loader::detachable(|| batch.load(member, key, bytes))));
                calls.len() - 1
            })));
        }

        let answers = join_all(calls).await.into_iter().map(|answer| {
            self.finish(answer.map_err(|fault| match fault {
                Fault::Origin(failure) => Fault::Origin(batch.error_for(failure)),
                Fault::Cache(error) => Fault::Cache(error),
            }))
        });
        let answers: Vec<_> = answers.collect::<Result<_, E>>()?;
        let value = |slot| match slot {
            Slot::Hit(value) => value,
            Slot::Call(place) => Option::clone(&answers[place]),
        };
        Ok(slots.into_iter().map(value).collect())
    }
}

enum Slot<V> {
    Hit(Option<V>),
    Call(usize),
}

/// One error fails many flights, so they carry it in the form that waiters get.
const AS_IT_IS: Sharing<Failure> = Sharing { share: Failure::clone, copy: |failure| is_origins(failure).cloned() };

fn is_origins(failure: &Failure) -> Option<&Failure> {
    matches!(failure.error, Error::Load { .. }).then_some(failure)
}

/// By encoded key, which needs neither `Hash` nor `Eq`.
type Values<V> = HashMap<Option<Vec<u8>>, V>;

fn encoded<K: CacheKey, V>((key, value): (K, V)) -> (Option<Vec<u8>>, V) {
    (encode_key(|writer| writer.push(&key)), value)
}

type Run<V> = BoxFuture<'static, Result<Arc<Values<V>>, Failure>>;

/// The keys of the next call of the loader, and that call, which any of their loads drives.
struct Round<K, V> {
    keys: Vec<K>,
    run: WeakShared<Run<V>>,
}

struct Batch<K, V, E, L> {
    convoy: Arc<Convoy>,
    loader: L,
    sharing: Sharing<E>,
    /// Uncached keys have their own round: what the loader nests must run inside a flight.
    rounds: Mutex<[Option<Round<K, V>>; 2]>,
    /// The loader's own error or panic, for the caller.
    mishap: Mutex<Option<std::thread::Result<E>>>,
}

impl<K, V, E, L> Batch<K, V, E, L>
where
    K: Send + 'static,
    V: Value,
    E: From<Error> + Send + 'static,
    L: Fn(Vec<K>) -> BoxFuture<'static, Result<Values<V>, E>> + Send + Sync + 'static,
{
    fn new(loader: L, sharing: Sharing<E>) -> Self {
        Self { convoy: Arc::default(), loader, sharing, rounds: Mutex::default(), mishap: Mutex::default() }
    }

    async fn load(self: Arc<Self>, member: Arc<Member>, key: K, bytes: Vec<u8>) -> Result<Option<V>, Failure> {
        let run = self.join_round(key);
        member.set_on_its_way(false);
        Ok(run.await?.get(&Some(bytes)).cloned())
    }

    fn join_round(self: &Arc<Self>, key: K) -> Shared<Run<V>> {
        let kind = usize::from(self.convoy.is_current());
        let open = &mut self.rounds.lock()[kind];
        if let Some((run, round)) = open.as_mut().and_then(|round| Some((round.run.upgrade()?, round))) {
            round.keys.push(key);
            return run;
        }
        let run = Arc::clone(self).run_round(kind).boxed().shared();
        *open = run.downgrade().map(|run| Round { keys: vec![key], run });
        run
    }

    async fn run_round(self: Arc<Self>, kind: usize) -> Result<Arc<Values<V>>, Failure> {
        self.convoy.assembled().await;
        let keys = self.rounds.lock()[kind].take().map(|round| round.keys).unwrap_or_default();
        let (failure, mishap) = match AssertUnwindSafe(async { (self.loader)(keys).await }).catch_unwind().await {
            Ok(Ok(values)) => return Ok(Arc::new(values)),
            Ok(Err(error)) => ((self.sharing.share)(&error), Ok(error)),
            Err(panic) => (Error::Panicked.into(), Err(panic)),
        };
        self.mishap.lock().get_or_insert(mishap);
        Err(failure)
    }

    fn error_for(&self, failure: Failure) -> E {
        let mishap = self.mishap.lock().take();
        match mishap {
            Some(mishap) => mishap.unwrap_or_else(|panic| resume_unwind(panic)),
            None => (self.sharing.copy)(&failure).unwrap_or_else(|| failure.error.into()),
        }
    }
}
