//! What validation hands to expansion, and the questions that both ask about the key.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{GenericParam, Ident};

use super::options::Options;
use crate::capture::Captures;
use crate::function::{Function, Parameter};
use crate::tags::CheckedTags;
use crate::tokens::{has_word, mentions};

/// A function with options that fit it.
pub struct Plan {
    pub options: Options,
    pub function: Function,
    /// The parts of the `key` template. Empty without that option.
    pub key_parts: Vec<KeyPart>,
    pub tags: CheckedTags,
    pub tags_with_captures: Captures,
    /// Present if a load may outlive its caller.
    pub background: Option<Background>,
}

pub enum KeyPart {
    /// An argument or one of its fields, and the template that names it.
    Value { expression: TokenStream, at: Span },
    /// Text between placeholders, which tells apart two functions that share a `name`.
    Text(String),
}

pub struct Background {
    /// The option that lets the load outlive its caller.
    pub option: Span,
    pub captures: Captures,
}

impl Plan {
    /// The path of `cache-core`.
    pub fn krate(&self) -> TokenStream {
        match &self.options.krate {
            Some(krate) => krate.value.to_token_stream(),
            None => quote!(::cache_core),
        }
    }

    /// The path of the hidden module that expansions call.
    pub fn private(&self) -> TokenStream {
        let krate = self.krate();
        quote!(#krate::__private)
    }

    pub fn is_blocking(&self) -> bool {
        self.options.blocking.is_some()
    }

    pub fn is_keyed(&self, parameter: &Parameter) -> bool {
        parameter.bindings.iter().any(|name| !self.options.skips(name))
    }

    /// The type and const parameters that are part of the key.
    pub fn keyed_generics(&self) -> impl Iterator<Item = &GenericParam> {
        let generics = self.function.signature.generics.params.iter();
        generics.filter(|generic| generic_name(generic).is_some_and(|name| !self.is_skipped_generic(name)))
    }

    /// Whether only skipped parameters use this type or const parameter.
    fn is_skipped_generic(&self, generic: &Ident) -> bool {
        let parameters = self.function.parameters.iter();
        let users: Vec<_> = parameters.filter(|parameter| mentions(&parameter.ty, generic)).collect();
        !users.is_empty() && users.iter().all(|user| !self.is_keyed(user)) && !mentions(&self.function.output, generic)
    }

    /// Whether the handle's function takes this parameter. `Handle::refresh` takes the others.
    pub fn handle_takes(&self, parameter: &Parameter) -> bool {
        parameter.is_receiver() || self.is_keyed(parameter)
    }

    /// The parameters that `Handle::refresh` takes.
    pub fn refresh_parameters(&self) -> Vec<&Parameter> {
        self.function.parameters.iter().filter(|parameter| !self.handle_takes(parameter)).collect()
    }

    /// Whether `Handle::refresh` would take a generic parameter, such as a skipped `impl PgExecutor`.
    pub fn has_generic_refresh(&self) -> bool {
        let generics = self.function.signature.generics.params.iter().filter_map(generic_name);
        let skipped: Vec<_> = generics.filter(|name| self.is_skipped_generic(name)).collect();
        self.refresh_parameters().iter().any(|parameter| {
            has_word(&parameter.ty, "impl") || skipped.iter().any(|name| mentions(&parameter.ty, name))
        })
    }
}

/// The name of a type or const parameter.
fn generic_name(generic: &GenericParam) -> Option<&Ident> {
    match generic {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    }
}
