//! An operator of either release sees and steers the pods of both.

use crate::fleet::Release::{New, Old};
use crate::fleet::{Fleet, MIXED_ROLES, Release};
use crate::pod::Pod;

/// Starts these pods, and returns once the first one's operator hears from them all.
fn listed<const N: usize>(fleet: &Fleet<'_>, releases: [Release; N]) -> [Pod; N] {
    let mut pods = releases.map(|release| fleet.pod(release));
    pods[0].until("operator pods", &N.to_string());
    pods
}

on_each_store! {
    fn an_operator_reads_the_reports_of_both_releases(store) {
        for release in [Old, New] {
            let mut pods = listed(&store.fleet(), [release, Old, New]);
            for (key, pod) in pods.iter_mut().enumerate() {
                pod.load(&format!("get named {key}"));
            }
            assert_eq!(pods[0].ask("operator loads named"), "3");
            assert_eq!(pods[0].ask("operator problems"), "[]");
        }
    }

    fn a_switch_holds_for_both_releases_and_costs_no_other_entry(store) {
        for release in [Old, New] {
            let (fleet, get) = (store.fleet(), "get named 7");
            let [mut operator, mut old, mut new] = listed(&fleet, [release, Old, New]);
            let value = old.load(get);
            new.keep_in_memory(get, &value);
            old.sparing_other_entries(|old| {
                new.sparing_other_entries(|new| {
                    operator.tell("operator verify 0");
                    operator.tell("operator off named");
                    for pod in [old, new, &mut fleet.pod(Old), &mut fleet.pod(New)] {
                        pod.load(get);
                        pod.load(get);
                    }
                });
            });
        }
    }

    fn no_pod_has_the_value_once_a_purge_is_confirmed(store) {
        for target in ["tag item:7", "name named", "namespace"] {
            for release in [Old, New] {
                let [mut operator, mut old, mut new] = listed(&store.fleet(), [release, Old, New]);
                for pod in [&mut new, &mut old] {
                    let value = pod.ask("get named 7");
                    pod.keep_in_memory("get named 7", &value);
                }
                operator.tell(&format!("operator purge {target}"));
                assert_eq!([old.ask("peek named 7"), new.ask("peek named 7")], ["nothing"; 2]);
            }
        }
    }

    fn a_mark_of_a_name_or_of_the_namespace_makes_the_value_stale(store) {
        for target in ["name named", "namespace"] {
            for roles in MIXED_ROLES {
                let (fleet, get) = (store.fleet(), "get named 7");
                let [mut operator, mut writer, mut reader] = listed(&fleet, [roles.sender, roles.writer, roles.reader]);
                // The reader has the first in its memory, and finds the second in the store.
                let values = [writer.load(get), writer.load("get named 8")];
                reader.keep_in_memory(get, &values[0]);
                operator.tell(&format!("operator mark {target}"));
                for (get, value) in [get, "get named 8"].into_iter().zip(values) {
                    reader.tell("gate close");
                    reader.assert_stale(get, &value);
                }
            }
        }
    }
}
