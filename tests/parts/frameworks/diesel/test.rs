use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cache_core::{Cache, block_on, cached};
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::result::Error;
use rayon::prelude::*;

diesel::table! {
    products {
        id -> Integer,
        title -> Text,
    }
}

#[cached(blocking, sync, ttl = "45s", skip(connection), tags("product:{id}"), clone_errors(Error::NotFound))]
fn title(connection: &mut SqliteConnection, id: i32) -> QueryResult<String> {
    products::table.find(id).select(products::title).first(connection)
}

#[test]
fn a_query_is_cached_with_no_runtime_and_not_in_a_transaction() {
    let connection = &mut SqliteConnection::establish(":memory:").unwrap();
    connection
        .batch_execute("CREATE TABLE products (id INTEGER, title TEXT); INSERT INTO products VALUES (42, 'pen')")
        .unwrap();
    assert_eq!(title(connection, 7), Err(Error::NotFound));
    assert_eq!(title(connection, 42).unwrap(), "pen");

    diesel::update(products::table).set(products::title.eq("pencil")).execute(connection).unwrap();
    assert_eq!(title(connection, 42).unwrap(), "pen");
    block_on(Cache::global().invalidate_tag("product:42")).unwrap();
    let rolled_back = connection.transaction::<(), _, _>(|connection| {
        diesel::update(products::table).set(products::title.eq("draft")).execute(connection)?;
        assert_eq!(title(connection, 42).unwrap(), "draft");
        Err(Error::RollbackTransaction)
    });
    assert_eq!(rolled_back, Err(Error::RollbackTransaction));
    assert_eq!(title(connection, 42).unwrap(), "pencil");
}

#[test]
fn rayons_jobs_share_each_result() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);

    #[cached(blocking, sync, ttl = "45s")]
    fn sum_below(limit: u64) -> u64 {
        RUNS.fetch_add(1, SeqCst);
        (0..limit).sum()
    }

    let total: u64 = (0..10_000).into_par_iter().map(|job| sum_below(job % 10)).sum();
    assert_eq!((total, RUNS.load(SeqCst)), (120_000, 10));
}
