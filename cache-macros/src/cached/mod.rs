//! `#[cached]`: [`options`] and [`function`] parse, [`plan`] validates, [`expand`] and [`handle`] emit.

mod duration;
mod expand;
mod function;
mod handle;
pub mod options;
mod plan;
pub mod tokens;

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

pub fn expand(options: TokenStream, item: &TokenStream) -> TokenStream {
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        // With the function left as it was, its callers still compile and editors keep working.
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let plan = plan::Plan::new(syn::parse2(options)?, syn::parse2(item)?)?;
    let (function, handle) = (plan.function()?, plan.handle()?);
    Ok(quote!(#function #handle))
}
