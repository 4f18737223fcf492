//! Many keys, one call of the loader.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared, join_all};
use parking_lot::Mutex;

use crate::engine::{Answer, Batch, Engine, Member};
use crate::error::Error;
use crate::key::{CacheKey, encode_key};
use crate::raw::{Call, Served};
use crate::time::Policy;
use crate::value::{Failure, Fault, Sharing, Value};

/// The calls of one `get_many`.
pub(super) struct Calls<K, V, E> {
    loader: Arc<Loader<K, V, E>>,
    /// One for each key that was given.
    slots: Vec<Slot<V>>,
    /// One for each distinct key that memory could not answer.
    calls: Vec<Call<Option<V>, Failure>>,
    answers: Vec<BoxFuture<'static, Answer>>,
    index_of_key: HashMap<Vec<u8>, usize>,
}

enum Slot<V> {
    Hit(Option<V>),
    Call(usize),
}

impl<K, V, E> Calls<K, V, E>
where
    K: CacheKey + Send + 'static,
    V: Value,
    E: From<Error> + Send + 'static,
{
    pub fn new<F, Found>(
        engine: &Engine,
        policy: &Policy,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
        sharing: Sharing<E>,
    ) -> Self
    where
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        let by_encoded_key = |(key, value): (K, V)| Some((encode_key(|writer| writer.push(&key))?, value));
        let load = move |keys| load(keys).map(move |found| Ok(found?.into_iter().filter_map(by_encoded_key).collect()));
        let loader = Loader {
            batch: Batch::new(engine, policy),
            load: Box::new(move |keys| load(keys).boxed()),
            sharing,
            next_round: Mutex::default(),
            own_failure: Mutex::default(),
        };
        Self {
            loader: Arc::new(loader),
            slots: Vec::new(),
            calls: Vec::new(),
            answers: Vec::new(),
            index_of_key: HashMap::default(),
        }
    }

    pub fn add_hit(&mut self, value: Option<V>) {
        self.slots.push(Slot::Hit(value));
    }

    pub fn add_miss(&mut self, key: K, make_call: impl FnOnce(&K) -> Call<Option<V>, Failure>) -> Result<(), Error> {
        let encoded = encode_key(|writer| writer.push(&key));
        let encoded = encoded.ok_or_else(|| Error::config("get_many", "a key is longer than 4 MiB"))?;
        let index = *self.index_of_key.entry(encoded.clone()).or_insert(self.calls.len());
        self.slots.push(Slot::Call(index));
        if index == self.calls.len() {
            let call = make_call(&key);
            let loader = Arc::clone(&self.loader);
            let member = loader.batch.add_member();
            self.answers.push(call.get_owned(Some(Arc::clone(&member)), || loader.load_key(member, key, encoded)));
            self.calls.push(call);
        } else {
            self.calls[index].note_repeat();
        }
        Ok(())
    }

    /// `finish` applies the fallback, and converts the cache's own errors.
    pub async fn run(
        self,
        finish: impl Fn(Result<Served<Option<V>>, Fault<E>>) -> Result<Option<V>, E>,
    ) -> Result<Vec<Option<V>>, E> {
        let answers = join_all(self.answers).await;
        let mut values = Vec::with_capacity(answers.len());
        for (call, answer) in self.calls.iter().zip(answers) {
            values.push(finish(call.restore(answer).map_err(|fault| match fault {
                Fault::Origin(failure) => Fault::Origin(self.loader.error_for(failure)),
                Fault::Cache(error) => Fault::Cache(error),
            }))?);
        }
        let value = |slot| match slot {
            Slot::Hit(value) => value,
            Slot::Call(index) => Option::clone(&values[index]),
        };
        Ok(self.slots.into_iter().map(value).collect())
    }
}

/// By encoded key, which needs neither `Hash` nor `Eq`.
type Values<V> = HashMap<Vec<u8>, V>;

type Load<K, V, E> = Box<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Values<V>, E>> + Send + Sync>;

type Run<V> = BoxFuture<'static, Result<Arc<Values<V>>, Failure>>;

/// The keys of the next call of the user's loader, and that call, which any of their loads drives.
struct Round<K, V> {
    keys: Vec<K>,
    run: WeakShared<Run<V>>,
}

/// Gathers the keys that have to be loaded into rounds.
struct Loader<K, V, E> {
    batch: Arc<Batch>,
    load: Load<K, V, E>,
    sharing: Sharing<E>,
    next_round: Mutex<Option<Round<K, V>>>,
    /// The user's own error or panic, for the batch's caller.
    own_failure: Mutex<Option<std::thread::Result<E>>>,
}

impl<K: Send + 'static, V: Value, E: From<Error> + Send + 'static> Loader<K, V, E> {
    async fn load_key(self: Arc<Self>, member: Arc<Member>, key: K, encoded: Vec<u8>) -> Result<Option<V>, Failure> {
        let run = self.join_round(key);
        member.set_expected(false);
        Ok(run.await?.get(&encoded).cloned())
    }

    fn join_round(self: &Arc<Self>, key: K) -> Shared<Run<V>> {
        let mut next_round = self.next_round.lock();
        if let Some(round) = &mut *next_round
            && let Some(run) = round.run.upgrade()
        {
            round.keys.push(key);
            return run;
        }
        let run = Arc::clone(self).run_round().boxed().shared();
        let _abandoned = std::mem::replace(&mut *next_round, run.downgrade().map(|run| Round { keys: vec![key], run }));
        drop(next_round);
        run
    }

    async fn run_round(self: Arc<Self>) -> Result<Arc<Values<V>>, Failure> {
        let _turn = self.batch.assembled().await;
        let keys = self.next_round.lock().take().map(|round| round.keys).unwrap_or_default();
        let load = self.batch.run(async { (self.load)(keys).await });
        let (failure, own) = match AssertUnwindSafe(load).catch_unwind().await {
            Ok(Ok(values)) => return Ok(Arc::new(values)),
            Ok(Err(error)) => ((self.sharing.erased.share)(&error), Ok(error)),
            Err(panic) => (Error::Panicked.into(), Err(panic)),
        };
        let mut first = self.own_failure.lock();
        if first.is_none() {
            *first = Some(own);
        }
        Err(failure)
    }

    fn error_for(&self, failure: Failure) -> E {
        let own = self.own_failure.lock().take();
        match own {
            Some(own) => own.unwrap_or_else(|panic| resume_unwind(panic)),
            None => (self.sharing.copy)(&failure).unwrap_or_else(|| failure.error.into()),
        }
    }
}
