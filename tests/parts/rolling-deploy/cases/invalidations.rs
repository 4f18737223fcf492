//! No invalidation is lost, whichever release sends it and whichever stored the value.

use crate::fleet::Release::{New, Old};
use crate::fleet::{BOTH_DIRECTIONS, MIXED_ROLES, SHARED_NAMES};
use crate::pod::Pod;

const OF_EVERYTHING: &str = "invalidate namespace";

/// Each way to remove the entry for key 7 of this name.
fn invalidations(name: &str) -> Vec<String> {
    let through_tags: &[&str] = match name {
        "late" | "valued" => &["tag author"],
        "heir" => &["tag item:7", "key named 7", "name named"],
        // Several tags share one notice, which has a format of its own.
        "named" => &["tag item:7", "tags item:6 item:7 item:8"],
        _ => &["tag item:7"],
    };
    let mut all = vec![format!("invalidate key {name} 7"), format!("invalidate name {name}"), OF_EVERYTHING.to_owned()];
    all.extend(through_tags.iter().map(|target| format!("invalidate {target}")));
    all
}

/// Each name's `get` for key 7, with each of its invalidations.
fn every_invalidation() -> impl Iterator<Item = (String, String)> {
    let of_name = |name| invalidations(name).into_iter().map(move |it| (format!("get {name} 7"), it));
    SHARED_NAMES.into_iter().flat_map(of_name)
}

on_each_store! {
    fn an_invalidation_removes_the_value_from_the_store_and_from_memory(store) {
        for (get, invalidation) in every_invalidation() {
            for roles in MIXED_ROLES {
                let fleet = store.fleet();
                let [mut writer, mut sender, mut reader] =
                    [roles.writer, roles.sender, roles.reader].map(|release| fleet.pod(release));
                let before = writer.load(&get);
                writer.keep_in_memory(&get, &before);
                let mut case = |reader: &mut Pod| {
                    reader.keep_in_memory(&get, &before);
                    sender.tell(&invalidation);
                    fleet.pod(roles.reader).load(&get);
                    reader.until_not(&get, &before);
                    writer.until_not(&get, &before);
                };
                if invalidation == OF_EVERYTHING {
                    case(&mut reader);
                } else {
                    reader.sparing_other_entries(case);
                }
            }
        }
    }

    /// A new pod that no longer finds its own value must not fall back on the old pod's.
    fn an_invalidation_removes_the_values_of_both_releases_at_once(store) {
        for (sender, other) in BOTH_DIRECTIONS {
            for name in SHARED_NAMES {
                let (fleet, get) = (store.fleet(), format!("get {name} 7"));
                let before = [New, Old].map(|release| fleet.pod(release).ask(&get));
                fleet.pod(sender).tell(&format!("invalidate key {name} 7"));
                for release in [other, sender] {
                    assert!(!before.contains(&fleet.pod(release).ask(&get)), "{get}");
                }
            }
        }
    }

    fn an_invalidation_reaches_the_entries_that_never_leave_a_pod(store) {
        for invalidation in invalidations("local") {
            for (sender, listener) in BOTH_DIRECTIONS {
                let fleet = store.fleet();
                let (mut sender, mut listener) = (fleet.pod(sender), fleet.pod(listener));
                listener.keep_in_memory("get local 7", &listener.value(1));
                sender.tell(&invalidation);
                listener.until("get local 7", &listener.value(2));
            }
        }
    }

    fn a_load_that_the_other_release_invalidates_is_not_stored(store) {
        for (get, invalidation) in every_invalidation() {
            for (sender, release) in BOTH_DIRECTIONS {
                let fleet = store.fleet();
                let (mut sender, mut loader) = (fleet.pod(sender), fleet.pod(release));
                let overtaken = loader.begin_held_load(&get);
                sender.tell(&invalidation);
                loader.tell("gate open");
                let value = loader.finish(overtaken);
                fleet.pod(release).load(&get);
                loader.until_not(&get, &value);
            }
        }
    }

    fn a_load_is_stored_if_the_other_release_invalidates_something_else_during_it(store) {
        for get in SHARED_NAMES.map(|name| format!("get {name} 7")) {
            for (sender, release) in BOTH_DIRECTIONS {
                let fleet = store.fleet();
                let (mut sender, mut loader) = (fleet.pod(sender), fleet.pod(release));
                let load = loader.begin_held_load(&get);
                for unrelated in ["invalidate tag item:8", "invalidate key named 8", "invalidate name local"] {
                    sender.tell(unrelated);
                }
                loader.tell("gate open");
                fleet.assert_stored(release, &get, &loader.finish(load));
            }
        }
    }
}
