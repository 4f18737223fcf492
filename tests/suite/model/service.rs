//! The code that runs in a pod: its calls of the cache, and the loads behind them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cache_core::{Cache, Named, depends_on};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::history::{Invalidation, Read};
use super::loads::{InnerCall, Load, Point, Row, error_of, rows_in};
use super::names::{KEYS, LEASE, Name, Tag};
use super::scopes::Scope;
use super::world::World;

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
    /// Set for a caller that is not always polled.
    pub may_stall: bool,
}

/// Calls.
impl Service {
    fn named(&self, name: Name) -> Named<u8, Option<Row>> {
        let named = self.cache.named(&format!("{name:?}"), name.policy());
        let named = named.tags(move |key| name.early_tags(*key).into_iter().map(Tag::text));
        if name != Name::Valued {
            return named;
        }
        named.tags_with(|row: &Option<Row>| row.map(|row| Tag::author_of(row.key, row.version).text()))
    }

    /// Makes the call, and enters what it was given in the history.
    pub async fn serve(self, request: Request) {
        let name = request.name();
        let began = self.world.now();
        let answer = match &request {
            Request::One(_, key) => self.get(name, *key, Arc::default()).await.map(|row| vec![row]),
            Request::Batch(_, keys) => self.get_many(name, keys.clone()).await,
        };
        let ended = self.world.now();
        let note = |key: u8, row: Row| {
            let read = Read { pod: self.id, name, key, began, ended, load: row.load };
            self.world.state().history.reads.push(read);
        };
        match answer {
            Ok(rows) => {
                for (key, row) in request.keys().iter().zip(rows) {
                    note(*key, row.expect("every key has a row"));
                }
            }
            Err(error) => {
                let mut rows = rows_in(&error);
                rows.retain(|row| request.keys().contains(&row.key));
                // If two batches share several keys, nothing tells by which of them the error came.
                if let [row] = rows[..] {
                    note(row.key, row);
                }
            }
        }
    }

    fn get(&self, name: Name, key: u8, has_loaded: Arc<AtomicBool>) -> BoxFuture<'static, io::Result<Option<Row>>> {
        let named = self.named(name);
        let service = self.clone();
        let load = move || {
            has_loaded.store(true, Relaxed);
            service.load(name, vec![key], None).map(|rows| Ok(rows?.pop()))
        };
        async move { named.get_or_load(&key, load).await }.boxed()
    }

    fn get_many(&self, name: Name, keys: Vec<u8>) -> BoxFuture<'static, io::Result<Vec<Option<Row>>>> {
        let named = self.named(name);
        let service = self.clone();
        let began = self.world.now().at;
        let by_key = |rows: Vec<Row>| Vec::from_iter(rows.into_iter().map(|row| (row.key, row)));
        let load = move |missing| service.clone().load(name, missing, Some(began)).map(move |rows| rows.map(by_key));
        async move { named.get_many(keys, load).await }.boxed()
    }
}

/// Loads.
impl Service {
    fn load(self, name: Name, keys: Vec<u8>, batch_began: Option<u64>) -> BoxFuture<'static, io::Result<Vec<Row>>> {
        Box::pin(async move {
            let rows = Vec::from_iter(keys.iter().map(|key| self.begin_load(name, *key, batch_began.is_some())));
            let has_succeeded = match name.inner(rows[0].key, rows[0].version) {
                Some(inner) => self.call_inner(name, inner, rows[0]).await?,
                None => self.query(name, &rows, batch_began).await,
            };
            if has_succeeded && name == Name::Cyclic && !self.is_nested {
                let request = self.nested_request(&keys);
                Self { is_nested: true, ..self.clone() }.serve(request).await;
            }
            for row in &rows {
                self.end_load(name, *row, has_succeeded);
            }
            if has_succeeded { Ok(rows) } else { Err(error_of(&rows)) }
        })
    }

    /// Reads the row, and enters the load in the history.
    fn begin_load(&self, name: Name, key: u8, is_in_batch: bool) -> Row {
        let began = self.world.now();
        let version = self.world.version(key);
        let loads = &mut self.world.state().history.loads;
        loads.push(Load {
            pod: self.id,
            name,
            key,
            version,
            tags: name.early_tags(key),
            is_in_batch,
            began,
            named: None,
            inner: None,
            ended: None,
            has_failed: false,
        });
        Row { key, version, load: loads.len() - 1 }
    }

    fn end_load(&self, name: Name, row: Row, has_succeeded: bool) {
        if name == Name::Valued && has_succeeded {
            self.note_author(row, Point::Value);
        }
        let now = self.world.now();
        let load = &mut self.world.state().history.loads[row.load];
        load.ended = Some(now);
        load.has_failed = !has_succeeded;
    }

    fn note_author(&self, row: Row, point: Point) -> Tag {
        let author = Tag::author_of(row.key, row.version);
        let now = self.world.now();
        let load = &mut self.world.state().history.loads[row.load];
        load.tags.push(author);
        load.named = Some((point, now));
        author
    }

    /// Says whether the origin answered.
    async fn query(&self, name: Name, rows: &[Row], batch_began: Option<u64>) -> bool {
        let chosen = self.world.state().random.choice([Point::Start, Point::Middle, Point::End, Point::End]);
        let reach = |point: Point| {
            if name.calls_depends_on() && chosen == Some(point) {
                for row in rows {
                    depends_on(self.note_author(*row, point).text());
                }
            }
        };
        let capped_pod = self.must_have_permit(batch_began).then_some(self.id);
        let keys = Vec::from_iter(rows.iter().map(|row| row.key));
        reach(Point::Start);
        let has_succeeded = self.world.query(&keys, capped_pod, batch_began, || reach(Point::Middle)).await;
        reach(Point::End);
        has_succeeded
    }

    fn must_have_permit(&self, batch_began: Option<u64>) -> bool {
        // A batch takes its permit before its keys have gathered. If it then stalls for a lease, it loses the permit.
        let may_have_lost_it = self.may_stall && batch_began.is_some_and(|began| self.world.now().at >= began + LEASE);
        // The call that breaks a cycle is answered uncached, and such a call takes no permit.
        !self.is_nested && !may_have_lost_it
    }

    /// Says whether the outer load has a value. An error of the cache's own is passed on as it is.
    async fn call_inner(&self, outer: Name, inner: Name, row: Row) -> io::Result<bool> {
        if outer.inherits() {
            self.world.work().await;
        }
        let has_loaded = Arc::<AtomicBool>::default();
        let began = self.world.now();
        let answer = self.get(inner, row.key, Arc::clone(&has_loaded)).await;
        let ended = self.world.now();
        let has_value = answer.is_ok();
        let inner_row = match answer {
            Ok(inner_row) => inner_row.expect("every key has a row"),
            Err(error) => rows_in(&error).into_iter().find(|failed| failed.key == row.key).ok_or(error)?,
        };
        let call = InnerCall { load: inner_row.load, began, ended, ran_its_loader: has_loaded.load(Relaxed) };
        self.world.state().history.loads[row.load].inner = Some(call);
        if outer.inherits() {
            self.world.work().await;
        }
        // A section often makes a value of the error, as a page does that says "not found".
        Ok(has_value || (outer == Name::Section && self.world.state().random.u8(..4) > 0))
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
}

/// Writes.
impl Service {
    /// Changes the key's row, and then invalidates or marks.
    pub async fn write(self, key: u8, scope: Scope) {
        let world = &self.world;
        let row = world.lock_row(key).await;
        world.state().versions[usize::from(key)] += 1;
        // Only `set` carries a version of its own, which a later write must not overtake.
        let _row = matches!(scope, Scope::Set(..)).then_some(row);
        let began = world.now();
        let versions = world.state().versions.clone();
        let is_confirmed = self.invalidate(scope).await;
        let invalidation = Invalidation { pod: self.id, scope, versions, began, ended: world.now(), is_confirmed };
        world.state().history.invalidations.push(invalidation);
    }

    async fn invalidate(&self, scope: Scope) -> bool {
        match scope {
            Scope::Key(name, key) => self.named(name).invalidate(&key).await.is_ok(),
            Scope::Set(name, key) => {
                let row = self.begin_load(name, key, false);
                self.end_load(name, row, true);
                self.named(name).set(&key, Some(row)).await.is_ok()
            }
            Scope::Refresh(name, key) => {
                let load = || self.clone().load(name, vec![key], None).map(|rows| io::Result::Ok(rows?.pop()));
                self.named(name).refresh(&key, load).await.is_ok()
            }
            Scope::Tag(tag) => self.cache.invalidate_tag(tag.text()).await.is_ok(),
            Scope::Name(name) => self.named(name).invalidate_all().await.is_ok(),
            Scope::Namespace => self.cache.invalidate_all().await.is_ok(),
            Scope::MarkKey(name, key) => self.named(name).mark_stale(&key).await.is_ok(),
            Scope::MarkTag(tag) => self.cache.mark_tag_stale(tag.text()).await.is_ok(),
        }
    }
}
