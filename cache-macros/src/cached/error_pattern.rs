//! An item of `clone_errors(…)`, such as `AppError::Missing(id)`.
//!
//! The same tokens serve twice: as a pattern that takes the error apart, and as an expression that makes a new one.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Ident, Pat, Result};

use crate::function::bindings;
use crate::hygiene::hygienic;

pub struct ErrorPattern(Pat);

impl Parse for ErrorPattern {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut pattern = Pat::parse_single(input)?;
        let mut finder = Unrepeatable(None);
        finder.visit_pat_mut(&mut pattern);
        let message = "a clone needs every field: name each one, as in `AppError::Missing(id)`, \
            and separate alternatives with commas";
        match finder.0 {
            Some(part) => Err(Error::new_spanned(part, message)),
            None => Ok(Self(pattern)),
        }
    }
}

impl ErrorPattern {
    /// An arm of a `match` on a reference to the error, which gives `Some` of a clone.
    pub fn arm(&self) -> TokenStream {
        let pattern = &self.0;
        // To a macro, an imported variant such as `None` looks like a binding.
        let is_binding = |name: &Ident| !name.to_string().starts_with(char::is_uppercase);
        let fields = bindings(pattern).into_iter().filter(is_binding);
        let clones = fields.map(|field| hygienic!(@field.span() => let #field = ::core::clone::Clone::clone(#field);));
        hygienic!(@pattern.span() => #pattern => { #(#clones)* ::core::option::Option::Some(#pattern) })
    }
}

/// Finds a part of a pattern that is no expression.
struct Unrepeatable(Option<TokenStream>);

impl VisitMut for Unrepeatable {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        match pattern {
            Pat::Wild(_) | Pat::Rest(_) | Pat::Or(_) | Pat::Range(_) => self.0 = Some(pattern.to_token_stream()),
            Pat::Struct(fields) if fields.rest.is_some() => self.0 = Some(fields.rest.to_token_stream()),
            _ => visit_mut::visit_pat_mut(self, pattern),
        }
    }
}
