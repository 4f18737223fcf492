//! The sibling function of the `handle` option. It has a copy of the body, since a macro cannot
//! tell whether the function is free or associated, and so how to call it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, GenericParam, Ident, Lifetime, ReceiverKind, Result, TypeReference, parse_quote};

use super::duration::Length;
use super::expand::hygienic;
use super::function::Parameter;
use super::options::TagOption;
use super::plan::{Plan, has_impl_trait, name_of};
use super::tokens::{find, is_ident, is_punct, mentions};

/// The most arguments that `Handle::refresh` takes.
const MOST_SKIPPED: usize = 6;

impl Plan {
    pub fn handle(&self) -> Result<Option<TokenStream>> {
        let Some(name) = &self.options.handle else { return Ok(None) };
        let (function, krate) = (&self.function, self.krate());
        let arguments = function.signature.inputs.iter().zip(&function.parameters);
        let (taken, skipped): (Vec<_>, Vec<_>) =
            arguments.partition(|(_, parameter)| parameter.pattern.is_none() || self.is_keyed(parameter));
        let skipped: Vec<_> = skipped.into_iter().map(|(_, parameter)| parameter).collect();
        self.check_handle(name, &skipped)?;

        let (preamble, cache, key) = (self.preamble(), self.cache(), self.key()?);
        let job = self.job()?(TokenStream::new());
        let prepare = hygienic! {
            #preamble
            let miss = site.address(#cache, closure, #key);
            let job = #job;
        };
        let mut taken: Vec<_> = taken.into_iter().map(|(argument, _)| argument.clone()).collect();
        taken.iter_mut().for_each(|argument| NameLifetimes.visit_fn_arg_mut(argument));
        let conditions = function.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let doc = format!("The cache's entry for a call of `{}`.", function.signature.ident);
        let (visibility, output, lifetime) = (&function.visibility, &function.output, handle_lifetime());
        // The body is linted once, in the function itself.
        let attributes = quote!(#(#conditions)* #[doc = #doc] #[allow(unused, clippy::all, clippy::pedantic)]);
        let future = Self::future(&function.body);

        if skipped.iter().any(|parameter| self.is_generic(parameter)) {
            return self.handle_with_generic_refresh(name, &attributes, &taken, &skipped, &prepare).map(Some);
        }
        let mut generics = function.signature.generics.clone();
        for generic in &function.signature.generics.params {
            let outlives = match generic {
                GenericParam::Lifetime(parameter) => parameter.lifetime.to_token_stream(),
                GenericParam::Type(parameter) => parameter.ident.to_token_stream(),
                GenericParam::Const(_) => continue,
            };
            generics.make_where_clause().predicates.push(parse_quote!(#outlives: #lifetime));
        }
        generics.params.insert(0, parse_quote!(#lifetime));
        let (where_clause, patterns) = (&generics.where_clause, skipped.iter().map(|parameter| &parameter.pattern));
        let mut types: Vec<_> = skipped.iter().map(|parameter| parameter.ty.clone()).collect();
        types.iter_mut().for_each(|ty| NameLifetimes.visit_type_mut(ty));
        Ok(Some(hygienic! {
            #attributes
            #visibility fn #name #generics(#(#taken),*) -> #krate::Handle<#lifetime, #output, (#(#types,)*)> #where_clause {
                #prepare
                shape.handle(job, move |(#(#patterns,)*): (#(#types,)*)| #future)
            }
        }))
    }

    /// `invalidate` must not ask for the type of an `impl PgExecutor`, so only `refresh` can be
    /// generic over it, and that takes a type of its own.
    fn handle_with_generic_refresh(
        &self,
        name: &Ident,
        attributes: &TokenStream,
        taken: &[FnArg],
        skipped: &[&Parameter],
        prepare: &TokenStream,
    ) -> Result<TokenStream> {
        let (function, krate, lifetime) = (&self.function, self.krate(), handle_lifetime());
        let typed: Vec<_> = taken
            .iter()
            .filter_map(|argument| if let FnArg::Typed(typed) = argument { Some(typed) } else { None })
            .collect();
        let generics = &function.signature.generics;
        let names_lifetime = generics
            .lifetimes()
            .any(|named| typed.iter().any(|typed| mentions(typed.ty.to_token_stream(), &named.lifetime.ident)));
        if typed.len() < taken.len()
            || names_lifetime
            || self.keyed_generics().next().is_some()
            || typed.iter().any(|typed| has_impl_trait(&typed.ty))
        {
            let message = "with a generic skipped parameter, `handle` needs a free function whose keyed parameters are not generic; \
                give the skipped one a concrete type, or invalidate by tag";
            return Err(Error::new(name.span(), message));
        }
        let (visibility, output, where_clause) = (&function.visibility, &function.output, &generics.where_clause);
        let conditions: Vec<_> =
            function.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
        let (patterns, types): (Vec<_>, Vec<_>) = typed.iter().map(|typed| (&typed.pat, &typed.ty)).unzip();
        let bindings: Vec<_> =
            function.bindings().filter(|(_, parameter)| self.is_keyed(parameter)).map(|(name, _)| name).collect();
        let skipped = skipped.iter().map(|Parameter { pattern, ty, .. }| quote!(#pattern: #ty));
        let (wrapper, future, shape) = (format_ident!("__{name}"), Self::future(&function.body), self.shape());
        if bindings.len() != patterns.len()
            || !function.parameters.iter().all(|parameter| !self.is_keyed(parameter) || parameter.is_simple())
        {
            return Err(Error::new(
                name.span(),
                "with a generic skipped parameter, `handle` needs keyed parameters that are plain names",
            ));
        }
        Ok(hygienic! {
            #(#conditions)*
            #[doc(hidden)]
            #[allow(non_camel_case_types, missing_debug_implementations)]
            #visibility struct #wrapper<#lifetime>(#krate::Handle<#lifetime, #output, ::core::convert::Infallible>, (#(#types,)*));

            #(#conditions)*
            impl<#lifetime> ::core::ops::Deref for #wrapper<#lifetime> {
                type Target = #krate::Handle<#lifetime, #output, ::core::convert::Infallible>;
                fn deref(&self) -> &Self::Target { &self.0 }
            }

            #(#conditions)*
            impl #wrapper<'_> {
                #attributes
                #visibility async fn refresh #generics(self, #(#skipped),*) -> ::core::result::Result<#output, #krate::Error> #where_clause {
                    let Self(handle, (#(#patterns,)*)) = self;
                    #shape
                    handle.__refresh(#future).await
                }
            }

            #attributes
            #visibility fn #name<#lifetime>(#(#taken),*) -> #wrapper<#lifetime> {
                #prepare
                #wrapper(shape.handle(job, |never: ::core::convert::Infallible| async move { match never {} }), (#(#bindings,)*))
            }
        })
    }

    fn is_generic(&self, parameter: &Parameter) -> bool {
        let mut generics = self.function.signature.generics.params.iter().filter_map(name_of);
        has_impl_trait(&parameter.ty)
            || generics.any(|name| self.is_skipped_generic(name) && mentions(parameter.ty.to_token_stream(), name))
    }

    fn check_handle(&self, name: &Ident, skipped: &[&Parameter]) -> Result<()> {
        let refuse = |message: &str| Err(Error::new(name.span(), message));
        if self.options.given(&["name"]).is_none() {
            return refuse(&format!(
                "`handle` needs a name that both functions share; add `name = \"{}\"`",
                self.function.signature.ident
            ));
        }
        if self.function.boxed.is_some() {
            return refuse("a trait impl cannot gain a function; invalidate with `tags(…)` in place of `handle`");
        }
        if skipped.len() > MOST_SKIPPED {
            return refuse("`handle` allows up to six skipped parameters; group them in a struct");
        }
        let mut body: Vec<_> = self.function.body.stream().into_iter().collect();
        body.insert(0, proc_macro2::Punct::new(';', proc_macro2::Spacing::Alone).into());
        let is_static_item =
            |rest: &[_]| matches!(rest, [before, word, ..] if !is_punct(before, '\'') && is_ident(word, "static"));
        if find(body.into_iter().collect(), &is_static_item).is_some() {
            return refuse(
                "the handle has its own copy of the body, and would have its own `static`; move that out of the function",
            );
        }
        match skipped.iter().flat_map(|parameter| &parameter.bindings).find(|binding| self.entry_depends_on(binding)) {
            Some(binding) => refuse(&format!(
                "the handle does not take the skipped `{binding}`, so `cache`, `tags` and durations cannot use it"
            )),
            None => Ok(()),
        }
    }

    fn entry_depends_on(&self, binding: &Ident) -> bool {
        let options = &self.options;
        let is_in = |tokens: &dyn ToTokens| mentions(tokens.to_token_stream(), binding);
        options.expression("cache").is_some_and(|cache| is_in(cache))
            || options
                .lengths
                .iter()
                .any(|(_, length)| matches!(length, Length::Computed(expression) if is_in(expression)))
            || options.tags.iter().any(|tag| match tag {
                TagOption::Typed(tag) => is_in(tag),
                TagOption::Template(template) => template.holes().any(|hole| *binding == hole.root),
            })
    }
}

fn handle_lifetime() -> Lifetime {
    Lifetime::new("'handle", Span::call_site())
}

/// Gives every elided lifetime the handle's.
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
