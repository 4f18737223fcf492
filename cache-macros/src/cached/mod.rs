//! `#[cached]`, in three steps.
//!
//! 1. [`parse`] reads the attribute's arguments into [`options::Options`].
//! 2. [`validate`] checks them against each other and against the function, and gives a [`plan::Plan`].
//! 3. [`expand`] writes the new function, and [`handle`] the one that the `handle` option adds.
//!
//! A new option needs a field in `Options` and a row in the table in `parse`.

mod configuration;
mod duration;
mod error_pattern;
mod expand;
mod fingerprint;
mod handle;
mod options;
mod parse;
mod plan;
mod transaction;
mod validate;
mod value_type;

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use crate::function::Function;

pub fn expand(options: TokenStream, item: &TokenStream) -> TokenStream {
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        // With the function left as it was, its callers still compile and editors keep working.
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = syn::parse2(options)?;
    let function = Function::parse(item, "`#[cached]`")?;
    let plan = validate::validate(options, function)?;
    let function = expand::function(&plan)?;
    let handle = handle::function(&plan);
    Ok(quote!(#function #handle))
}
