use test_servers::wait_for;

use crate::fleet::{Pod, SHARED_NAMES, in_both_directions, sparing_other_entries};

/// Each way to remove the entry for key 7 of this name.
fn invalidations(name: &str) -> [String; 4] {
    [
        format!("invalidate key {name} 7"),
        "invalidate tag item:7".to_owned(),
        format!("invalidate name {name}"),
        "invalidate namespace".to_owned(),
    ]
}

#[test]
fn each_hears_the_others_invalidations() {
    for name in SHARED_NAMES {
        let get = format!("get {name} 7");
        for invalidation in invalidations(name) {
            in_both_directions(|sender, listener, _| {
                let mut case = |listener: &mut Pod| {
                    let before = listener.ask(&get);
                    listener.keep_in_memory(&get, &before);
                    sender.tell(&invalidation);
                    // The sender's load shows that the listener's value is gone from Redis too.
                    assert_eq!(sender.ask(&get), sender.value(1));
                    listener.until(&get, &sender.value(1));
                };
                if invalidation == "invalidate namespace" {
                    case(listener);
                } else {
                    sparing_other_entries(listener, case);
                }
            });
        }
    }
}

#[test]
fn each_sees_in_redis_that_the_other_has_invalidated_an_entry() {
    for name in SHARED_NAMES {
        let get = format!("get {name} 7");
        for invalidation in invalidations(name) {
            in_both_directions(|sender, reader, _| {
                assert_eq!(sender.ask(&get), sender.value(1));
                sender.tell(&invalidation);
                assert_eq!(reader.ask(&get), reader.value(1));
            });
        }
    }
}

#[test]
fn each_hears_invalidations_of_entries_that_never_leave_it() {
    for invalidation in invalidations("local") {
        in_both_directions(|sender, listener, _| {
            listener.keep_in_memory("get local 7", &listener.value(1));
            sender.tell(&invalidation);
            listener.until("get local 7", &listener.value(2));
        });
    }
}

#[test]
fn a_load_that_the_other_invalidates_is_not_stored() {
    for name in SHARED_NAMES {
        let get = format!("get {name} 7");
        for invalidation in invalidations(name) {
            in_both_directions(|sender, loader, _| {
                let overtaken = loader.begin_held_load(&get);
                sender.tell(&invalidation);
                loader.tell("gate open");
                assert_eq!(loader.finish(overtaken), loader.value(1));
                assert_eq!(sender.ask(&get), sender.value(1));
                loader.until(&get, &sender.value(1));
            });
        }
    }
}

#[test]
fn each_hears_the_others_marks_and_serves_the_old_value_while_it_refreshes() {
    // A layer has no way to mark one key.
    let marks = [
        ("attribute", "mark key attribute 7"),
        ("attribute", "mark tag item:7"),
        ("named", "mark key named 7"),
        ("named", "mark tag item:7"),
        ("http", "mark tag item:7"),
    ];
    for (name, mark) in marks {
        let get = format!("get {name} 7");
        in_both_directions(|sender, listener, _| {
            sparing_other_entries(listener, |listener| {
                assert_eq!(sender.ask(&get), sender.value(1));
                listener.keep_in_memory(&get, &sender.value(1));
                let loads = listener.count("loads");
                listener.tell("gate close");
                sender.tell(mark);
                wait_for("the listener to begin a refresh", || {
                    assert_eq!(listener.ask(&get), sender.value(1));
                    listener.count("loads") > loads
                });
                listener.tell("gate open");

                let refreshed = listener.value(loads + 1);
                listener.until(&get, &refreshed);
                sender.until(&get, &refreshed);
                assert_eq!(sender.count("loads"), 1);
            });
        });
    }
}
