//! Values that are loaded, or set by hand.

use crate::fleet::Release::{New, Old};
use crate::fleet::{BOTH_DIRECTIONS, MIXED_ROLES, SHARED_NAMES};

on_each_store! {
    fn a_new_pod_serves_an_old_pods_values_and_responses(store) {
        let fleet = store.fleet();
        let (mut old, mut new) = (fleet.pod(Old), fleet.pod(New));
        for name in SHARED_NAMES {
            let get = format!("get {name} 7");
            assert_eq!(old.load(&get), new.ask(&get), "{get}");
        }
        assert_eq!(new.count("loads"), 0);
    }

    /// The entries for the two keys cite the same versions of their name and of a tag.
    fn a_load_by_one_release_leaves_the_others_entries_valid(store) {
        for (first, second) in BOTH_DIRECTIONS {
            let fleet = store.fleet();
            let mut stored = Vec::new();
            for (writer, key) in [(first, 7), (second, 8)] {
                let mut pod = fleet.pod(writer);
                for get in SHARED_NAMES.map(|name| format!("get {name} {key}")) {
                    stored.push((writer, pod.load(&get), get));
                }
            }
            let (mut old, mut new) = (fleet.pod(Old), fleet.pod(New));
            for (writer, value, get) in stored {
                assert_eq!(new.ask(&get), value, "{get}");
                if writer == Old {
                    assert_eq!(old.ask(&get), value, "{get}");
                }
            }
        }
    }

    fn a_set_by_one_release_replaces_the_others_value(store) {
        for name in ["attribute", "named", "late", "valued", "heir"] {
            let get = format!("get {name} 7");
            for roles in MIXED_ROLES {
                let fleet = store.fleet();
                let [mut writer, mut sender, mut reader] =
                    [roles.writer, roles.sender, roles.reader].map(|release| fleet.pod(release));
                let before = writer.load(&get);
                reader.keep_in_memory(&get, &before);
                sender.tell(&format!("set {name} 7 by-hand"));

                fleet.assert_stored(New, &get, "by-hand");
                assert_ne!(fleet.pod(Old).ask(&get), before);
                reader.until_not(&get, &before);
                writer.until_not(&get, &before);
            }
        }
    }

    fn a_load_that_the_other_release_overtakes_with_a_set_is_not_stored(store) {
        for (sender, loader) in BOTH_DIRECTIONS {
            let (fleet, get) = (store.fleet(), "get named 7");
            let (mut sender, mut loader) = (fleet.pod(sender), fleet.pod(loader));
            let load = loader.begin_held_load(get);
            sender.tell("set named 7 by-hand");
            loader.tell("gate open");
            loader.finish(load);

            let overtaken = loader.value(1);
            fleet.assert_stored(New, get, "by-hand");
            assert_ne!(fleet.pod(Old).ask(get), overtaken);
            loader.until_not(get, &overtaken);
        }
    }
}
