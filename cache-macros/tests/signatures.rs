//! Unusual uses of the attribute. Each of them passes by compiling.
#![allow(dead_code, clippy::unused_async)]

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cache_core::cached;

fn consume(text: String) -> Duration {
    Duration::from_secs(text.len() as u64)
}

/// `stale_if_error` borrows `text` before `jitter` moves it.
#[cached(ttl = "1m", stale_if_error = consume(text.clone()), jitter = consume(text), skip(text))]
async fn durations_are_evaluated_as_written(text: String) {}

/// `store_if` borrows `text` before `ttl_with` moves it.
#[cached(store_if = { let is_empty = text.is_empty(); move |_| is_empty }, ttl_with = move |_| consume(text.clone()))]
async fn hooks_are_evaluated_as_written(text: String) {}

#[cached(ttl = "1m", stale = "1m", when = call > 0)]
async fn parameters_may_share_names_with_the_expansion(call: u64, loader: &str, answer: u64, shape: u64) -> u64 {
    call + loader.len() as u64 + answer + shape
}

#[cached(ttl = "1m", skip(count))]
async fn an_inline_load_need_not_be_send(count: &Rc<u64>) -> Result<u64, Rc<str>> {
    let count = Rc::clone(count);
    async {}.await;
    Ok(*count)
}

#[cached(ttl = "1m", stale = "1m", skip(count, _unused))]
async fn a_background_load_needs_only_what_it_uses_to_be_send(count: Cell<u64>, _unused: &Rc<u64>) -> u64 {
    count.get()
}

#[cached(ttl = "1m", stale = "1m")]
async fn a_background_load_copies_its_borrows(mut name: &str, suffix: Option<&str>) -> String {
    name = name.trim();
    format!("{name}{suffix:?}")
}

#[cached(ttl = "1m", stale = "1m")]
async fn a_background_load_may_recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { Box::pin(a_background_load_may_recurse(depth - 1)).await }
}

#[cached(ttl = "1m")]
async fn an_inline_load_may_recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { an_inline_load_may_recurse(depth - 1).await }
}

#[cached(ttl = "1m", local)]
async fn a_local_value_may_be_a_trait_object() -> Arc<dyn Fn(&str) -> usize + Send + Sync> {
    Arc::new(str::len) as Arc<dyn Fn(&str) -> usize + Send + Sync>
}

#[cached(ttl = "1m", local)]
async fn a_local_value_may_be_generic<T: Clone + Default + Send + Sync + 'static>() -> Arc<T> {
    Arc::default()
}
