//! Checks the options against each other and against the function.
//!
//! Each error points at the user's own token and names the fix. Mistakes that depend on types are
//! left to the compiler, whose messages come from the traits in `cache_core`'s `macro_support`.

use std::time::Duration;

use proc_macro2::{Span, TokenTree};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, Ident, Result, Type};

use super::duration::DurationValue;
use super::options::{Given, Options};
use super::plan::{Background, KeyPart, Plan};
use crate::capture::Captures;
use crate::function::{Form, Function};
use crate::tags::CheckedTags;
use crate::template::{Piece, Template};
use crate::tokens::{contains, has_word, is_ident, is_punct, mentions};

/// The most arguments that `Handle::refresh` takes.
const MAX_REFRESH_ARGUMENTS: usize = 6;

pub fn validate(options: Options, function: Function) -> Result<Plan> {
    check_durations(&options)?;
    check_form(&options, &function)?;
    check_errors(&options)?;
    check_output(&function)?;
    for skipped in &options.skip {
        function.binding(&skipped.unraw().to_string(), skipped.span())?;
    }
    let mut key_parts = Vec::new();
    if let Some(key) = &options.key {
        key_parts = resolve_key(&key.value, &options, &function)?;
        check_key_is_complete(&key.value, &options, &function)?;
    }
    let tags = CheckedTags::new(&options.tags, &function)?.with_tables(&options.tables);
    let background = background(&options, &function)?;

    let tags_with_captures = Captures::of_tags_with(&function, options.tags_with.as_ref().map(|given| &given.value))?;
    let plan = Plan { options, function, key_parts, tags, tags_with_captures, background };
    if let Some(handle) = &plan.options.handle {
        check_handle(&plan).map_err(|message| Error::new(handle.value.span(), message))?;
    }
    Ok(plan)
}

fn check_durations(options: &Options) -> Result<()> {
    if options.duration("ttl").is_none() && options.ttl_with.is_none() {
        return Err(Error::new(Span::call_site(), "say how long a value lives, as in `ttl = \"45s\"`"));
    }
    if let Some(random_jitter) = options.duration("random_jitter")
        && options.duration("jitter").is_some()
    {
        return Err(Error::new(random_jitter.name_span(), "`random_jitter` takes the place of `jitter`; keep one"));
    }
    if let Some(soft_timeout) = options.duration("soft_timeout")
        && options.duration("stale_if_error").is_none()
    {
        let message = "`soft_timeout` gives the old value, so it needs a window: add `stale_if_error = \"15m\"`";
        return Err(Error::new(soft_timeout.name_span(), message));
    }
    if let Some(refresh) = options.duration("refresh")
        && let Some(age) = refresh.value.literal()
        && let Some(lifetime) = longest_lifetime(options)
        && age >= lifetime
    {
        let message = "`refresh` is an age below `ttl`; to refresh after it, use `stale`";
        return Err(Error::new(refresh.name_span(), message));
    }
    Ok(())
}

/// The `ttl` with the most jitter, or `None` if that is not known until the program runs.
fn longest_lifetime(options: &Options) -> Option<Duration> {
    if options.ttl_with.is_some() {
        return None;
    }
    let literal_or_zero = |option: Option<&Given<DurationValue>>| match option {
        Some(duration) => duration.value.literal(),
        None => Some(Duration::ZERO),
    };
    let ttl = literal_or_zero(options.duration("ttl"))?;
    let jitter = literal_or_zero(options.duration("jitter"))?;
    let random_jitter = literal_or_zero(options.duration("random_jitter"))?;
    Some(ttl.saturating_add(jitter.max(random_jitter)))
}

fn check_form(options: &Options, function: &Function) -> Result<()> {
    match (&options.blocking, &function.form) {
        (None, Form::Blocking) => {
            let mut message =
                "this function is not async: add the option `blocking`, or make it an `async fn`".to_owned();
            if has_future_like_name(&function.output) {
                message += ". If it returns a future, write its type as `impl Future` or `BoxFuture`";
            }
            if options.sync.is_some() {
                message += ". The option `sync` makes callers wait for the load in progress";
            }
            Err(Error::new_spanned(function.signature.fn_token, message))
        }
        (Some(_), Form::Blocking) | (None, _) => Ok(()),
        (Some(blocking), _) => Err(Error::new(blocking.name_span(), "this function is async; remove `blocking`")),
    }
}

fn has_future_like_name(output: &Type) -> bool {
    quote!(#output).to_string().contains("Fut")
}

fn check_errors(options: &Options) -> Result<()> {
    match (&options.own_errors, options.duration("error_ttl")) {
        (Some(_), Some(error_ttl)) if options.clone_errors.is_empty() => {
            let message = "`error_ttl` gives callers an earlier error, which `own_errors` forbids; \
                remove one, or name the errors to remember in `clone_errors(…)`";
            Err(Error::new(error_ttl.name_span(), message))
        }
        _ => Ok(()),
    }
}

fn check_output(function: &Function) -> Result<()> {
    let output = &function.output;
    if !has_word(output, "impl") {
        return Ok(());
    }
    let message = if has_word(output, "IntoResponse") {
        "a response cannot be cloned or stored; put `cache_tower::CacheLayer` on the route, or return `Json<T>`"
    } else if has_word(output, "Responder") {
        "a response cannot be cloned or stored; return `web::Json<T>`, with the `actix-web` feature of cache-core"
    } else {
        "`#[cached]` must name the type that it stores; write the type in place of `impl`"
    };
    Err(Error::new_spanned(output, message))
}

fn resolve_key(template: &Template, options: &Options, function: &Function) -> Result<Vec<KeyPart>> {
    let at = template.literal.span();
    let mut parts = Vec::new();
    for piece in &template.pieces {
        match piece {
            Piece::Placeholder(placeholder) => {
                let name = function.binding(&placeholder.root, at)?;
                if options.skips(name) {
                    return Err(Error::new(at, format!("`{name}` is both in the key and in `skip`; remove one")));
                }
                if placeholder.format.is_some() {
                    let message =
                        format!("a key chooses values and does not format them; remove the `:…` after `{name}`");
                    return Err(Error::new(at, message));
                }
                let argument = function.argument(&placeholder.root, at)?;
                parts.push(KeyPart::Value { expression: placeholder.access(&argument), at });
            }
            Piece::Text(text) if text.contains(char::is_alphanumeric) => parts.push(KeyPart::Text(text.clone())),
            // The key keeps its values apart by itself, so a separator such as `:` adds nothing.
            Piece::Text(_) => {}
        }
    }
    Ok(parts)
}

/// Reports every parameter that is neither in the `key` template nor skipped.
fn check_key_is_complete(template: &Template, options: &Options, function: &Function) -> Result<()> {
    let mut errors: Option<Error> = None;
    for (name, _) in function.bindings() {
        let is_in_key = template.placeholders().any(|placeholder| name.unraw() == placeholder.root);
        if is_in_key || options.skips(name) {
            continue;
        }
        let error = missing_from_key(name, template);
        match &mut errors {
            Some(errors) => errors.combine(error),
            None => errors = Some(error),
        }
    }
    errors.map_or(Ok(()), Err)
}

fn missing_from_key(name: &Ident, template: &Template) -> Error {
    let placeholder = if name == "self" { "self.field".to_owned() } else { name.unraw().to_string() };
    let message = format!(
        "`{name}` is not in the key, so calls that differ only in it would share an answer; \
         write `key = \"{}:{{{placeholder}}}\"`, or `skip({name})` if the answer does not depend on it",
        template.literal.value(),
    );
    Error::new(name.span(), message)
}

fn background(options: &Options, function: &Function) -> Result<Option<Background>> {
    let Some(option) = options.background_option() else { return Ok(None) };
    let reason = format!("`{option}` lets a load outlive its caller");
    let captures = Captures::new(function, &function.body.stream(), &reason)?;
    Ok(Some(Background { option: option.span(), captures }))
}

/// Gives the message of an error, which the caller places at the handle's name.
fn check_handle(plan: &Plan) -> std::result::Result<(), String> {
    let function = &plan.function;
    if plan.options.name.is_none() {
        let name = &function.signature.ident;
        return Err(format!("`handle` needs a name that both functions share; add `name = \"{name}\"`"));
    }
    if matches!(function.form, Form::AsyncTrait(_)) {
        return Err("a trait impl cannot gain a function; invalidate with `tags(…)` in place of `handle`".into());
    }
    let skipped = plan.refresh_parameters();
    if skipped.len() > MAX_REFRESH_ARGUMENTS {
        return Err("`handle` allows up to six skipped parameters; group them in a struct".into());
    }
    if declares_static(function) {
        let message = "the handle has its own copy of the body, and would have its own `static`; \
            move that out of the function";
        return Err(message.into());
    }
    for name in skipped.iter().flat_map(|parameter| &parameter.bindings) {
        if entry_depends_on(&plan.options, name) {
            return Err(format!(
                "the handle does not take the skipped `{name}`, so `cache`, `tags` and durations cannot use it"
            ));
        }
    }
    if plan.has_generic_refresh() {
        check_generic_refresh(plan)?;
    }
    Ok(())
}

/// Such a handle is a struct beside the function, which holds the keyed arguments.
fn check_generic_refresh(plan: &Plan) -> std::result::Result<(), &'static str> {
    let function = &plan.function;
    let taken: Vec<_> = function.parameters.iter().filter(|parameter| plan.handle_takes(parameter)).collect();
    let is_method = taken.iter().any(|parameter| parameter.is_receiver());
    let has_impl_trait = taken.iter().any(|parameter| has_word(&parameter.ty, "impl"));
    let mut lifetimes = function.signature.generics.lifetimes().map(|generic| &generic.lifetime.ident);
    let has_named_lifetime = lifetimes.any(|name| taken.iter().any(|parameter| mentions(&parameter.ty, name)));
    if is_method || has_impl_trait || has_named_lifetime || plan.keyed_generics().next().is_some() {
        return Err("with a generic skipped parameter, `handle` needs a free function whose keyed parameters are not \
            generic; give the skipped one a concrete type, or invalidate by tag");
    }
    if taken.iter().any(|parameter| parameter.plain_name().is_none()) {
        return Err("with a generic skipped parameter, `handle` needs keyed parameters that are plain names");
    }
    Ok(())
}

/// Whether the body has the keyword `static`, other than in the lifetime `'static`.
fn declares_static(function: &Function) -> bool {
    let is_keyword =
        |rest: &[TokenTree]| matches!(rest, [before, word, ..] if !is_punct(before, '\'') && is_ident(word, "static"));
    // The `;` gives the body's first token one to come after.
    let body = function.body.stream();
    contains(quote!(; #body), &is_keyword)
}

/// Whether the entry's cache, durations or tags are computed from this parameter.
fn entry_depends_on(options: &Options, parameter: &Ident) -> bool {
    let in_cache = options.cache.as_ref().is_some_and(|cache| mentions(&cache.value, parameter));
    let in_duration = options.durations.iter().any(|duration| duration.value.uses(parameter));
    let in_tag = options.tags.iter().any(|tag| tag.uses(parameter));
    in_cache || in_duration || in_tag
}
