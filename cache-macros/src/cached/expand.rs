//! Writes the function's new body. In outline:
//!
//! ```text
//! let shape = …;       // splits the return type into a value and an error
//! let site = …;        // a static that holds the function's name
//! let miss = …;        // looks in memory, and returns on a hit
//! let conversion = …;  // turns the cache's errors into the function's
//! let fallback = …;
//! let call = …;        // the key with its policy, tags and hooks
//! let loader = …;      // a closure around the old body
//! shape.finish(/* the answer to `call` */, conversion, fallback)
//! ```
//!
//! All of this is compiled once for each annotated function, so whatever can live in `cache_core`'s
//! `macro_support` does. That module also explains the probes, such as `(&&shape.error()).__conversion()`.

use proc_macro2::{Group, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Expr, GenericParam};

use super::error_pattern::ErrorPattern;
use super::options::Given;
use super::plan::{KeyPart, Plan};
use super::{fingerprint, transaction, value_type};
use crate::capture::{Captures, OwnedBody};
use crate::hygiene::hygienic;
use crate::tags::Tag;
use crate::tokens::has_word;

pub fn function(plan: &Plan) -> syn::Result<TokenStream> {
    let (preamble, body) = (preamble(plan), body(plan));
    // The preamble uses no argument, though the `self` in its paths would look like one.
    let owned = Captures::of_returned_future(&plan.function, &body)?.expand(&plan.function, &plan.private());
    Ok(plan.function.with_body(quote!(#preamble #body), &owned, plan.background.is_some()))
}

/// All that follows the [`preamble`].
fn body(plan: &Plan) -> TokenStream {
    let lookup = lookup(plan);
    let conversion = conversion(plan);
    let fallback = fallback(plan);
    let call = call(plan, &error_handling(plan));
    let loader = loader(plan);
    let finish = finish(plan);

    let Some(Given { value: condition, .. }) = &plan.options.when else {
        return hygienic! {
            let miss = #lookup;
            let conversion = #conversion;
            let fallback = #fallback;
            let call = #call;
            let loader = #loader;
            #finish
        };
    };
    // The call borrows the arguments before the loader moves them, and both paths need the loader.
    let some = hygienic!(::core::option::Option::Some);
    let none = hygienic!(::core::option::Option::None);
    let private = plan.private();
    let cache = cache(plan);
    let key = key(plan);
    let uncached = wait(plan, hygienic!(shape.run_uncached(loader)));
    hygienic! {
        let is_cached: ::core::primitive::bool = #condition;
        let miss = if is_cached {
            #some(#lookup)
        } else if #private::is_inheriting() {
            #some(site.address(#cache, closure, #key).excluded())
        } else {
            site.note_excluded(#cache, closure);
            #none
        };
        let conversion = #conversion;
        let fallback = #fallback;
        let call = if let #some(miss) = miss { #some(#call) } else { #none };
        let loader = #loader;
        let #some(call) = call else { return (shape.join)(#uncached) };
        #finish
    }
}

/// Defines `shape`.
pub fn shape(plan: &Plan) -> TokenStream {
    let private = plan.private();
    let output = &plan.function.output;
    let shape = hygienic!(@output.span() => { use #private::probes::*; (&&&&#private::probe::<#output>()).__shape() });
    let cloning = hygienic!(@output.span() => { use #private::probes::*; (&&shape.value()).__cloning() });
    hygienic!(@output.span() => let shape = #shape; let shape = { use #private::checked as __checked; __checked(shape, #cloning) };)
}

/// Defines `shape`, `site` and `closure`. The last is the type name of a closure, which shows the
/// type arguments of the `impl` or trait around the function.
pub fn preamble(plan: &Plan) -> TokenStream {
    let private = plan.private();
    let shape = shape(plan);
    let name = match &plan.options.name {
        Some(Given { value: name, .. }) => quote!(::core::option::Option::Some(#name)),
        None => quote!(::core::option::Option::None),
    };
    let version = match &plan.options.version {
        Some(version) => version.value.to_token_stream(),
        None => quote!(""),
    };
    let has_type_arguments = plan.keyed_generics().next().is_some();
    let durations = plan.options.durations.iter().map(|duration| duration.name.to_string());
    let (tags, tables) = (plan.options.tags.iter().filter_map(Tag::outline), &plan.options.tables);
    let has_handle = plan.options.handle.is_some();
    let tokens = fingerprint::of(plan);
    let trace = value_type::trace(plan);
    hygienic! {
        #shape
        let site = {
            fn __describe() -> (&'static ::core::primitive::str, ::std::string::String) {
                (::core::any::type_name_of_val(&__describe), ::std::string::ToString::to_string(&#version))
            }
            fn __trace() -> ::core::option::Option<#private::Trace> { #trace }
            static __SITE: #private::Site = #private::Site::new(
                #private::Declaration {
                    name: #name, durations: &[#(#durations),*], describe: __describe, has_handle: #has_handle,
                    tags: &[#(#tags),*], tables: &[#(#tables),*], tokens: #tokens, trace: __trace,
                },
                #has_type_arguments,
            );
            #private::declare!(#private::Declared(&__SITE.declaration));
            &__SITE
        };
        let closure = ::core::any::type_name_of_val(&|| ());
    }
}

/// An expression that returns from the function on a hit, and otherwise gives the miss.
fn lookup(plan: &Plan) -> TokenStream {
    let cache = cache(plan);
    let key = key(plan);
    let at_output = plan.function.output.span();
    let lookup = match plan.options.shadow {
        None => hygienic!(@at_output => shape.lookup(site, #cache, closure, #key)),
        Some(_) => hygienic!(@at_output => shape.skip_lookup(site, #cache, closure, #key)),
    };
    let lookup = hygienic! {
        match #lookup {
            ::core::result::Result::Ok(value) => return value,
            ::core::result::Result::Err(miss) => miss,
        }
    };
    let Some(transaction) = transaction::check(plan, |_| true) else { return lookup };
    hygienic!({
        let transaction = #transaction;
        match transaction {
            ::core::option::Option::None => #lookup,
            ::core::option::Option::Some(it) => site.address(#cache, closure, #key).in_transaction(it),
        }
    })
}

/// An `Option<&Cache>`, in which `None` stands for the global cache.
pub fn cache(plan: &Plan) -> TokenStream {
    match &plan.options.cache {
        Some(Given { value: cache, .. }) => hygienic!(@cache.span() => ::core::option::Option::Some(&#cache)),
        None => quote!(::core::option::Option::None),
    }
}

/// A closure that writes the key. What it writes, and in which order, is part of the stored format.
pub fn key(plan: &Plan) -> TokenStream {
    let mut writes = Vec::new();
    for generic in plan.keyed_generics() {
        match generic {
            GenericParam::Const(syn::ConstParam { ident, .. }) => writes.push(hygienic!(key.push(&#ident);)),
            GenericParam::Type(syn::TypeParam { ident, .. }) => {
                writes.push(hygienic!(key.push(::core::any::type_name::<#ident>());));
            }
            GenericParam::Lifetime(_) => {}
        }
    }
    for (name, parameter) in plan.function.bindings() {
        if plan.options.skips(name) {
            continue;
        }
        let cfgs = &parameter.cfgs;
        if has_word(&parameter.ty, "impl") {
            writes.push(hygienic!(#(#cfgs)* key.push(::core::any::type_name_of_val(&#name));));
        }
        if plan.options.key.is_none() {
            writes.push(hygienic!(@name.span() => #(#cfgs)* key.push(&#name);));
        }
    }
    for part in &plan.key_parts {
        writes.push(match part {
            KeyPart::Value { expression, at } => hygienic!(@*at => key.push(&#expression);),
            KeyPart::Text(text) => hygienic!(key.push(#text);),
        });
    }
    // As a call it would not know where in the key it writes, and could not build the key in registers.
    if writes.is_empty() { quote!(|_| ()) } else { hygienic!(#[inline(always)] |key| { #(#writes)* }) }
}

fn conversion(plan: &Plan) -> TokenStream {
    let private = plan.private();
    match &plan.options.map_err {
        Some(Given { value: convert, .. }) => hygienic!(@convert.span() => shape.map_err(#convert)),
        None => hygienic!({ use #private::probes::*; (&&shape.error()).__conversion() }),
    }
}

fn fallback(plan: &Plan) -> TokenStream {
    let Some(Given { value: fallback, .. }) = &plan.options.fallback else { return hygienic!(shape.no_fallback()) };
    match fallback {
        // The type of a closure's parameter is inferred only if the closure goes straight to an `Fn` bound.
        Expr::Closure(closure) if closure.inputs.len() == 1 => hygienic!(@closure.span() => shape.fallback(#closure)),
        other => hygienic!(@other.span() => shape.fallback_from(#other)),
    }
}

/// Statements that tell `hooks` which errors the function can return, and that do not compile if an
/// option needs more of the error type than it offers.
fn error_handling(plan: &Plan) -> TokenStream {
    let options = &plan.options;
    let mut statements = hygienic!(let hooks = shape.answering(hooks, &conversion, fallback.is_some()););
    if options.own_errors.is_some() {
        statements.extend(hygienic!(let hooks = hooks.own_errors();));
    }
    if let Some(option) = options.error_sharing_option() {
        statements.extend(hygienic!(@option.span() => shape.must_share_errors((&cloning, &conversion));));
    }
    if let Some(timeout) = options.duration("timeout")
        && options.fallback.is_none()
    {
        statements.extend(hygienic!(@timeout.name_span() => shape.must_make_errors(&conversion);));
    }
    statements
}

/// An expression that turns `miss` into a `Call`. `error_handling` runs once `hooks` is defined.
pub fn call(plan: &Plan, error_handling: &TokenStream) -> TokenStream {
    let private = plan.private();
    let value_type = value_type(plan);
    let hooks = plan.options.hooks().into_iter().map(|Given { name, value, .. }| quote!(.#name(#value)));
    let tags_with = tags_with(plan);
    let clone_errors = clone_errors(plan);
    let tags = plan.tags.expand(&private, &quote!(EntryTags));
    let policy = policy(plan);
    let at_output = plan.function.output.span();
    let call = hygienic!(@at_output => shape.call(miss, site.identity(closure), #policy, tags, hooks));
    hygienic!({
        let (sharing, cloning) = { use #private::probes::*; (&&&shape.error()).__sharing() };
        let traits = {
            use #private::probes::*;
            #private::Traits {
                trace: (&&&shape.value()).__tracing(),
                as_debug: (&&shape.value()).__describing(),
                is_equal: (&&shape.value()).__comparing(),
            }
        };
        let hooks = shape.hooks(#value_type, traits, sharing) #(#hooks)* #tags_with #clone_errors;
        #error_handling
        let tags = #tags;
        #call
    })
}

/// The hook runs after the body has taken the arguments, so it has its own copies of those that it uses.
fn tags_with(plan: &Plan) -> Option<TokenStream> {
    let closure = &plan.options.tags_with.as_ref()?.value;
    let private = plan.private();
    let owned = plan.tags_with_captures.expand(&plan.function, &private);
    let OwnedBody { copies, borrows, .. } = &owned;
    let at = closure.span();
    let closure = owned.adapt(closure.to_token_stream());
    let tags = hygienic!(@at => #private::EntryTags::of(value, #closure));
    Some(hygienic!(@at => .tags_with({ #copies move |value| { #borrows #tags } })))
}

fn clone_errors(plan: &Plan) -> Option<TokenStream> {
    let arms = Vec::from_iter(plan.options.clone_errors.iter().map(ErrorPattern::arm));
    let others = hygienic!(#[allow(unreachable_patterns)] _ => ::core::option::Option::None);
    (!arms.is_empty()).then(|| hygienic!(.clone_errors(|error| match error { #(#arms)* #others })))
}

fn policy(plan: &Plan) -> TokenStream {
    let options = &plan.options;
    let krate = plan.krate();
    let ttl = match options.duration("ttl") {
        Some(ttl) => ttl.value.to_token_stream(),
        None => quote!(::core::time::Duration::ZERO),
    };
    let durations = options
        .durations
        .iter()
        .filter(|duration| duration.name != "ttl")
        .map(|Given { name, value, .. }| quote!(.#name(#value)));
    let flags = options.policy_flags().into_iter().map(|Given { name, .. }| quote!(.#name()));
    let inherit =
        options.inherit.as_ref().map(|inherit| if inherit.value { quote!(.inherit()) } else { quote!(.no_inherit()) });
    let verify = options.verify.as_ref().map(|Given { name, value, .. }| quote!(.#name(#value)));
    quote!(#krate::Policy::new(#ttl) #(#durations)* #(#flags)* #inherit #verify)
}

/// A `ValueType`, which tells the engine how to encode and weigh the value.
fn value_type(plan: &Plan) -> TokenStream {
    let private = plan.private();
    let at_output = plan.function.output.span();
    if let Some(Given { value: codec, .. }) = &plan.options.codec {
        hygienic!(@codec.span() => shape.codec::<#codec>())
    } else if plan.options.local.is_some() {
        hygienic!(@at_output => shape.local_type({ use #private::probes::*; (&&&shape.value()).__weighing() }))
    } else {
        hygienic!(@at_output => shape.shared_type({ use #private::probes::*; (&&&shape.value()).__encoding() }))
    }
}

/// A closure that makes the old body's future. Arguments are copied only if it is called.
fn loader(plan: &Plan) -> TokenStream {
    let function = &plan.function;
    let private = plan.private();
    let (copies, body, at) = match &plan.background {
        None => (TokenStream::new(), function.body.stream(), Span::call_site()),
        Some(background) => {
            let owned = background.captures.expand(function, &private);
            let (borrows, body) = (&owned.borrows, owned.adapt(function.body.stream()));
            (owned.copies.clone(), quote!(#borrows #body), background.option)
        }
    };
    let body = function.block_at_body(body);
    if !plan.is_blocking() {
        let future = future(&body);
        return hygienic!(@at => move || { #copies shape.run(#future) });
    }
    let output = &function.output;
    hygienic!(@at => {
        let runtime = #private::CallersRuntime::current();
        move || { #copies shape.run(async move { runtime.enter(move || -> #output #body) }) }
    })
}

/// The old body as a future. The first `return` never runs. It gives the body's own `return` and `?`
/// the function's return type, which an `async` block cannot declare.
pub fn future(body: &Group) -> TokenStream {
    hygienic!(async move {
        if let ::core::option::Option::Some(never) = shape.never() {
            return never;
        }
        #body
    })
}

/// An expression that gives a future's output.
fn wait(plan: &Plan, future: TokenStream) -> TokenStream {
    let krate = plan.krate();
    let at = plan.function.output.span();
    if plan.is_blocking() { hygienic!(@at => #krate::block_on(#future)) } else { hygienic!(@at => #future.await) }
}

/// An expression that awaits the answer to `call`, and turns it into the function's return type.
fn finish(plan: &Plan) -> TokenStream {
    let at_output = plan.function.output.span();
    let answer = match &plan.background {
        None => wait(plan, hygienic!(@at_output => shape.get_borrowed(call, loader))),
        Some(background) => {
            let get = wait(plan, hygienic!(@background.option => shape.get_owned(&call, loader)));
            hygienic!(@at_output => { let answer = #get; shape.restore(&call, answer) })
        }
    };
    hygienic!(@at_output => shape.finish(#answer, conversion, fallback))
}
