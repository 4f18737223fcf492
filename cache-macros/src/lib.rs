//! The macros of `cache-core`, which re-exports and documents their use. Depend on that crate.
#![warn(missing_docs)]

// The macros.
mod cached;
mod derive_key;
mod derive_tag;
mod invalidates;

// Their shared parts, which depend on no macro's options.
mod capture;
mod function;
mod hygiene;
mod receiver;
mod returned_future;
mod suggestion;
mod syntax;
mod tags;
mod template;
mod tokens;

use proc_macro::TokenStream;
use syn::{DeriveInput, Error, parse_macro_input};

/// Caches a function. Its callers do not change.
///
/// ```
/// use cache_core::cached;
/// # #[derive(Clone)] struct Db;
///
/// #[cached(sync, ttl = "45s", jitter = "15s", stale = "15m", skip(db), tags("product:{tenant}:{id}"))]
/// async fn title(db: &Db, tenant: &str, id: u64) -> std::io::Result<Option<String>> {
///     Ok(Some(format!("product {id} of {tenant}")))
/// }
/// ```
///
/// Every parameter is in the key unless it is skipped. An `Err` is never stored. Durations are
/// strings such as `"1h 30m"`, or `Duration` expressions.
///
/// | Options | Meaning |
/// |---|---|
/// | `sync`, `local`, `inherit`, `ttl`, `jitter`, `random_jitter`, `refresh`, `stale`, `stale_if_error`, `negative_ttl`, `error_ttl`, `idle`, `timeout`, `soft_timeout`, `lease`, `load_limit`, `verify`, `shadow` | as the methods of `Policy` |
/// | `ttl_with`, `store_if`, `evict_on`, `compare`, `fallback` | as the methods of `Named` |
/// | `version = 2` | says which builds and functions share values. Without it, those whose code is the same do |
/// | `weigh = closure` | the bytes of memory that a value holds; see below |
/// | `skip(a, b)` | parameters that the answer does not depend on. If one is in a database transaction, the call runs uncached |
/// | `key = "{a}:{b.field}"` | keys on these values; every other parameter must be skipped |
/// | `name = "…"` | the name in keys and stats, in place of the function's path |
/// | `tags("product:{id}", Typed { id })` | templates, or values that implement `Tag`. A list gives a tag for each item, and a `None` is written as `null` |
/// | `tables("articles", "users")` | every write to these watched tables invalidates the entry |
/// | `tags_with = closure` | further tags, from a reference to the value |
/// | `cache = self.cache` | the `Cache`, in place of the global one |
/// | `when = condition` | false runs the body uncached |
/// | `handle = name` | adds a function that gives the entry's `Handle` |
/// | `map_err = closure` | turns a `cache_core::Error` into the function's error |
/// | `clone_errors(AppError::NotFound, AppError::Gone(id))` | callers that waited for a failed load get a clone of these variants, though the type is not `Clone` |
/// | `own_errors` | callers that waited and get no clone load for themselves, one at a time |
/// | `blocking` | for a function that is not async. It needs no runtime |
/// | `codec = Type` | a `Codec` for the value, in place of serde |
/// | `crate = path` | a renamed `cache-core` |
///
/// # Weighing a value
///
/// Each value in memory counts against the cache's `max_bytes`. By default it is weighed through serde
/// or its codec, and a `local` value with neither counts only as its `size_of`. If that is far from
/// the truth, give `weigh` a closure that takes a reference to the value and returns the bytes of
/// memory that it holds. For a function that returns a `Result`, the value is the `Ok` type.
///
/// ```
/// use std::sync::Arc;
///
/// use cache_core::cached;
///
/// struct Image {
///     pixels: Vec<u8>,
/// }
///
/// #[cached(local, ttl = "10m", weigh = |image| image.pixels.capacity())]
/// async fn thumbnail(id: u64) -> std::io::Result<Arc<Image>> {
///     Ok(Arc::new(Image { pixels: vec![0; 256 * 256 * 4] }))
/// }
/// ```
#[proc_macro_attribute]
pub fn cached(options: TokenStream, item: TokenStream) -> TokenStream {
    cached::expand(options.into(), &item.into()).into()
}

/// Makes an async function invalidate tags when it ends, even if its caller has left by then.
///
/// ```
/// use cache_core::invalidates;
/// # #[derive(Clone)] struct Db;
/// # struct Article { author_id: u64 }
///
/// #[invalidates("article:{slug}", "articles", tags_with = |deleted| [format!("user:{}", deleted.author_id)])]
/// async fn delete(db: &Db, slug: &str) -> std::io::Result<Article> {
///     // DELETE FROM articles WHERE slug = $1 RETURNING *
/// #   Ok(Article { author_id: 7 })
/// }
/// ```
///
/// Once it is first polled, the function runs to its end on a task of its own. Then the tags are
/// invalidated, also after an `Err` or a panic, since the write may have committed all the same. The call
/// returns when Redis has confirmed that. If Redis does not, the call still succeeds, and the pod keeps
/// trying. `Cache::shutdown` waits for such functions.
///
/// | Argument | Meaning |
/// |---|---|
/// | `"article:{slug}"`, `Typed { id }` | tags, as in the `tags` of [`macro@cached`] |
/// | `tags_with = closure` | further tags, from a reference to the result. For a `Result` that is the `Ok` value |
/// | `cache = self.cache` | the `Cache`, in place of the global one |
/// | `crate = path` | a renamed `cache-core` |
///
/// The task gets a clone of each `&T` that the function uses. It cannot borrow anything else, such as a
/// `&mut Transaction`: put the attribute on the function that begins and commits the transaction. The
/// tracing span and `Cache::scope` go along, and your own task-locals do not.
///
/// `Cache::invalidate_after` does the same without a macro.
#[proc_macro_attribute]
pub fn invalidates(options: TokenStream, item: TokenStream) -> TokenStream {
    invalidates::expand(options.into(), &item.into()).into()
}

/// Makes a struct or enum part of a key, with every field that is not skipped.
///
/// On a field, `#[cache_key(skip)]` leaves it out, and `#[cache_key(with = path)]` writes it with a
/// `fn(&Field, &mut KeyWriter)`. On the type, `#[cache_key(crate = path)]` names a renamed `cache-core`.
#[proc_macro_derive(CacheKey, attributes(cache_key))]
pub fn derive_cache_key(input: TokenStream) -> TokenStream {
    derive_key::expand(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}

/// Makes a struct a tag, whose text is the template in `#[tag("product:{id}")]`.
///
/// `#[tag("…", crate = path)]` names a renamed `cache-core`.
#[proc_macro_derive(Tag, attributes(tag))]
pub fn derive_tag(input: TokenStream) -> TokenStream {
    derive_tag::expand(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}
