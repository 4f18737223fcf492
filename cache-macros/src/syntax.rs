//! Forms of argument that several attributes accept.

use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Expr, Ident, LitStr, PatIdent, Result, Token, bracketed, parenthesized, token};

use crate::tokens::names_variable;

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

/// Whether the expression uses this variable from outside, also in a format string. A name that the
/// expression binds anywhere counts as its own.
pub fn uses(expression: &Expr, variable: &Ident) -> bool {
    struct Binding<'a> {
        variable: &'a Ident,
        is_found: bool,
    }
    impl VisitMut for Binding<'_> {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.is_found |= pattern.ident == *self.variable;
        }
    }
    let mut binding = Binding { variable, is_found: false };
    binding.visit_expr_mut(&mut expression.clone());
    !binding.is_found && names_variable(expression.to_token_stream(), variable)
}
