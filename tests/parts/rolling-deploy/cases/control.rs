//! An operator's commands, while pods of release 0.1.0 are still running.

use std::time::Duration;

use new_core::fleet::{Fleet, FleetError, Survey, Target};
use new_core::{Cache, Mode};
use test_servers::{Redis, wait_for};
use tokio::runtime::Runtime;

use crate::fleet::{sparing_other_entries, with_old_and_new};

fn operator(redis: &Redis) -> Fleet {
    Cache::builder().redis(redis.url()).operator().build().unwrap().fleet().timeout(Duration::from_secs(30))
}

#[test]
fn control_leaves_an_old_pod_no_gap_and_lists_it_as_unable_to_confirm() {
    let runtime = Runtime::new().unwrap();
    with_old_and_new(|old, new, redis| {
        let operator = operator(redis);
        new.load("get named 7");
        let confirmations = |survey: Survey| Vec::from_iter(survey.pods.iter().map(|pod| pod.has_confirmed()));
        wait_for("both pods are seen", || runtime.block_on(operator.survey()).unwrap().pods.len() == 2);
        sparing_other_entries(old, |old| {
            let value = old.ask("get named 7");
            let switched = runtime.block_on(operator.set_name_mode("named", Mode::Off)).unwrap();
            assert_eq!(confirmations(switched), [false, true]);
            runtime.block_on(operator.set_verify(Some(0.5))).unwrap();
            runtime.block_on(operator.doctor()).unwrap();
            assert_eq!(old.ask("peek named 7"), value);

            runtime.block_on(operator.purge(Target::tags(["item:7"]))).unwrap();
            old.until("peek named 7", "nothing");
        });
    });
}

/// Release 0.1.0 has no such mark, and would go on reading the values as fresh.
#[test]
fn a_name_or_the_namespace_is_not_marked_while_an_old_pod_runs() {
    let runtime = Runtime::new().unwrap();
    with_old_and_new(|old, _, redis| {
        old.load("get named 7");
        for target in [Target::name("named"), Target::all()] {
            let error = runtime.block_on(operator(redis).mark_stale(target)).unwrap_err();
            assert!(matches!(error, FleetError::OlderPods { pods: 1, .. }), "{error}");
        }
    });
}
