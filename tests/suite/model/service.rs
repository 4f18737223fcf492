//! The code that runs in a pod: its calls of the cache, and the loads behind them.

use std::io;

use cache_core::{Cache, Named};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::history::{Invalidation, Read, Scope};
use super::names::{KEYS, Name, Tag};
use super::world::{Row, World};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    One(Name, u8),
    Batch(Name, Vec<u8>),
}

impl Request {
    pub fn name(&self) -> Name {
        let (Self::One(name, _) | Self::Batch(name, _)) = self;
        *name
    }

    fn keys(&self) -> &[u8] {
        match self {
            Self::One(_, key) => std::slice::from_ref(key),
            Self::Batch(_, keys) => keys,
        }
    }
}

/// What a pod's tasks share.
#[derive(Clone)]
pub struct Service {
    pub id: usize,
    pub world: World,
    pub cache: Cache,
    /// Set inside a load of [`Name::Cyclic`]. Loads that begin there ask for no further keys, or
    /// the recursion would never end.
    pub is_nested: bool,
}

impl Service {
    pub fn named(&self, name: Name) -> Named<u8, Option<Row>> {
        self.cache.named(&format!("{name:?}"), name.policy()).tags(|key| Tag::of(*key).map(Tag::text))
    }

    /// Makes the call, and enters what it was given in the history.
    pub async fn serve(self, request: Request) {
        let name = request.name();
        let began = self.world.now();
        let answer = match &request {
            Request::One(_, key) => self.get(name, *key).await.map(|row| vec![row]),
            Request::Batch(_, keys) => self.get_many(name, keys.clone()).await,
        };
        let ended = self.world.now();
        for (key, row) in request.keys().iter().zip(answer.unwrap_or_default()) {
            let read = Read { pod: self.id, name, key: *key, began, ended, value: row.expect("every key has a row") };
            self.world.state().history.reads.push(read);
        }
    }

    fn get(&self, name: Name, key: u8) -> BoxFuture<'static, io::Result<Option<Row>>> {
        let named = self.named(name);
        let service = self.clone();
        let load = move || service.load(name, vec![key], None).map(|rows| Ok(rows?.pop()));
        async move { named.get_or_load(&key, load).await }.boxed()
    }

    fn get_many(&self, name: Name, keys: Vec<u8>) -> BoxFuture<'static, io::Result<Vec<Option<Row>>>> {
        let named = self.named(name);
        let service = self.clone();
        let began = self.world.now().at;
        let by_key = |rows: Vec<Row>| Vec::from_iter(rows.into_iter().map(|row| (row.0, row)));
        let load = move |missing| service.clone().load(name, missing, Some(began)).map(move |rows| rows.map(by_key));
        async move { named.get_many(keys, load).await }.boxed()
    }

    fn load(self, name: Name, keys: Vec<u8>, batch_began: Option<u64>) -> BoxFuture<'static, io::Result<Vec<Row>>> {
        Box::pin(async move {
            if name == Name::Outer {
                return Ok(Vec::from_iter(self.get(Name::Stale, keys[0]).await?));
            }
            // The call that breaks a cycle is answered uncached, and such a call takes no permit.
            let capped_pod = (!self.is_nested).then_some(self.id);
            let rows = self.world.query(&keys, capped_pod, batch_began).await?;
            if name == Name::Cyclic && !self.is_nested {
                let request = self.nested_request(&keys);
                Self { is_nested: true, ..self }.serve(request).await;
            }
            Ok(rows)
        })
    }

    /// A step forward makes cycles of three, and one back makes cycles of two.
    fn nested_request(&self, keys: &[u8]) -> Request {
        let random = &mut self.world.state().random;
        let step = random.u8(1..KEYS);
        let others = Vec::from_iter(keys.iter().map(|key| (key + step) % KEYS));
        if others.len() == 1 && random.bool() {
            Request::One(Name::Cyclic, others[0])
        } else {
            Request::Batch(Name::Cyclic, others)
        }
    }

    /// Changes the key's row, and then invalidates.
    pub async fn write(self, key: u8, scope: Scope) {
        let world = &self.world;
        let row = world.lock_row(key).await;
        world.state().versions[usize::from(key)] += 1;
        // Only `set` carries a version of its own, which a later write must not overtake.
        let _row = matches!(scope, Scope::Set(..)).then_some(row);
        let began = world.now();
        let versions = world.state().versions.clone();
        let is_confirmed = self.invalidate(scope, &versions).await;
        let invalidation = Invalidation { pod: self.id, scope, versions, began, ended: world.now(), is_confirmed };
        world.state().history.invalidations.push(invalidation);
    }

    async fn invalidate(&self, scope: Scope, versions: &[u64]) -> bool {
        match scope {
            Scope::Key(name, key) => self.named(name).invalidate(&key).await.is_ok(),
            Scope::Set(name, key) => self.named(name).set(&key, Some((key, versions[usize::from(key)]))).await.is_ok(),
            Scope::Refresh(name, key) => {
                let load = || self.clone().load(name, vec![key], None).map(|rows| io::Result::Ok(rows?.pop()));
                self.named(name).refresh(&key, load).await.is_ok()
            }
            Scope::Tag(tag) => self.cache.invalidate_tag(tag.text()).await.is_ok(),
            Scope::Name(name) => self.named(name).invalidate_all().await.is_ok(),
            Scope::Namespace => self.cache.invalidate_all().await.is_ok(),
        }
    }
}
