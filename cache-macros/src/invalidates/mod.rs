//! `#[invalidates]`. [`parse`] reads its arguments, and [`expand`] checks them and writes the new function.

mod expand;
mod parse;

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
    let function = Function::parse(item, "`#[invalidates]`")?;
    expand::function(&options, &function)
}
