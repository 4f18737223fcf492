//! Stands in for `late_tags.rs` in the pod of 0.1.0, which has the same entries without those tags.

use cache_core::Named;

use crate::origin::Product;

pub fn depends_on(_tag: &str) {}

pub fn tag_values(named: Named<u64, Product>, _tag: &'static str) -> Named<u64, Product> {
    named
}

pub fn inherit(named: Named<u64, Product>) -> Named<u64, Product> {
    named
}
