//! The macros of `cache-core`, which re-exports and documents their use. Depend on that crate.
#![warn(missing_docs)]

mod cached;
mod derive_key;
mod derive_tag;
mod template;

use proc_macro::TokenStream;
use syn::{DeriveInput, Error, parse_macro_input};

/// Caches an async function.
#[proc_macro_attribute]
pub fn cached(options: TokenStream, item: TokenStream) -> TokenStream {
    cached::expand(options.into(), &item.into()).into()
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
