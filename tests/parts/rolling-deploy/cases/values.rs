use crate::fleet::{Pod, SHARED_NAMES, in_both_directions};

#[test]
fn each_reads_the_others_values_and_responses() {
    in_both_directions(|writer, reader, _| {
        for (load, name) in (1..).zip(SHARED_NAMES) {
            let get = format!("get {name} 7");
            assert_eq!(writer.ask(&get), writer.value(load));
            assert_eq!(reader.ask(&get), writer.value(load));
        }
        assert_eq!(reader.count("loads"), 0);
    });
}

#[test]
fn a_write_by_one_leaves_the_others_entries_valid() {
    in_both_directions(|first, second, redis| {
        for (load, name) in (1..).zip(SHARED_NAMES) {
            // The two entries cite the same versions of the name and of the tag `all`.
            assert_eq!(first.ask(&format!("get {name} 7")), first.value(load));
            assert_eq!(second.ask(&format!("get {name} 8")), second.value(load));
            for mut fresh in [Pod::old(redis), Pod::new(redis)] {
                assert_eq!(fresh.ask(&format!("get {name} 7")), first.value(load));
                assert_eq!(fresh.ask(&format!("get {name} 8")), second.value(load));
                assert_eq!(fresh.count("loads"), 0);
            }
        }
    });
}
