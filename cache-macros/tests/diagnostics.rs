//! `TRYBUILD=overwrite` rewrites the snapshots.

#[test]
fn each_mistake_gets_its_message() {
    trybuild::TestCases::new().compile_fail("tests/diagnostics/*.rs");
}
