//! Where the two releases treat marks differently.

use crate::fleet::{Pod, with_old_and_new};

/// Release 0.1.0 notes only the time of a tag's last mark, and a stale window counts from the first.
#[test]
fn a_second_mark_from_an_old_pod_does_not_revive_a_value_for_a_new_one() {
    let marks = [
        ("brief", "mark tag item:7"),
        ("brief", "mark key brief 7"),
        ("brief-late", "mark tag author"),
        ("brief-late", "mark key brief-late 7"),
    ];
    for (name, mark) in marks {
        let get = format!("get {name} 7");
        let peek = format!("peek {name} 7");
        with_old_and_new(|old, listener, redis| {
            // It starts now, so that its read comes well within a window of the second mark.
            let mut reader = Pod::new(redis);
            let value = listener.load(&get);
            listener.keep_in_memory(&get, &value);
            old.tell(mark);
            listener.until(&peek, "nothing");
            assert_eq!(redis.keys(&format!("*:{name}:*:value")).len(), 1, "there is no value left to revive");

            old.tell(mark);
            assert_eq!(reader.ask(&peek), "nothing");
            assert_eq!(listener.ask(&peek), "nothing");
            reader.load(&get);
        });
    }
}

/// A new pod's load keeps its lease through a mark, and stores its value as stale. An old pod's would
/// store it as fresh, so it must lose the lease.
#[test]
fn an_old_pods_load_that_a_new_pods_key_mark_overtakes_is_not_stored() {
    for name in ["attribute", "named"] {
        let get = format!("get {name} 7");
        with_old_and_new(|old, new, _| {
            let overtaken = old.begin_held_load(&get);
            new.tell(&format!("mark key {name} 7"));
            old.tell("gate open");
            assert_eq!(old.finish(overtaken), old.value(1));
            let value = new.load(&get);
            old.until(&get, &value);
        });
    }
}

#[test]
fn a_lease_that_an_old_pod_takes_over_from_a_new_one_does_not_survive_a_mark() {
    let get = "get named 7";
    with_old_and_new(|old, new, redis| {
        let _never_ends = new.begin_held_load(get);
        old.tell("invalidate tag item:7");
        let overtaken = old.begin_held_load(get);
        new.tell("mark key named 7");
        old.tell("gate open");
        assert_eq!(old.finish(overtaken), old.value(1));
        Pod::new(redis).load(get);
    });
}
