//! Writes the function that the `handle` option adds.
//!
//! It has its own copy of the body. A macro cannot tell whether the annotated function is free or
//! associated, so it would not know how to call it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, GenericParam, Generics, Ident, Lifetime, ReceiverKind, TypeReference, parse_quote};

use super::configuration::Configuration;
use super::plan::Plan;
use super::{expand, transaction};
use crate::function::{Function, Parameter};
use crate::hygiene::hygienic;

pub fn function(plan: &Plan) -> Option<TokenStream> {
    let name = &plan.options.handle.as_ref()?.value;
    let write = if plan.has_generic_refresh() { with_own_type } else { with_handle_type };
    Some(Configuration::all(plan).iter().map(|configuration| write(plan, name, configuration)).collect())
}

/// The usual form: a function that returns a `cache_core::Handle`.
fn with_handle_type(plan: &Plan, name: &Ident, configuration: &Configuration) -> TokenStream {
    let Function { visibility, output, body, .. } = &plan.function;
    let krate = plan.krate();
    let lifetime = handle_lifetime();
    let attributes = attributes(plan, configuration);
    let generics = generics_outliving_handle(&plan.function.signature.generics);
    let where_clause = &generics.where_clause;
    let inputs = inputs(plan, configuration);
    let define_call = define_call(plan);
    let future = expand::future(body);
    let transaction = transaction_of_refresh(plan, configuration);

    let mut patterns = Vec::new();
    let mut types = Vec::new();
    for parameter in plan.refresh_parameters().into_iter().filter(|parameter| configuration.has(parameter)) {
        let mut ty = parameter.ty.clone();
        NameLifetimes.visit_type_mut(&mut ty);
        patterns.push(&parameter.pattern);
        types.push(ty);
    }
    hygienic! {
        #attributes
        #visibility fn #name #generics(#(#inputs),*) -> #krate::Handle<#lifetime, #output, (#(#types,)*)>
        #where_clause
        {
            #define_call
            shape.handle(call, move |(#(#patterns,)*): (#(#types,)*)| (#transaction, #future))
        }
    }
}

/// The form for a skipped parameter that is generic, such as an `impl PgExecutor`.
///
/// A caller that only invalidates has no such argument to infer the type from. So the function returns
/// a struct of its own, which dereferences to a `Handle`, and only its `refresh` is generic.
fn with_own_type(plan: &Plan, name: &Ident, configuration: &Configuration) -> TokenStream {
    let Function { visibility, signature, output, body, .. } = &plan.function;
    let krate = plan.krate();
    let lifetime = handle_lifetime();
    let wrapper = format_ident!("__{name}");
    let handle_type = hygienic!(#krate::Handle<#lifetime, #output, ::core::convert::Infallible>);
    let cfgs = configuration.cfgs(plan);
    let attributes = attributes(plan, configuration);
    let generics = &signature.generics;
    let where_clause = &generics.where_clause;
    let inputs = inputs(plan, configuration);
    let define_call = define_call(plan);
    let shape = expand::shape(plan);
    let future = expand::future(body);
    let transaction = transaction_of_refresh(plan, configuration);

    // The struct holds the keyed arguments until `refresh` runs the body.
    let mut patterns = Vec::new();
    let mut types = Vec::new();
    for input in &inputs {
        if let FnArg::Typed(typed) = input {
            patterns.push(&typed.pat);
            types.push(&typed.ty);
        }
    }
    let keyed =
        plan.function.parameters.iter().filter(|parameter| plan.is_keyed(parameter) && configuration.has(parameter));
    let keyed_names = keyed.filter_map(Parameter::plain_name);
    let skipped = plan.refresh_parameters().into_iter().filter(|parameter| configuration.has(parameter));
    let skipped = skipped.map(|Parameter { pattern, ty, .. }| quote!(#pattern: #ty));
    hygienic! {
        #cfgs
        #[doc(hidden)]
        #[allow(non_camel_case_types, missing_debug_implementations)]
        #visibility struct #wrapper<#lifetime>(#handle_type, (#(#types,)*));

        #cfgs
        impl<#lifetime> ::core::ops::Deref for #wrapper<#lifetime> {
            type Target = #handle_type;
            fn deref(&self) -> &Self::Target { &self.0 }
        }

        #cfgs
        impl #wrapper<'_> {
            #attributes
            #visibility async fn refresh #generics(self, #(#skipped),*)
                -> ::core::result::Result<#output, #krate::Error>
            #where_clause
            {
                let Self(handle, (#(#patterns,)*)) = self;
                #shape
                let transaction = #transaction;
                handle.__refresh(transaction, #future).await
            }
        }

        #attributes
        #visibility fn #name<#lifetime>(#(#inputs),*) -> #wrapper<#lifetime> {
            #define_call
            #wrapper(
                shape.handle(call, |never: ::core::convert::Infallible| (::core::option::Option::None, async move { match never {} })),
                (#(#keyed_names,)*),
            )
        }
    }
}

fn transaction_of_refresh(plan: &Plan, configuration: &Configuration) -> TokenStream {
    transaction::check(plan, |parameter| configuration.has(parameter))
        .unwrap_or_else(|| quote!(::core::option::Option::None))
}

/// Statements that define `call` for the same entry as in the annotated function, with no lookup.
fn define_call(plan: &Plan) -> TokenStream {
    let preamble = expand::preamble(plan);
    let cache = expand::cache(plan);
    let key = expand::key(plan);
    // A handle's methods return the cache's errors as they are, so there are none to convert.
    let call = expand::call(plan, &TokenStream::new());
    hygienic! {
        #preamble
        let miss = site.address(#cache, closure, #key);
        let call = #call;
    }
}

/// The parameters of the handle's function.
fn inputs(plan: &Plan, configuration: &Configuration) -> Vec<FnArg> {
    let mut inputs = Vec::new();
    for (input, parameter) in plan.function.signature.inputs.iter().zip(&plan.function.parameters) {
        if plan.handle_takes(parameter) && configuration.has(parameter) {
            let mut input = input.clone();
            NameLifetimes.visit_fn_arg_mut(&mut input);
            inputs.push(input);
        }
    }
    inputs
}

fn attributes(plan: &Plan, configuration: &Configuration) -> TokenStream {
    let cfgs = configuration.cfgs(plan);
    let doc = format!("The cache's entry for a call of `{}`.", plan.function.signature.ident);
    // The body is linted once, in the annotated function.
    quote!(#cfgs #[doc = #doc] #[allow(unused, clippy::all, clippy::pedantic)])
}

/// Adds the lifetime `'handle`, and requires every other generic parameter to outlive it.
fn generics_outliving_handle(original: &Generics) -> Generics {
    let lifetime = handle_lifetime();
    let mut generics = original.clone();
    for generic in &original.params {
        let name = match generic {
            GenericParam::Lifetime(parameter) => parameter.lifetime.to_token_stream(),
            GenericParam::Type(parameter) => parameter.ident.to_token_stream(),
            GenericParam::Const(_) => continue,
        };
        generics.make_where_clause().predicates.push(parse_quote!(#name: #lifetime));
    }
    generics.params.insert(0, parse_quote!(#lifetime));
    generics
}

fn handle_lifetime() -> Lifetime {
    Lifetime::new("'handle", Span::call_site())
}

/// Replaces every elided lifetime with `'handle`.
struct NameLifetimes;

impl VisitMut for NameLifetimes {
    fn visit_receiver_mut(&mut self, receiver: &mut syn::Receiver) {
        if let ReceiverKind::Reference(_, lifetime, _) = &mut receiver.kind {
            lifetime.get_or_insert_with(handle_lifetime);
        }
        visit_mut::visit_receiver_mut(self, receiver);
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        reference.lifetime.get_or_insert_with(handle_lifetime);
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_type_impl_trait_mut(&mut self, ty: &mut syn::TypeImplTrait) {
        let lifetime = handle_lifetime();
        ty.bounds.push(parse_quote!(#lifetime));
        visit_mut::visit_type_impl_trait_mut(self, ty);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if lifetime.ident == "_" {
            *lifetime = handle_lifetime();
        }
    }

    /// The references in `Fn(&T)` have lifetimes of their own.
    fn visit_parenthesized_generic_arguments_mut(&mut self, _: &mut syn::ParenthesizedGenericArguments) {}
}
