//! A list of tags in an attribute, such as `"product:{id}", Category { id }`.

use proc_macro2::TokenStream;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Expr, Ident, LitStr, Result, Token};

use crate::function::Function;
use crate::hygiene::hygienic;
use crate::template::Template;
use crate::tokens::mentions;

pub enum Tag {
    /// A string whose placeholders name the function's parameters.
    Template(Template),
    /// A value that implements `cache_core::Tag`.
    Value(Box<Expr>),
}

impl Parse for Tag {
    fn parse(input: ParseStream) -> Result<Self> {
        // A string may also begin an expression, as in `"a".to_owned()`.
        let ahead = input.fork();
        let is_only_string = ahead.parse::<LitStr>().is_ok() && (ahead.is_empty() || ahead.peek(Token![,]));
        if is_only_string {
            return Template::parse(input.parse()?).map(Self::Template);
        }
        input.parse().map(Self::Value)
    }
}

impl Tag {
    pub fn uses(&self, parameter: &Ident) -> bool {
        match self {
            Self::Template(template) => template.placeholders().any(|placeholder| *parameter == placeholder.root),
            Self::Value(value) => mentions(value, parameter),
        }
    }
}

/// Tags whose templates are known to name only parameters that exist.
pub struct CheckedTags {
    /// One call of `Tags::with` for each tag.
    calls: Vec<TokenStream>,
}

impl CheckedTags {
    pub fn new(tags: &[Tag], function: &Function) -> Result<Self> {
        let mut calls = Vec::new();
        for tag in tags {
            calls.push(match tag {
                Tag::Value(value) => hygienic!(@value.span() => .with(&#value)),
                Tag::Template(template) => {
                    let at = template.literal.span();
                    let arguments = template.format_arguments(|name| function.argument(name, at))?;
                    hygienic!(.with(&::core::format_args!(#arguments)))
                }
            });
        }
        Ok(Self { calls })
    }

    /// An expression that builds a `raw::Tags` from the function's arguments.
    pub fn expand(&self, krate: &TokenStream) -> TokenStream {
        let calls = &self.calls;
        hygienic!(#krate::raw::Tags::default() #(#calls)*)
    }
}
