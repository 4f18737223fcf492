//! Templates and typed tags over lists and options.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cache_core::{CacheKey, Tag};

use super::*;

#[derive(Tag)]
#[tag("user:{0}")]
struct User(u64);

#[derive(CacheKey)]
struct Post {
    author: u64,
    labels: Vec<&'static str>,
}

/// Asserts that of the tags in both lists, the entry has just those in the first.
async fn assert_tags(call: impl AsyncFn(), present: &[&str], absent: &[&str]) {
    let cache = Cache::default();
    for tag in present.iter().chain(absent) {
        assert_eq!(has_tag(&cache, tag, async || cache.scope(call()).await).await, present.contains(tag), "{tag}");
    }
}

#[tokio::test]
async fn a_list_gives_a_tag_for_each_item() {
    #[cached(ttl = "1h", tags("a:{slice}", "b:{vec}", "c:{array:02}", "d:{sorted}", "e:{hashed}", "f:{shared}"))]
    async fn lists(
        slice: &[u8],
        vec: Vec<&str>,
        array: [u8; 1],
        sorted: BTreeSet<u8>,
        hashed: &HashSet<u8>,
        shared: Arc<[u8]>,
    ) {
    }

    let call = async || lists(&[1, 2], vec!["x", "y"], [3], [4].into(), &[5].into(), [6].into()).await;
    assert_tags(call, &["a:1", "a:2", "b:x", "b:y", "c:03", "d:4", "e:5", "f:6"], &["a:3", "a:", "a:[1, 2]"]).await;
}

#[tokio::test]
async fn a_none_is_written_as_null_and_an_empty_list_gives_no_tag() {
    #[cached(ttl = "1h", tags("a:{some}", "b:{none}", "c:{some}:{none}", "d:{empty}", "e:{maybe}", "f:{holes}"))]
    async fn options(some: Option<&str>, none: Option<u8>, empty: &[u8], maybe: Option<&[u8]>, holes: &[Option<u8>]) {}

    let call = async || options(Some("x"), None, &[], Some(&[1]), &[None, Some(2)]).await;
    assert_tags(call, &["a:x", "b:null", "c:x:null", "e:1", "f:2", "f:null"], &["b:", "d:", "d:null", "e:null"]).await;
}

#[tokio::test]
async fn fields_are_taken_from_each_item_and_one_list_is_not_paired_with_itself() {
    #[cached(ttl = "1h", tags("{posts.author}:{posts.labels}", "{tenants}/{posts.author}"))]
    async fn posts(tenants: &[&str], posts: &[Post]) {}

    let list = [Post { author: 1, labels: vec!["a", "b"] }, Post { author: 2, labels: vec!["c"] }];
    assert_tags(async || posts(&["x", "y"], &list).await, &["1:a", "1:b", "2:c", "x/1", "y/2"], &["1:c", "2:a"]).await;
}

#[tokio::test]
async fn typed_tags_may_be_optional_or_listed() {
    #[cached(ttl = "1h", tags(editor.map(User), Vec::from_iter(authors.iter().copied().map(User))))]
    async fn typed(editor: Option<u64>, authors: &[u64]) {}

    assert_tags(async || typed(Some(1), &[2, 3]).await, &["user:1", "user:2", "user:3"], &["user:4"]).await;
    assert_tags(async || typed(None, &[2]).await, &["user:2"], &["user:1"]).await;
}

#[tokio::test]
async fn a_list_that_is_formatted_with_debug_is_one_value() {
    #[cached(ttl = "1h", tags("a:{list:?}", "b:{none:?}"))]
    async fn debugged(list: &[u8], none: Option<u8>) {}

    assert_tags(async || debugged(&[1, 2], None).await, &["a:[1, 2]", "b:None"], &["a:1"]).await;
}

#[tokio::test]
async fn a_product_of_long_lists_is_given_up_at_the_limit() {
    #[cached(ttl = "1h", tags("{a}:{b}:{c}"))]
    async fn product(a: &[u32], b: &[u32], c: &[u32]) {}

    let cache = Cache::default();
    let long = Vec::from_iter(0..10_000);
    cache.scope(product(&long, &long, &long)).await;
    assert_eq!(cache.stats().total().uncacheable, 1);
}
