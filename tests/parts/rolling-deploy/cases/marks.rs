//! No mark is lost, whichever release sends it and whichever stored the value.

use crate::fleet::{BOTH_DIRECTIONS, MIXED_ROLES, Store};

/// Each name, with each way to mark its entry for key 7. A layer has no way to mark one key.
const MARKS: [(&str, &str); 12] = [
    ("attribute", "mark key attribute 7"),
    ("attribute", "mark tag item:7"),
    ("named", "mark key named 7"),
    ("named", "mark tag item:7"),
    ("http", "mark tag item:7"),
    ("late", "mark key late 7"),
    ("late", "mark tag author"),
    ("valued", "mark key valued 7"),
    ("valued", "mark tag author"),
    ("heir", "mark key heir 7"),
    ("heir", "mark key named 7"),
    ("heir", "mark tag item:7"),
];

on_each_store! {
    fn a_mark_makes_the_value_stale_in_memory(store) {
        for (name, mark) in MARKS {
            for roles in MIXED_ROLES {
                let (fleet, get) = (store.fleet(), format!("get {name} 7"));
                let value = fleet.pod(roles.writer).load(&get);
                fleet.pod(roles.reader).sparing_other_entries(|reader| {
                    reader.keep_in_memory(&get, &value);
                    reader.tell("gate close");
                    fleet.pod(roles.sender).tell(mark);
                    reader.assert_stale(&get, &value);
                });
            }
        }
    }

    fn a_mark_makes_the_value_stale_in_the_store(store) {
        for (name, mark) in MARKS {
            for roles in MIXED_ROLES {
                let (fleet, get) = (store.fleet(), format!("get {name} 7"));
                let value = fleet.pod(roles.writer).load(&get);
                fleet.pod(roles.sender).tell(mark);
                let mut reader = fleet.pod(roles.reader);
                reader.tell("gate close");
                reader.assert_stale(&get, &value);
            }
        }
    }

    fn a_load_that_the_other_release_marks_is_stored_as_stale(store) {
        for (name, mark) in MARKS {
            for (sender, release) in BOTH_DIRECTIONS {
                let (fleet, get) = (store.fleet(), format!("get {name} 7"));
                let mut loader = fleet.pod(release);
                let overtaken = loader.begin_held_load(&get);
                fleet.pod(sender).tell(mark);
                loader.tell("gate open");
                let value = loader.finish(overtaken);
                let mut reader = fleet.pod(release);
                reader.tell("gate close");
                reader.assert_stale(&get, &value);
            }
        }
    }
}

/// A stale window counts from the first mark.
#[test]
fn a_second_mark_does_not_revive_a_value() {
    let store = Store::start("redis");
    let marks = [
        ("brief", "mark tag item:7"),
        ("brief", "mark key brief 7"),
        ("brief-late", "mark tag author"),
        ("brief-late", "mark key brief-late 7"),
    ];
    for (name, mark) in marks {
        let (get, peek) = (format!("get {name} 7"), format!("peek {name} 7"));
        for roles in MIXED_ROLES {
            let fleet = store.fleet();
            // The reader starts now, so that its read comes well within a window of the second mark.
            let [mut writer, mut sender, mut reader] =
                [roles.writer, roles.sender, roles.reader].map(|release| fleet.pod(release));
            let value = writer.load(&get);
            writer.keep_in_memory(&get, &value);
            sender.tell(mark);
            writer.until(&peek, "nothing");
            assert_eq!(fleet.keys(&format!("{name}:*:value")).len(), 1, "there is no value left to revive");

            sender.tell(mark);
            assert_eq!(reader.ask(&peek), "nothing");
            assert_eq!(writer.ask(&peek), "nothing");
            reader.load(&get);
        }
    }
}
