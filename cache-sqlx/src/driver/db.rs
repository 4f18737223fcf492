//! The pool that knows its cache.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cache_core::feed::{Follower, Load, Options, WeakLoad};
use cache_core::{Cache, CacheKey, KeyWriter};
use cache_postgres::__private::{Driver, database_error};

use super::analyst::Analyst;
use super::connection::{Connection, PooledConnection};
use super::follow::{Borrowing, address_of, follow};
use super::replica::Replica;
use super::transaction::{Held, Transaction};
use super::{ConnectOptions, Error, PgPool};
use crate::analysis::Cause;
use crate::memo::Memo;
use crate::settings::{SESSION_SQL, Settings};
use crate::text::Writers;

/// A sqlx executor that takes the place of a `PgPool`. Clones share the pool.
///
/// - Inside a load, each query makes the entry depend on what it reads.
/// - A write returns once no pod serves what it has changed.
/// - As an argument of a cached function, it puts its database, role and settings into the key.
pub struct Db {
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Arc<Settings>,
    pub(super) replica: Option<Arc<Replica>>,
    /// The load in which it was cloned. A task from `tokio::spawn` takes a clone, and its queries belong to that load.
    cloned_in: WeakLoad,
}

pub(super) struct Shared {
    pub pool: PgPool,
    pub follower: Follower,
    pub analyst: Analyst,
    pub writers: Memo<Writers>,
    /// What the database's own tags begin with.
    pub tag_prefix: String,
    /// Whether the pool keeps no prepared statements, as for a pooler that cannot follow them.
    pub is_unprepared: bool,
    is_closed: AtomicBool,
}

impl Db {
    /// Makes the cache follow the pool's database, which must be the primary. Call it once in each pod, before it serves.
    ///
    /// Beside the pool it opens up to three connections to follow, and for a moment two more to analyse new statements.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or lacks the [schema](super::install) or a right. The error then has the fix.
    pub async fn new(cache: &Cache, pool: PgPool) -> Result<Self, crate::Error> {
        Self::with_options(cache, pool, Options::default()).await
    }

    /// As [`new`](Self::new), with a [`max_lag`](Options::max_lag) of your own.
    ///
    /// # Errors
    ///
    /// Those of `new`.
    pub async fn with_options(cache: &Cache, pool: PgPool, options: Options) -> Result<Self, crate::Error> {
        let follower = follow(cache, &pool, options).await?;
        let sql =
            format!("SELECT cache.own_tag('') UNION ALL SELECT session_user UNION ALL SELECT unnest({SESSION_SQL})");
        let texts = Borrowing(pool.clone()).run(&sql).await?.concat().try_into();
        let [tag_prefix, login, role, path, zone] =
            texts.map_err(|_| database_error("a query lacks rows".into(), None))?;

        // A database that was restored from another's snapshot differs from it only in its address.
        let options = pool.connect_options();
        let place =
            format!("{:?}", [&tag_prefix, &address_of(&pool), &login, options.get_options().unwrap_or_default()]);
        let settings = Settings::new(place, [role, path, zone]);
        follower.meet(settings.source());
        let is_unprepared =
            options.to_url_lossy().query_pairs().any(|it| it.0 == "statement-cache-capacity" && it.1 == "0");
        let analyst = Analyst::new(&pool);
        let shared = Shared {
            pool,
            follower,
            analyst,
            writers: Memo::default(),
            tag_prefix,
            is_unprepared,
            is_closed: false.into(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            settings: Arc::new(settings),
            replica: None,
            cloned_in: WeakLoad::default(),
        })
    }

    /// The same database, with a setting for each of its statements and transactions. It is for row-level security, as in
    /// `with_setting("app.tenant", tenant)`, and also takes `role` and `search_path`.
    ///
    /// The setting is part of this value's key. A load that uses it without having it in its own key is neither stored nor
    /// shared. So make it outside the cached code, and pass it in.
    #[must_use]
    pub fn with_setting(&self, name: &str, value: impl Display) -> Self {
        let settings = self.settings.with(name, value.to_string());
        if settings.source() != self.settings.source() {
            self.shared.follower.meet(settings.source());
        }
        Self { settings: Arc::new(settings), ..self.clone() }
    }

    /// Sends the queries of loads to this physical replica, whenever it has all that the primary had as the load began.
    ///
    /// All else goes to the primary: writes, transactions, queries outside a load, and any query that fails on the replica.
    #[must_use]
    pub fn with_replica(&self, replica: PgPool) -> Self {
        Self { replica: Some(Arc::new(Replica::new(replica))), ..self.clone() }
    }

    /// The pool itself, as for migrations. The cache does not see what is read through it, and it has no setting made.
    pub fn pool(&self) -> &PgPool {
        &self.shared.pool
    }

    /// Takes a connection from the pool.
    ///
    /// # Errors
    ///
    /// As the pool's.
    pub async fn acquire(&self) -> Result<PooledConnection, Error> {
        Ok(PooledConnection(Connection::new(self.pool().acquire().await?, self.clone())))
    }

    /// Begins a transaction. It is rolled back unless it is committed.
    ///
    /// # Errors
    ///
    /// As the pool's, or if PostgreSQL refuses a setting.
    pub async fn begin(&self) -> Result<Transaction<'static>, Error> {
        Transaction::begin(Held::Owned(self.acquire().await?.0), None).await
    }

    /// The same, with a statement such as `BEGIN ISOLATION LEVEL SERIALIZABLE`.
    ///
    /// # Errors
    ///
    /// As [`begin`](Self::begin), or if the statement begins no transaction.
    pub async fn begin_with(&self, statement: &'static str) -> Result<Transaction<'static>, Error> {
        Transaction::begin(Held::Owned(self.acquire().await?.0), Some(statement)).await
    }

    /// Closes the pool, and stops following the database unless another `Db` has it. Call it before you drop a tenant's database.
    pub async fn close(&self) {
        if !self.shared.is_closed.swap(true, Relaxed) {
            self.shared.follower.clone().stop();
        }
        self.shared.analyst.close().await;
        self.pool().close().await;
    }

    /// The load that a query here is part of, and whether it is on another task than that.
    pub(super) fn load(&self) -> Option<(Load, bool)> {
        Load::current().map(|load| (load, false)).or_else(|| Some((self.cloned_in.upgrade()?, true)))
    }

    /// A load depends on all that is in the keys of its cached calls, even if those are hits.
    #[cold]
    fn note_cached_call(&self, load: &Load, is_on_other_task: bool) {
        load.uses(self.settings.facets());
        if is_on_other_task {
            load.refuse("a cached call", &Cause::OtherTask.to_string());
        }
    }
}

impl Clone for Db {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            settings: Arc::clone(&self.settings),
            replica: self.replica.clone(),
            cloned_in: Load::current().map_or_else(|| self.cloned_in.clone(), |load| load.downgrade()),
        }
    }
}

impl CacheKey for Db {
    #[inline(always)]
    fn write_key(&self, key: &mut KeyWriter) {
        // The source always comes first, and no other type writes a facet. So keys cannot run into each other.
        key.push(&self.settings.source());
        self.settings.facets()[1..].iter().for_each(|facet| key.push(facet));
        if self.shared.is_closed.load(Relaxed) {
            // Nothing invalidates its entries any more.
            key.note_transaction();
        }
        if let Some((load, is_on_other_task)) = self.load() {
            self.note_cached_call(&load, is_on_other_task);
        }
    }
}

/// Shows no setting, since one may be a user's data.
impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db").field("pool", self.pool()).finish_non_exhaustive()
    }
}
