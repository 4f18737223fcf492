//! Entries with tags that release 0.1.0 does not know: from `depends_on`, `tags_with` and `inherit`.

use test_servers::{Redis, wait_for};

use crate::fleet::{Pod, sparing_other_entries, with_old_and_new};

const NAMES: [&str; 3] = ["late", "valued", "heir"];

/// Each way to remove the entry for key 7 of this name, and no unrelated one.
fn invalidations(name: &str) -> Vec<String> {
    let mut all = vec![format!("invalidate key {name} 7"), format!("invalidate name {name}")];
    if name == "heir" {
        all.extend(["invalidate tag item:7", "invalidate key named 7", "invalidate name named"].map(str::to_owned));
    } else {
        all.push("invalidate tag author".to_owned());
    }
    all
}

fn assert_shared(redis: &Redis, get: &str, value: &str) {
    let mut reader = Pod::new(redis);
    assert_eq!(reader.ask(get), value);
    assert_eq!(reader.count("loads"), 0);
}

#[test]
fn an_old_pod_never_serves_an_entry_whose_tags_it_cannot_check() {
    for name in NAMES {
        let get = format!("get {name} 7");
        with_old_and_new(|old, new, redis| {
            let value = new.load(&get);
            assert_shared(redis, &get, &value);
            assert_eq!(old.ask(&format!("peek {name} 7")), "nothing");
            old.load(&get);
            assert_eq!(redis.keys(&format!("*:{name}:*:value")).len(), 1, "the two used different keys");
        });
    }
}

#[test]
fn a_new_pod_does_not_serve_an_old_pods_value_that_lacks_its_tags() {
    // A function that gains `depends_on` needs a new version, since nothing tells of that before its load.
    for name in ["valued", "heir"] {
        let get = format!("get {name} 7");
        with_old_and_new(|old, new, _| {
            old.load(&get);
            new.load(&get);
        });
    }
}

#[test]
fn an_old_pods_invalidations_remove_the_entry_from_redis() {
    for name in NAMES {
        let get = format!("get {name} 7");
        for invalidation in invalidations(name).into_iter().chain(["invalidate namespace".to_owned()]) {
            with_old_and_new(|old, new, redis| {
                let value = new.load(&get);
                assert_shared(redis, &get, &value);
                old.tell(&invalidation);
                let mut reader = Pod::new(redis);
                assert_eq!(reader.ask(&format!("peek {name} 7")), "nothing");
                reader.load(&get);
            });
        }
    }
}

#[test]
fn an_old_pods_invalidations_remove_the_entry_from_a_new_pods_memory() {
    for name in NAMES {
        let get = format!("get {name} 7");
        for invalidation in invalidations(name) {
            // The listener has either loaded the value, or learnt its tags from Redis.
            for is_loaded_elsewhere in [false, true] {
                with_old_and_new(|old, listener, redis| {
                    sparing_other_entries(listener, |listener| {
                        let value = if is_loaded_elsewhere { Pod::new(redis).load(&get) } else { listener.load(&get) };
                        listener.keep_in_memory(&get, &value);
                        old.tell(&invalidation);
                        listener.until(&format!("peek {name} 7"), "nothing");
                    });
                });
            }
        }
    }
}

#[test]
fn a_load_that_an_old_pod_invalidates_before_it_has_its_tags_is_not_stored() {
    for name in NAMES {
        let get = format!("get {name} 7");
        let peek = format!("peek {name} 7");
        for invalidation in invalidations(name) {
            with_old_and_new(|old, loader, redis| {
                // So that the heir's inner call hits, and the gate holds the heir itself.
                loader.load("get named 7");
                let overtaken = loader.begin_held_load(&get);
                old.tell(&invalidation);
                loader.tell("gate open");
                assert_eq!(loader.finish(overtaken), loader.value(2));
                assert_eq!(loader.ask(&peek), "nothing");
                assert_eq!(Pod::new(redis).ask(&peek), "nothing");
            });
        }
    }
}

#[test]
fn a_load_is_stored_if_an_old_pod_invalidates_something_else_during_it() {
    for name in NAMES {
        let get = format!("get {name} 7");
        with_old_and_new(|old, loader, redis| {
            loader.load("get named 7");
            let load = loader.begin_held_load(&get);
            for unrelated in ["invalidate tag item:8", "invalidate key named 8", "invalidate name local"] {
                old.tell(unrelated);
            }
            loader.tell("gate open");
            let value = loader.finish(load);
            assert_shared(redis, &get, &value);
        });
    }
}

/// Checks that the pod serves the value while it refreshes it, and then the new one.
fn assert_stale(pod: &mut Pod, get: &str, value: &str) {
    let loads = pod.count("loads");
    wait_for("the pod to begin a refresh", || {
        assert_eq!(pod.ask(get), value);
        pod.count("loads") > loads
    });
    pod.tell("gate open");
    wait_for("the refreshed value", || pod.ask(get) != value);
}

/// Loads the entry in such a way that no other pod's first loads give the same value.
fn load_distinct_value(pod: &mut Pod, get: &str) -> String {
    pod.load("get local 1");
    pod.load("get local 2");
    pod.load(get)
}

#[test]
fn an_old_pods_marks_make_the_entry_stale_in_memory_and_in_redis() {
    let marks = [
        ("late", "mark tag author"),
        ("late", "mark key late 7"),
        ("valued", "mark tag author"),
        ("valued", "mark key valued 7"),
        ("heir", "mark tag item:7"),
        ("heir", "mark key heir 7"),
    ];
    for (name, mark) in marks {
        let get = format!("get {name} 7");
        with_old_and_new(|old, listener, _| {
            sparing_other_entries(listener, |listener| {
                let value = listener.load(&get);
                listener.keep_in_memory(&get, &value);
                listener.tell("gate close");
                old.tell(mark);
                assert_stale(listener, &get, &value);
            });
        });
        with_old_and_new(|old, new, redis| {
            let value = load_distinct_value(new, &get);
            old.tell(mark);
            let mut reader = Pod::new(redis);
            reader.tell("gate close");
            assert_stale(&mut reader, &get, &value);
        });
    }
}

/// Release 0.1.0 deletes the version of a key that it marks, so in Redis the heir is removed.
#[test]
fn an_old_pods_mark_of_an_inherited_key_leaves_the_heir_fresh_nowhere() {
    let get = "get heir 7";
    with_old_and_new(|old, listener, redis| {
        let value = load_distinct_value(listener, get);
        listener.keep_in_memory(get, &value);
        old.tell("mark key named 7");
        let reloaded = Pod::new(redis).load(get);
        listener.until(get, &reloaded);
    });
}
