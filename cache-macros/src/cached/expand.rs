//! The function's new body: a lookup, and on a miss a job whose loader is the old body.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, GenericParam, Ident, Result, parse_quote};

use super::options::TagOption;
use super::plan::{Capture, Plan, has_impl_trait};
use super::tokens::{calls, replace_self};
use crate::template::Piece;

/// Quotes with hygiene, so that no local of the expansion meets one of the user's. Errors point at `$at`.
macro_rules! hygienic {
    (@$at:expr => $($tokens:tt)*) => { quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($at)=> $($tokens)*) };
    ($($tokens:tt)*) => { quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*) };
}
pub(super) use hygienic;

impl Plan {
    pub fn function(&self) -> Result<TokenStream> {
        let (function, private, at_output) = (&self.function, self.private(), self.function.output.span());
        let (preamble, key, cache, job, loader) =
            (self.preamble(), self.key()?, self.cache(), self.job()?, self.loader()?);
        let lookup = hygienic!(@at_output => shape.lookup(site, #cache, closure, #key));
        let lookup = hygienic! {
            match #lookup {
                ::core::result::Result::Ok(value) => return value,
                ::core::result::Result::Err(miss) => miss,
            }
        };
        let conversion = match self.options.expression("map_err") {
            Some(convert) => hygienic!(@convert.span() => shape.map_err(#convert)),
            None => hygienic!({ use #private::probes::*; (&&shape.error()).__conversion() }),
        };
        let fallback = match self.options.expression("fallback") {
            None => hygienic!(shape.no_fallback()),
            Some(Expr::Closure(closure)) if closure.inputs.len() == 1 => {
                hygienic!(@closure.span() => shape.fallback(#closure))
            }
            Some(other) => hygienic!(@other.span() => shape.fallback_from(#other)),
        };
        let must_share = self
            .options
            .given(&["sync", "error_ttl"])
            .map(|option| hygienic!(@option.span() => shape.must_share_errors((&cloning, &conversion));));
        let must_make = self.options.given(&["timeout"]).filter(|_| self.options.given(&["fallback"]).is_none());
        let must_make = must_make.map(|option| hygienic!(@option.span() => shape.must_make_errors(&conversion);));
        let prepare = hygienic! {
            let hooks = shape.answering(hooks, &conversion, fallback.is_some());
            #must_share #must_make
        };
        let job = job(prepare);
        let answer = match self.detaching_option() {
            None => hygienic!(@at_output => shape.get_borrowed(job, loader).await),
            Some(option) => {
                let get = hygienic!(@option.span() => shape.get_owned(&job, loader));
                hygienic!(@at_output => { let answer = #get.await; shape.restore(&job, answer) })
            }
        };
        let finish = hygienic!(@at_output => shape.finish(#answer, conversion, fallback));

        let body = match self.options.expression("when") {
            None => hygienic! {
                #preamble
                let miss = #lookup;
                let (conversion, fallback) = (#conversion, #fallback);
                let job = #job;
                let loader = #loader;
                #finish
            },
            Some(when) => hygienic! {
                #preamble
                let is_cached: ::core::primitive::bool = #when;
                let miss = if is_cached { ::core::option::Option::Some(#lookup) } else { ::core::option::Option::None };
                let (conversion, fallback) = (#conversion, #fallback);
                let job = if let ::core::option::Option::Some(miss) = miss { ::core::option::Option::Some(#job) } else { ::core::option::Option::None };
                let loader = #loader;
                let ::core::option::Option::Some(job) = job else { return (shape.join)(shape.run_uncached(loader).await) };
                #finish
            },
        };

        let (attributes, visibility, mut signature) =
            (&function.attributes, &function.visibility, function.signature.clone());
        let body = if let Some(bindings) = &function.boxed {
            quote!(::std::boxed::Box::pin(async move { #(#bindings)* #body }))
        } else if self.detaching_option().is_some() && calls(function.body.stream(), &signature.ident) {
            // The compiler cannot infer that a recursive `async fn` is `Send`, but it can check it.
            let output = &function.output;
            signature.asyncness = None;
            signature.output = parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
            return Ok(
                quote!(#(#attributes)* #[allow(clippy::manual_async_fn)] #visibility #signature { async move { #body } }),
            );
        } else {
            body
        };
        let body = quote_spanned!(function.body.span()=> { #body });
        Ok(quote!(#(#attributes)* #visibility #signature #body))
    }

    pub fn krate(&self) -> TokenStream {
        self.options.krate.as_ref().map_or_else(|| quote!(::cache_core), ToTokens::to_token_stream)
    }

    fn private(&self) -> TokenStream {
        let krate = self.krate();
        quote!(#krate::__private)
    }

    pub fn shape(&self) -> TokenStream {
        let (private, output) = (self.private(), &self.function.output);
        hygienic!(let shape = { use #private::probes::*; (&&#private::probe::<#output>()).__shape() };)
    }

    /// Defines `shape`, `site` and `closure`.
    pub fn preamble(&self) -> TokenStream {
        let (private, shape) = (self.private(), self.shape());
        let name = match self.options.expression("name") {
            Some(name) => quote!(::core::option::Option::Some(#name)),
            None => quote!(::core::option::Option::None),
        };
        let version = self.options.expression("version").map_or_else(|| quote!(""), ToTokens::to_token_stream);
        let has_type_arguments = self.keyed_generics().next().is_some();
        let durations = self.options.lengths.iter().map(|(name, _)| name.to_string());
        hygienic! {
            #shape
            let site = {
                fn __describe() -> (&'static ::core::primitive::str, ::std::string::String) {
                    (::core::any::type_name_of_val(&__describe), ::std::string::ToString::to_string(&#version))
                }
                static __SITE: #private::Site = #private::Site::new(#private::Declaration { name: #name, durations: &[#(#durations),*], describe: __describe }, #has_type_arguments);
                #private::declare!(#private::Declared(&__SITE.declaration));
                &__SITE
            };
            let closure = ::core::any::type_name_of_val(&|| ());
        }
    }

    pub fn cache(&self) -> TokenStream {
        match self.options.expression("cache") {
            Some(cache) => hygienic!(@cache.span() => ::core::option::Option::Some(&#cache)),
            None => quote!(::core::option::Option::None),
        }
    }

    /// A closure that writes the key.
    pub fn key(&self) -> Result<TokenStream> {
        let mut writes: Vec<_> = self
            .keyed_generics()
            .map(|generic| match generic {
                GenericParam::Const(syn::ConstParam { ident, .. }) => hygienic!(key.push(&#ident);),
                _ => {
                    let name = super::plan::name_of(generic);
                    hygienic!(key.push(::core::any::type_name::<#name>());)
                }
            })
            .collect();
        for (name, parameter) in self.function.bindings().filter(|(name, _)| !self.is_skipped(name)) {
            let conditions = &parameter.conditions;
            if has_impl_trait(&parameter.ty) {
                writes.push(hygienic!(#(#conditions)* key.push(::core::any::type_name_of_val(&#name));));
            }
            if self.options.key.is_none() {
                writes.push(hygienic!(@name.span() => #(#conditions)* key.push(&#name);));
            }
        }
        if let Some(template) = &self.options.key {
            let at = template.literal.span();
            for piece in &template.pieces {
                match piece {
                    Piece::Hole(hole) => {
                        let component = hole.access(&self.resolve(&hole.root, at)?);
                        writes.push(hygienic!(@at => key.push(&#component);));
                    }
                    // Words tell two functions under one name apart. Separators add nothing.
                    Piece::Text(text) if text.contains(char::is_alphanumeric) => {
                        writes.push(hygienic!(key.push(#text);))
                    }
                    Piece::Text(_) => {}
                }
            }
        }
        Ok(if writes.is_empty() { quote!(|_| ()) } else { hygienic!(|key| { #(#writes)* }) })
    }

    /// A parameter that a template names, with the parameter's hygiene and the template's place.
    fn resolve(&self, name: &str, at: Span) -> Result<TokenStream> {
        let mut binding = self.binding(name, at)?.clone();
        binding.set_span(binding.span().located_at(at));
        Ok(binding.into_token_stream())
    }

    /// Gives an expression that turns `miss` into a job, around statements that may use `hooks`.
    pub fn job(&self) -> Result<impl FnOnce(TokenStream) -> TokenStream> {
        let (options, krate, private, at_output) =
            (&self.options, self.krate(), self.private(), self.function.output.span());
        let ttl = options.length("ttl").map_or_else(|| quote!(::core::time::Duration::ZERO), ToTokens::to_token_stream);
        let lengths =
            options.lengths.iter().filter(|(name, _)| name != "ttl").map(|(name, length)| quote!(.#name(#length)));
        let flags = &options.flags;
        let policy = quote!(#krate::Policy::new(#ttl) #(#lengths)* #(.#flags())*);

        let encoding = match (&options.codec, options.given(&["local"])) {
            (Some(codec), _) => hygienic!(@codec.span() => shape.codec::<#codec>()),
            (None, Some(_)) => {
                hygienic!(@at_output => shape.local_type({ use #private::probes::*; (&&&shape.value()).__weighing() }))
            }
            (None, None) => {
                hygienic!(@at_output => shape.shared_type({ use #private::probes::*; (&&&shape.value()).__encoding() }))
            }
        };
        let is_hook = |name: &Ident| ["ttl_with", "store_if", "weigh", "evict_on"].iter().any(|hook| name == hook);
        let hooks: Vec<_> = options
            .expressions
            .iter()
            .filter(|(name, _)| is_hook(name))
            .map(|(name, hook)| quote!(.#name(#hook)))
            .collect();

        let mut tags = Vec::new();
        for tag in &options.tags {
            tags.push(match tag {
                TagOption::Typed(tag) => hygienic!(@tag.span() => .with(&#tag)),
                TagOption::Template(template) => {
                    let arguments = template.format_arguments(|name| self.resolve(name, template.literal.span()))?;
                    hygienic!(.with(&::core::format_args!(#arguments)))
                }
            });
        }
        let into_job = hygienic!(@at_output => shape.call(miss, site.identity(closure), #policy, tags, hooks));
        Ok(move |prepare| {
            hygienic!({
                let (sharing, cloning) = { use #private::probes::*; (&&&shape.error()).__sharing() };
                let hooks = shape.hooks(#encoding, sharing) #(#hooks)*;
                #prepare
                let tags = #krate::raw::Tags::default() #(#tags)*;
                #into_job
            })
        })
    }

    /// The old body as a future, in which `return` and `?` have the function's type.
    pub fn future(body: &impl ToTokens) -> TokenStream {
        hygienic!(async move {
            if let ::core::option::Option::Some(never) = shape.never() {
                return never;
            }
            #body
        })
    }

    fn loader(&self) -> Result<TokenStream> {
        let (private, mut body) = (self.private(), self.function.body.stream());
        let (mut copies, mut loans, text) = (Vec::new(), Vec::new(), body.to_string());
        for (index, parameter) in self.function.parameters.iter().enumerate() {
            // By text, since a format string can name it too.
            let is_used =
                |name: &&Ident| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| name.unraw() == word);
            let Some(name) = parameter.bindings.first().filter(is_used) else { continue };
            let capture = self.capture(parameter)?;
            if capture == Capture::Move {
                continue;
            }
            let (copy, conditions) = (Ident::new(&format!("copy_{index}"), Span::mixed_site()), &parameter.conditions);
            let mut inner = name.clone();
            if name == "self" {
                inner = Ident::new("this", Span::mixed_site());
                body = replace_self(body, &inner);
            }
            let (mutability, at) = (parameter.mutability(), parameter.ty.span());
            let (own, lend) = if capture == Capture::Copy {
                (hygienic!(@at => #private::own(#name)), hygienic!(@at => #copy.get()))
            } else {
                (hygienic!(@at => #name.map(#private::own)), hygienic!(@at => #copy.as_ref().map(#private::Owned::get)))
            };
            // The body changes its own binding, so the parameter's `mut` would count as unused.
            let touch = mutability.map(|_| quote!(let _ = &mut #name;));
            copies.push(hygienic!(#(#conditions)* let #copy = { #touch #own };));
            loans.push(hygienic!(#(#conditions)* let #mutability #inner = #lend;));
            loans.push(hygienic!(#(#conditions)* let _ = #inner;));
        }
        // The statements stay in the user's own block, so a type error points at its last expression.
        let mut block = proc_macro2::Group::new(proc_macro2::Delimiter::Brace, quote!(#(#loans)* #body));
        block.set_span(Span::mixed_site().located_at(self.function.body.span()));
        let future = Self::future(&block);
        Ok(match self.detaching_option() {
            None => hygienic!(move || shape.run(#future)),
            Some(option) => hygienic!(@option.span() => move || { #(#copies)* shape.run(#future) }),
        })
    }
}
