//! Behind PgBouncer's transaction pooling, where each transaction may get another session.

use cache_core::Cache;
use futures_util::future::join_all;
use test_servers::PgBouncer;

use crate::support::*;

#[tokio::test]
#[ignore = "needs PgBouncer: tests/full servers"]
async fn loads_settings_and_writes_work_through_transaction_pooling() {
    let server = database(BLOG).await;
    let pooler = PgBouncer::to(&server);
    // PgBouncer follows prepared statements only from 1.21 on.
    let pod = Pod::start(Cache::default(), &format!("{}?statement-cache-capacity=0", pooler.url())).await;
    let sql = "SELECT name || current_setting('app.tenant') FROM users WHERE id = $1";
    for round in 0..10 {
        let name = format!("Ada {round} of ");
        sqlx::query("UPDATE users SET name = $1 WHERE id = 1").bind(&name).execute(&pod.db).await.unwrap();
        let read = async |tenant| {
            assert_eq!(pod.store(NAME, &[int(1)]).await, [name.as_str()]);
            let pod = pod.with(pod.db.with_setting("app.tenant", tenant));
            assert_eq!(pod.store(sql, &[int(1)]).await, [format!("{name}{tenant}")]);
        };
        join_all((0..20).map(read)).await;
    }
}
