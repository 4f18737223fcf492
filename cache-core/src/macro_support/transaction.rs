//! Whether a skipped argument is in a database transaction. Such a call runs uncached: it must see its own writes, and
//! nobody else may.
//!
//! A connection is asked, where a feature lets the cache do so and the function names the type. Any other argument is
//! judged by the name of its type, which shows through generics and aliases.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::OnceLock;

use super::probe::declare_probes;
use crate::engine::Transaction;

/// The crates whose connections can be in a transaction without their type showing it.
const CONNECTION_CRATES: [&str; 7] =
    ["sqlx", "cache_sqlx", "diesel", "tokio_postgres", "postgres", "rusqlite", "mysql"];

/// Like [`Probe`](super::Probe), for a type that may have no size.
pub struct Argument<T: ?Sized>(PhantomData<fn(&T)>);

pub fn argument<T: ?Sized>(_: &T) -> Argument<T> {
    Argument(PhantomData)
}

declare_probes! {
    IsOther [T: ?Sized] for Argument<T> [] fn __asking() -> ByName { ByName }
}

/// Declares a module of probes for the connections of one release of sqlx, and for whatever points to one.
macro_rules! ask_sqlx {
    ($feature:literal, $module:ident, $($connection:ident)::+) => {
        #[cfg(feature = $feature)]
        pub mod $module {
            use std::ops::Deref;

            use ::$($connection)::+;

            use super::{Argument, Asks, declare_probes};

            declare_probes! {
                IsConnection [C] for &&Argument<C> [C: Connection] fn __asking() -> Asks<C> { Asks(|it| it.is_in_transaction()) }
                PointsToConnection [P] for &Argument<P> [P: Deref<Target: Connection>] fn __asking() -> Asks<P> {
                    Asks(|it| Connection::is_in_transaction(&**it))
                }
            }
        }
    };
}
ask_sqlx!("sqlx", with_sqlx, sqlx::Connection);
ask_sqlx!("sqlx-08", with_sqlx_08, sqlx_08::connection::Connection);

#[cfg(feature = "diesel")]
pub mod with_diesel {
    use std::ops::DerefMut;

    use diesel::connection::{Connection, TransactionManager};

    use super::{Argument, AsksMut, declare_probes};

    declare_probes! {
        IsConnection [C] for &&Argument<C> [C: Connection] fn __asking() -> AsksMut<C> { AsksMut(is_in_transaction) }
        PointsToConnection [P] for &Argument<P> [P: DerefMut<Target: Connection>] fn __asking() -> AsksMut<P> {
            AsksMut(|it| is_in_transaction(&mut **it))
        }
    }

    /// A connection whose transaction has broken counts too.
    fn is_in_transaction<C: Connection>(connection: &mut C) -> bool {
        !matches!(C::TransactionManager::transaction_manager_status_mut(connection).transaction_depth(), Ok(None))
    }
}

pub struct Asks<C>(fn(&C) -> bool);
pub struct AsksMut<C>(fn(&mut C) -> bool);
pub struct ByName;

/// Fails to compile for a connection that cannot be asked.
pub fn must_ask<T: ?Sized>(_: &T, _: &impl CanAsk<T>) {}

#[diagnostic::on_unimplemented(
    message = "the cache cannot tell whether this `{T}` is in a transaction",
    label = "a load in a transaction would cache rows that may be rolled back",
    note = "for sqlx or diesel, turn on the feature `sqlx`, `sqlx-08` or `diesel` of cache-core",
    note = "for another driver, take the pool; or if the connection is never in a transaction, wrap it in a type of your own"
)]
pub trait CanAsk<T: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<C> CanAsk<C> for Asks<C> {}

#[diagnostic::do_not_recommend]
impl<C> CanAsk<C> for AsksMut<C> {}

/// A static for one skipped parameter.
#[derive(Default)]
pub struct Skipped {
    /// The name of a type that was found to be neither a connection nor a transaction. It spares a hit from parsing
    /// that name. Its text is compared, since each inlined copy of a function may have the name at another address.
    harmless: OnceLock<&'static str>,
}

impl Skipped {
    pub const fn new() -> Self {
        Self { harmless: OnceLock::new() }
    }

    #[inline]
    fn by_name(&self, name: &'static str) -> Option<Transaction> {
        if self.harmless.get() == Some(&name) { None } else { self.read_name(name) }
    }

    #[cold]
    fn read_name(&self, name: &'static str) -> Option<Transaction> {
        let found = transaction_in(name);
        // A generic function's instantiations share this static, and the first harmless one keeps it.
        if found.is_none() {
            self.harmless.get_or_init(|| name);
        }
        found
    }
}

/// Looks through a type and its arguments, from the outermost on.
fn transaction_in(type_name: &'static str) -> Option<Transaction> {
    let mut is_behind_lock = false;
    for path in type_name.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':') {
        let (Some((krate, _)), Some((_, name))) = (path.split_once("::"), path.rsplit_once("::")) else { continue };
        let is_of =
            |family: &&str| krate.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
        let has_connections = CONNECTION_CRATES.iter().any(is_of);
        if name == "Pool" {
            return None;
        }
        if name.ends_with("Transaction") || ["Tx", "Txn", "Savepoint"].contains(&name) {
            let is_known = has_connections || ["sea_orm", "deadpool_postgres", "axum_sqlx_tx"].contains(&krate);
            return Some(if is_known { Transaction::Open } else { Transaction::Possible(path) });
        }
        // A function that takes the lock has the connection to itself, as if from a pool.
        is_behind_lock |= ["Mutex", "RwLock"].contains(&name);
        let is_connection = has_connections && (name.ends_with("Connection") || ["Client", "Conn"].contains(&name));
        if (is_connection && !is_behind_lock) || (krate, name) == ("sea_orm", "DatabaseExecutor") {
            return Some(Transaction::Possible(path));
        }
    }
    None
}

/// `R` is a shared or an exclusive reference to the argument.
pub trait Inspects<R> {
    fn __transaction(self, argument: R, parameter: &Skipped) -> Option<Transaction>;
}

macro_rules! inspects {
    ($([$($generics:tt)*] $probe:ty, $reference:ty, |$this:pat_param, $argument:pat_param, $parameter:pat_param| $found:expr;)*) => {$(
        impl<$($generics)*> Inspects<$reference> for $probe {
            #[inline]
            fn __transaction(self, $argument: $reference, $parameter: &Skipped) -> Option<Transaction> {
                let $this = self;
                $found
            }
        }
    )*};
}

inspects! {
    [C] Asks<C>, &C, |Asks(ask), connection, _| ask(connection).then_some(Transaction::Open);
    [C] Asks<C>, &mut C, |Asks(ask), connection, _| ask(connection).then_some(Transaction::Open);
    [C] AsksMut<C>, &C, |_, _, _| Some(Transaction::Possible(type_name::<C>()));
    [C] AsksMut<C>, &mut C, |AsksMut(ask), connection, _| ask(connection).then_some(Transaction::Open);
    [T: ?Sized] ByName, &T, |_, _, parameter| parameter.by_name(type_name::<T>());
    [T: ?Sized] ByName, &mut T, |_, _, parameter| parameter.by_name(type_name::<T>());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_judged_by_the_outermost_part_that_tells() {
        let verdict = |name| match transaction_in(name) {
            None => "cached",
            Some(Transaction::Open) => "open",
            Some(Transaction::Possible(_)) => "possible",
        };
        for (name, expected) in [
            ("&sqlx_core::pool::Pool<sqlx_postgres::database::Postgres>", "cached"),
            ("r2d2::Pool<diesel::r2d2::ConnectionManager<diesel::pg::connection::PgConnection>>", "cached"),
            ("alloc::sync::Arc<std::sync::Mutex<rusqlite::Connection>>", "cached"),
            ("sea_orm::database::db_connection::DatabaseConnection", "cached"),
            ("reqwest::async_impl::client::Client", "cached"),
            ("postgresql_embedded::Client", "cached"),
            ("shop::TransactionLog", "cached"),
            ("&sea_orm::database::transaction::DatabaseTransaction", "open"),
            ("&tokio_postgres::transaction::Transaction<'_>", "open"),
            ("tokio::sync::Mutex<sqlx_core::transaction::Transaction<'_, sqlx_postgres::database::Postgres>>", "open"),
            ("&mut sqlx_postgres::connection::PgConnection", "possible"),
            ("alloc::sync::Arc<tokio_postgres::client::Client>", "possible"),
            ("diesel_async::pg::AsyncPgConnection", "possible"),
            ("shop::Repository<shop::db::Tx>", "possible"),
        ] {
            assert_eq!(verdict(name), expected, "{name}");
        }
    }
}
