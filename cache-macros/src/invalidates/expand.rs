//! Writes the function's new body. In outline:
//!
//! ```text
//! let cache = …;
//! let tags = …;   // from the arguments, before the old body takes them
//! let write = async move {
//!     let output = async move { /* the old body */ }.await;
//!     (output, /* the tags from the output */)
//! };
//! run_write(cache, tags, write).await
//! ```

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Result, Type, parse_quote};

use super::parse::Options;
use crate::capture::{Captures, OwnedBody, borrows};
use crate::function::{Form, Function};
use crate::hygiene::hygienic;
use crate::tags::CheckedTags;
use crate::tokens::has_word;

pub fn function(options: &Options, function: &Function) -> Result<TokenStream> {
    if let Form::Blocking = function.form {
        let message = "`#[invalidates]` goes on an `async fn`; add `async`, \
            or after the write call `cache_core::block_on(cache.invalidate_tag(…))`";
        return Err(Error::new_spanned(function.signature.fn_token, message));
    }
    let krate = options.krate.as_ref().map_or_else(|| quote!(::cache_core), ToTokens::to_token_stream);
    let private = quote!(#krate::__private);
    let tags = CheckedTags::new(&options.tags, function)?.expand(&private, &quote!(WriteTags));

    let reason = "`#[invalidates]` lets the function outlive its caller";
    let owned = Captures::new(function, &function.body.stream(), reason)?.expand(function, &private);
    let OwnedBody { copies, borrows, .. } = &owned;
    let for_tags = Captures::of_tags_with(function, options.tags_with.as_ref())?.expand(function, &private);
    let OwnedBody { copies: copies_for_tags, borrows: borrows_for_tags, .. } = &for_tags;

    let cache = match &options.cache {
        Some(cache) => hygienic!(@cache.span() => ::core::option::Option::Some(&#cache)),
        None => quote!(::core::option::Option::None),
    };
    let output_type = without_impl_trait(&function.output);
    let kept = keep_owned_arguments(function);
    let body = function.block_at_body(owned.adapt(function.body.stream()));
    let tags_of_output = tags_of_output(options, &for_tags, &private);
    let run = hygienic!(@function.signature.ident.span() => #private::run_write(cache, tags, write));
    // A shape turns actix-web's errors into something that can leave the task. `impl Trait` has none.
    let shape = if has_word(&function.output, "impl") {
        hygienic!(#private::Shape::plain())
    } else {
        hygienic!({ use #private::probes::*; (&&&&#private::probe::<#output_type>()).__shape() })
    };
    let body = hygienic! {
        let shape = #shape;
        let cache = #private::cache_of_write(#cache);
        let tags = #tags;
        let write = {
            #copies_for_tags
            #copies
            async move {
                #borrows
                let output = async move {
                    // This never returns. It gives the body's own `return` and `?` their type.
                    if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#output_type> {
                        return never;
                    }
                    #kept
                    #body
                }
                .await;
                #borrows_for_tags
                let tags = #tags_of_output;
                ((shape.split)(output), tags)
            }
        };
        (shape.join)(#run.await)
    };
    let for_future = Captures::of_returned_future(function, &body)?.expand(function, &private);
    Ok(function.with_body(body, &for_future, true))
}

fn tags_of_output(options: &Options, owned: &OwnedBody, private: &TokenStream) -> TokenStream {
    let Some(closure) = &options.tags_with else { return hygienic!(#private::WriteTags::default()) };
    let at = closure.span();
    let closure = owned.adapt(closure.to_token_stream());
    let value = hygienic!({ use #private::outputs::*; (&&#private::Output(&output)).__value() });
    hygienic!(@at => #private::WriteTags::of(#value, #closure))
}

/// An argument that the body never names, such as a guard, must still live until the body ends.
fn keep_owned_arguments(function: &Function) -> TokenStream {
    let mut statements = TokenStream::new();
    for (name, parameter) in function.bindings().filter(|(_, parameter)| !borrows(&parameter.ty)) {
        let cfgs = &parameter.cfgs;
        statements.extend(hygienic!(#(#cfgs)* let _ = &#name;));
    }
    statements
}

/// `impl Trait` cannot be written inside a body, so the compiler infers that part.
fn without_impl_trait(output: &Type) -> Type {
    struct Eraser;
    impl VisitMut for Eraser {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => *ty = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }
    let mut output = output.clone();
    Eraser.visit_type_mut(&mut output);
    output
}
