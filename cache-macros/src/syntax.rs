//! Forms of argument that several attributes accept.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{LitStr, Result, Token, bracketed, parenthesized, token};

/// Reads `(a, b)`, `[a, b]` or one item.
pub fn list<T>(input: ParseStream, parse_item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    let content;
    if input.peek(token::Paren) {
        parenthesized!(content in input);
    } else if input.peek(token::Bracket) {
        bracketed!(content in input);
    } else {
        return Ok(vec![parse_item(input)?]);
    }
    let items = Punctuated::<T, Token![,]>::parse_terminated_with(&content, parse_item)?;
    Ok(items.into_iter().collect())
}

/// Reads a path or a name, either bare or in quotes as serde's attributes have it.
pub fn bare_or_quoted<T: Parse>(input: ParseStream) -> Result<T> {
    if input.peek(LitStr) { input.parse::<LitStr>()?.parse() } else { input.parse() }
}
