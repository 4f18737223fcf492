//! Queries with the shapes of the 22 in TPC-H, over a small wholesaler of our own.

use fastrand::Rng;

use crate::support::*;

#[tokio::test]
async fn all_22_shapes_are_stored_and_stay_right_under_writes() {
    let server = database(include_str!("tpch/schema.sql")).await;
    let pod = Pod::alone(&server).await;
    let queries =
        Vec::from_iter(include_str!("tpch/queries.sql").split_inclusive(';').filter(|sql| sql.ends_with(';')));
    assert_eq!(queries.len(), 22);
    let writes = Vec::from_iter(include_str!("tpch/writes.sql").lines());

    let (mut random, mut hits) = (Rng::with_seed(0), 0);
    let mut answers = vec![std::collections::BTreeSet::new(); queries.len()];
    for step in 0..writes.len() * 6 {
        for (sql, answers) in queries.iter().zip(&mut answers) {
            let arguments = [int(1), int(2)];
            hits += usize::from(pod.peek(sql, &arguments).await.is_some());
            let cached = pod.store(sql, &arguments).await;
            assert_eq!(cached, fetch(pod.db.pool(), sql, &arguments).await.unwrap(), "step {step}: {sql}");
            answers.insert(cached);
        }
        fetch(&pod.db, writes[step % writes.len()], &[int(random.i32(..).abs() % 1_000), int(step as i32)])
            .await
            .unwrap();
    }

    let unchanged =
        Vec::from_iter(queries.iter().zip(&answers).filter(|(_, answers)| answers.len() < 2).map(|it| it.0));
    assert!(unchanged.is_empty(), "no write has changed these: {unchanged:#?}");
    assert!(hits * 2 > writes.len() * 6 * queries.len(), "only {hits} hits");
}
