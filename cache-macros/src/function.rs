//! The annotated function, as it is written or as `#[async_trait]` has rewritten it.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Error, Expr, FnArg, Ident, Pat, PatIdent, Receiver, ReceiverKind, Result, ReturnType, Signature,
    Stmt, Type, Visibility, braced, parse_quote,
};

use crate::capture::{OwnedBody, borrows, ungrouped};
use crate::hygiene::hygienic;
use crate::returned_future::future_output;
use crate::suggestion::suggestion;
use crate::tokens::{calls, contains, has_word};

pub struct Function {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
    /// The type that awaiting the function gives.
    pub output: Type,
    /// Unparsed, so that the compiler reports a syntax error, and an editor completes, as usual.
    pub body: Group,
    pub form: Form,
    pub parameters: Vec<Parameter>,
}

/// How the function gives its output.
pub enum Form {
    Async,
    /// `#[async_trait]` has rewritten the function. These are the statements that it adds to bind the
    /// parameters' patterns. They must run before anything reads a parameter.
    AsyncTrait(Vec<Stmt>),
    /// `fn … -> impl Future`.
    ImplFuture,
    /// `fn … -> Pin<Box<dyn Future>>`.
    BoxedFuture,
    Blocking,
}

pub struct Parameter {
    pub ty: Type,
    /// `None` for `self`.
    pub pattern: Option<Pat>,
    /// The names that it gives the body.
    pub bindings: Vec<Ident>,
    /// Its `#[cfg]` attributes, which every statement that uses it must repeat.
    pub cfgs: Vec<Attribute>,
}

impl Function {
    /// `attribute` is how errors name the macro, as in "`#[cached]`".
    pub fn parse(item: TokenStream, attribute: &str) -> Result<Self> {
        let parser = |input: ParseStream| Self::parse_from(input, attribute);
        parser.parse2(item)
    }

    fn parse_from(input: ParseStream, attribute: &str) -> Result<Self> {
        let mut attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let signature: Signature =
            input.parse().map_err(|error| Error::new(error.span(), format!("{attribute} goes on a function")))?;
        if input.peek(syn::Token![;]) {
            return Err(Error::new_spanned(
                &signature.ident,
                format!("{attribute} needs a body; put it on the method in the `impl`"),
            ));
        }
        let content;
        let braces = braced!(content in input);
        for mut inner in content.call(Attribute::parse_inner)? {
            inner.style = syn::AttrStyle::Outer;
            attributes.push(inner);
        }
        let mut body = Group::new(Delimiter::Brace, content.parse()?);
        body.set_span(braces.span.join());

        let output = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let parameters = signature.inputs.iter().map(Parameter::new).collect();
        let function = Self { attributes, visibility, signature, output, body, form: Form::Async, parameters };
        Ok(if function.signature.asyncness.is_some() { function } else { function.without_async_keyword() })
    }

    fn without_async_keyword(self) -> Self {
        let Some(output) = future_output(&self.output) else { return Self { form: Form::Blocking, ..self } };
        // That form makes no copies, so it suits only a future that may borrow.
        let may_borrow = borrows(&self.output) && has_word(&self.output, "Output");
        if let Some(block) = boxed_block(self.body.stream()).filter(|_| may_borrow) {
            return self.undo_async_trait(output, block);
        }
        let form =
            if matches!(ungrouped(&self.output), Type::ImplTrait(_)) { Form::ImplFuture } else { Form::BoxedFuture };
        let returned = &self.output;
        let old_body = &self.body;
        // The closure takes the body's own `return`. The statements before its future run only for a load.
        let future = match form {
            Form::ImplFuture => hygienic!(__call_once(move || #old_body)),
            _ => hygienic!(__call_once(move || -> #returned #old_body)),
        };
        // Called directly it would be an `FnMut`, which cannot return a borrow of a `&mut` argument.
        let call_once = hygienic!(
            fn __call_once<R>(make: impl ::core::ops::FnOnce() -> R) -> R {
                make()
            }
        );
        let mut body = Group::new(Delimiter::Brace, hygienic!(@old_body.span() => #call_once #future.await));
        body.set_span(old_body.span());
        Self { output, body, form, ..self }
    }

    /// Recovers the output and body from `fn(…) -> Pin<Box<dyn Future<Output = T>>> { Box::pin(async move { … }) }`.
    fn undo_async_trait(mut self, output: Type, block: Block) -> Self {
        let mut binding_statements = Vec::new();
        let mut body = TokenStream::new();
        for statement in block.stmts {
            if self.restore_pattern(&statement) {
                binding_statements.push(statement);
            } else {
                statement.to_tokens(&mut body);
            }
        }
        self.output = output;
        self.body = Group::new(Delimiter::Brace, body);
        self.form = Form::AsyncTrait(binding_statements);
        self
    }

    /// If the statement binds a parameter's pattern, gives that parameter its pattern back and returns true.
    fn restore_pattern(&mut self, statement: &Stmt) -> bool {
        for parameter in &mut self.parameters {
            if let Some(pattern) = parameter.pattern_in(statement) {
                parameter.bindings = bindings(&pattern).into_iter().filter(|name| !is_positional(name)).collect();
                parameter.pattern = Some(pattern);
                return true;
            }
        }
        false
    }

    /// The function with another body. With `is_spawned`, the old body runs on a task and must be `Send`.
    /// `owned` has the copies that a returned future needs.
    pub fn with_body(&self, mut body: TokenStream, owned: &OwnedBody, is_spawned: bool) -> TokenStream {
        let Self { attributes, visibility, signature, output, .. } = self;
        let OwnedBody { copies, borrows, .. } = owned;
        if let Form::AsyncTrait(bindings) = &self.form {
            body = quote!(::std::boxed::Box::pin(async move { #(#bindings)* #body }));
        } else if let Form::ImplFuture = self.form {
            let adapted = owned.adapt(body);
            body = hygienic!(#copies let future = async move { #borrows #adapted }; future);
        } else if let Form::BoxedFuture = self.form {
            let adapted = owned.adapt(body);
            body = hygienic!(#copies ::std::boxed::Box::pin(async move { #borrows #adapted }));
        } else if matches!(self.form, Form::Async) && is_spawned && calls(self.body.stream(), &signature.ident) {
            // The compiler cannot infer that a recursive `async fn` is `Send`, but it can check it.
            let mut signature = signature.clone();
            signature.asyncness = None;
            signature.output = parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
            return quote! {
                #(#attributes)*
                #[allow(clippy::manual_async_fn)]
                #visibility #signature { async move { #body } }
            };
        }
        let block = quote_spanned!(self.body.span()=> { #body });
        quote!(#(#attributes)* #visibility #signature #block)
    }

    /// A block in the place of the user's own, so that a type error points at its last expression.
    pub fn block_at_body(&self, statements: TokenStream) -> Group {
        let mut block = Group::new(Delimiter::Brace, statements);
        block.set_span(Span::mixed_site().located_at(self.body.span()));
        block
    }

    /// Finds the name that a parameter binds, or fails with an error at `used_at`.
    pub fn binding(&self, wanted: &str, used_at: Span) -> Result<&Ident> {
        if let Some((name, _)) = self.bindings().find(|(name, _)| name.unraw() == wanted) {
            return Ok(name);
        }
        let known: Vec<_> = self.bindings().map(|(name, _)| name.unraw().to_string()).collect();
        let hint = suggestion(wanted, known.iter().map(String::as_str));
        Err(Error::new(used_at, format!("there is no parameter `{wanted}`{hint}")))
    }

    /// An expression for the argument that a template names. It resolves as the parameter does, even
    /// inside `macro_rules!`, but errors about it point at `used_at`.
    pub fn argument(&self, wanted: &str, used_at: Span) -> Result<TokenStream> {
        let mut name = self.binding(wanted, used_at)?.clone();
        name.set_span(name.span().located_at(used_at));
        Ok(name.into_token_stream())
    }

    /// Every name that the parameters bind, each with its parameter.
    pub fn bindings(&self) -> impl Iterator<Item = (&Ident, &Parameter)> {
        self.parameters.iter().flat_map(|parameter| parameter.bindings.iter().map(move |binding| (binding, parameter)))
    }
}

impl Parameter {
    fn new(argument: &FnArg) -> Self {
        match argument {
            FnArg::Typed(typed) => Self {
                ty: (*typed.ty).clone(),
                pattern: Some((*typed.pat).clone()),
                bindings: bindings(&typed.pat),
                cfgs: cfgs(&typed.attrs),
            },
            FnArg::Receiver(receiver) => Self {
                ty: receiver_type(receiver),
                pattern: None,
                bindings: vec![receiver.self_token.into()],
                cfgs: cfgs(&receiver.attrs),
            },
        }
    }

    /// `#[async_trait]` renames a parameter that is a pattern to `__arg0`, and binds it in the body.
    fn pattern_in(&self, statement: &Stmt) -> Option<Pat> {
        let [name] = self.bindings.as_slice() else { return None };
        let Stmt::Local(local) = statement else { return None };
        let value = local.init.as_ref()?.expr.to_token_stream().to_string();
        let forms = [quote!(#name), quote!({ let #name = #name; #name })];
        let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
        let reads_parameter = forms.iter().any(|form| without_spaces(&form.to_string()) == without_spaces(&value));
        (is_positional(name) && reads_parameter).then(|| local.pat.clone())
    }

    pub fn is_receiver(&self) -> bool {
        self.pattern.is_none()
    }

    /// The one name that stands for the whole parameter, and so has its type. A pattern has none.
    pub fn plain_name(&self) -> Option<&Ident> {
        match &self.pattern {
            None | Some(Pat::Ident(PatIdent { by_ref: None, subpat: None, .. })) => self.bindings.first(),
            Some(_) => None,
        }
    }

    /// The `mut` before one of the names that it binds.
    pub fn mutability(&self, name: &Ident) -> Option<syn::Token![mut]> {
        let binding = binding_patterns(self.pattern.as_ref()?).into_iter().find(|binding| binding.ident == *name)?;
        binding.mutability.filter(|_| binding.by_ref.is_none())
    }
}

fn cfgs(attributes: &[Attribute]) -> Vec<Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).cloned().collect()
}

/// Whether `#[async_trait]` made this name up.
fn is_positional(name: &Ident) -> bool {
    name.to_string().strip_prefix("__arg").is_some_and(|index| index.parse::<usize>().is_ok())
}

fn receiver_type(receiver: &Receiver) -> Type {
    let this = Ident::new("Self", receiver.self_token.span);
    match &receiver.kind {
        ReceiverKind::Reference(and, lifetime, mutability) => parse_quote!(#and #lifetime #mutability #this),
        ReceiverKind::Typed(_, ty) => (**ty).clone(),
        _ => parse_quote!(#this),
    }
}

/// The names that a pattern binds.
pub fn bindings(pattern: &Pat) -> Vec<Ident> {
    binding_patterns(pattern).into_iter().map(|binding| binding.ident).collect()
}

fn binding_patterns(pattern: &Pat) -> Vec<PatIdent> {
    struct Collector(Vec<PatIdent>);
    impl VisitMut for Collector {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.0.push(pattern.clone());
            visit_mut::visit_pat_ident_mut(self, pattern);
        }
    }
    let mut collector = Collector(Vec::new());
    collector.visit_pat_mut(&mut pattern.clone());
    collector.0
}

/// The block of a body that is only `Box::pin(async move { … })`.
fn boxed_block(body: TokenStream) -> Option<Block> {
    let Expr::Call(call) = syn::parse2(body).ok()? else { return None };
    let is_pin =
        contains(call.func.to_token_stream(), &|rest| matches!(rest, [TokenTree::Ident(last)] if last == "pin"));
    match call.args.into_iter().next()? {
        Expr::Async(future) if is_pin => Some(future.block),
        _ => None,
    }
}
