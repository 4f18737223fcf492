//! More calls at once than a store can answer within a lease.

use crate::support::*;

on_each! {
    [postgres, sqlite]

    async fn a_burst_of_cold_keys_in_every_pod_is_loaded_once(fleet) {
        const KEYS: u64 = 2_000;
        let origin = Origin::default();
        let pods = fleet.pods::<4>(&sync_for(HOUR), &origin).await;
        let mut calls = Vec::new();
        for key in 0..KEYS {
            calls.extend(pods.iter().map(|pod| pod.spawn_get(key)));
            // Behind thousands of new tasks, a caller that has been granted a lease would not be polled in time.
            tokio::task::yield_now().await;
        }
        for call in futures_util::future::join_all(calls).await {
            call.unwrap().unwrap();
        }
        assert_eq!(origin.loads() as u64, KEYS, "{:?}", pods.each_ref().map(Items::counts));
    }
}
