//! What following costs the server, counted in rows.

use crate::support::{LogReader, database, session, shop};

#[tokio::test]
async fn a_poll_reads_no_row_of_an_open_transaction() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let batch = session(&server.url()).await;
    batch.batch_execute("BEGIN; SELECT cache.invalidate('batch') FROM generate_series(1, 30000)").await.unwrap();
    assert_eq!(log.after("DELETE FROM items WHERE id = 1"), ["item:1"]);
    for _ in 0..2 {
        server.run("UPDATE cache.horizon SET saved_at = saved_at - interval '6 minutes'");
        log.read();
    }
    let position = server.run("SELECT format('%L, %L', id, pg_current_snapshot()) FROM cache.run");
    server.run("DELETE FROM items WHERE id = 2");
    let counted = server.run(&format!(
        "SELECT count(*) FROM cache.changes({position}, 1000), cache.maintain();
         SELECT pg_stat_get_xact_tuples_returned('cache.log_xid_idx'::regclass) + pg_stat_get_xact_tuples_returned('cache.log'::regclass)"
    ));
    let rows: u32 = counted.lines().last().unwrap().parse().unwrap();
    assert!((1..100).contains(&rows), "{rows}");
}

#[tokio::test]
async fn a_check_reads_rows_in_proportion_to_the_tables_and_few_while_the_schema_stands_still() {
    let server = database("").await;
    let rows_read = |tables: u32| {
        server.run(&format!(
            "DO $$ BEGIN FOR i IN 1..{tables} LOOP EXECUTE format('CREATE TABLE IF NOT EXISTS t%s (id int)', i); END LOOP; END $$;
             SELECT cache.watch_all('public'); ANALYZE"
        ));
        server.run("SELECT cache.maintain()");
        server.run("ALTER TABLE t1 DROP IF EXISTS note, ADD note text");
        let count = "SELECT cache.maintain(); SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_sys_tables";
        [(); 2].map(|()| server.run(count).lines().last().unwrap().parse::<u32>().unwrap())
    };
    let ([small, _], [large, standing_still]) = (rows_read(40), rows_read(200));
    assert!(large < 6 * small && standing_still < large / 2, "{small}, {large}, {standing_still}");
}
