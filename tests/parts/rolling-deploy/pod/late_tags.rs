//! What the pod of this tree has beyond the API of 0.1.0.

use cache_core::Named;
pub use cache_core::depends_on;

use crate::origin::Product;

pub fn tag_values(named: Named<u64, Product>, tag: &'static str) -> Named<u64, Product> {
    named.tags_with(move |_| [tag])
}

pub fn inherit(named: Named<u64, Product>) -> Named<u64, Product> {
    named.inherit()
}
