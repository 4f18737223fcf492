//! What `tests/parts/packages/run --bless` accepts in place of a released listing.

use std::fs;
use std::process::Command;

const RELEASED: &str = "\
pub mod cache_tower
pub mod cache_tower::testing
pub struct cache_tower::testing::Link
pub struct cache_tower::Layer<A>
impl<A: core::clone::Clone> cache_tower::Layer<A>
pub fn cache_tower::Layer<A>::new(cache_core::cache::Cache) -> Self
impl<A: core::clone::Clone> cache_tower::Layer<A>
pub fn cache_tower::Layer<A>::ttl(self, core::time::Duration) -> Self
impl<A> core::marker::Freeze for cache_tower::Layer<A>
impl<A> core::marker::Send for cache_tower::Layer<A> where A: core::marker::Send
impl<A> !core::marker::Sync for cache_tower::Layer<A>
impl<A, F> cache_tower::attribute::call::Fallback<cache_tower::Layer<A>> for F
pub fn F::call(self, &cache_tower::Layer<A>)
pub fn cache_tower::publish_metrics()
";

/// Blesses the listing, and gives the complaint if that was refused.
fn bless(listing: &str) -> Result<(), String> {
    let directory = tempfile::tempdir().unwrap();
    let [released, new, stored] = ["released", "new", "stored"].map(|name| directory.path().join(name));
    fs::write(&released, RELEASED).unwrap();
    fs::write(&stored, RELEASED).unwrap();
    fs::write(&new, listing).unwrap();

    let mut command = Command::new(env!("CARGO_BIN_EXE_listing"));
    let output = command.arg(released).arg(new).arg("--bless").arg(&stored).output().unwrap();
    let stored = fs::read_to_string(stored).unwrap();
    if output.status.success() {
        assert_eq!(stored, listing);
        Ok(())
    } else {
        assert_eq!(stored, RELEASED, "a listing that was refused was stored");
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

fn changed(old: &str, new: &str) -> String {
    assert!(RELEASED.contains(old), "{old}");
    RELEASED.replace(old, new)
}

fn without(part: &str) -> String {
    assert!(RELEASED.contains(part), "{part}");
    RELEASED.lines().filter(|line| !line.contains(part)).map(|line| format!("{line}\n")).collect()
}

#[test]
fn bless_refuses_to_take_out_a_released_line() {
    for part in ["testing::Link", "::ttl(", "core::marker::Send for", "publish_metrics"] {
        let complaint = bless(&without(part)).unwrap_err();
        assert!(complaint.contains("may only grow") && complaint.contains(part), "{complaint}");
    }
}

#[test]
fn bless_refuses_a_changed_signature_path_or_bound() {
    bless(&changed("core::time::Duration", "u64")).unwrap_err();
    bless(&changed("cache::Cache", "cache::Store")).unwrap_err();
    bless(&changed("testing::Link", "Link")).unwrap_err();
    bless(&changed("where A: core::marker::Send", "where A: core::marker::Sync")).unwrap_err();

    // Every released line is still there, but `ttl` has moved to an impl that asks for more.
    let ttl = "pub fn cache_tower::Layer<A>::ttl";
    let complaint = bless(&changed(ttl, &format!("impl<A: core::marker::Copy> cache_tower::Layer<A>\n{ttl}")));
    assert!(complaint.unwrap_err().contains(ttl));
}

#[test]
fn bless_accepts_a_listing_that_grew() {
    bless(&format!("{RELEASED}pub struct cache_tower::Other\n")).unwrap();
    bless(&changed("!core::marker::Sync", "core::marker::Sync")).unwrap();
    bless(&changed(" where A: core::marker::Send", "")).unwrap();
}

#[test]
fn bless_accepts_changes_that_no_program_can_see() {
    bless(&changed("attribute::call::Fallback", "macro_support::Fallback")).unwrap();
    bless(&without(" F")).unwrap();
    bless(&changed("cache_core::cache::Cache", "cache_core::api::cache::Cache")).unwrap();
    bless(&changed("core::marker::Freeze", "!core::marker::Freeze")).unwrap();
    bless(&changed("Self\nimpl<A: core::clone::Clone> cache_tower::Layer<A>\n", "Self\n")).unwrap();
}
