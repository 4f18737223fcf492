//! The annotated function, as it is written or as `#[async_trait]` has rewritten it.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Attribute, Block, Error, Expr, FnArg, Ident, Pat, PatIdent, Receiver, ReceiverKind, Result, ReturnType,
    Signature, Stmt, Type, Visibility, braced, parse_quote,
};

use super::tokens::find;

pub struct Function {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
    /// The type that awaiting the function gives.
    pub output: Type,
    /// Unparsed, so that the compiler reports a syntax error, and an editor completes, as usual.
    pub body: Group,
    /// Under `#[async_trait]`: the statements that bind its parameters' patterns.
    pub boxed: Option<Vec<Stmt>>,
    pub parameters: Vec<Parameter>,
}

pub struct Parameter {
    pub ty: Type,
    /// `None` for `self`.
    pub pattern: Option<Pat>,
    /// The names that it gives the body.
    pub bindings: Vec<Ident>,
    pub conditions: Vec<Attribute>,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let (mut attributes, visibility) = (input.call(Attribute::parse_outer)?, input.parse()?);
        let signature: Signature =
            input.parse().map_err(|error| Error::new(error.span(), "`#[cached]` goes on an async function"))?;
        if input.peek(syn::Token![;]) {
            return Err(Error::new_spanned(
                &signature.ident,
                "`#[cached]` needs a body; put it on the method in the `impl`",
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
        let function = Self { attributes, visibility, signature, output, body, boxed: None, parameters };
        if function.signature.asyncness.is_some() { Ok(function) } else { function.unbox() }
    }
}

impl Function {
    /// Sees through `fn(…) -> Pin<Box<dyn Future<Output = T>>> { Box::pin(async move { … }) }`.
    fn unbox(mut self) -> Result<Self> {
        let Some((output, block)) = future_output(&self.output).zip(boxed_block(self.body.stream())) else {
            let message = "`#[cached]` goes on an `async fn`; add `async`. The option `sync` does not mean a blocking function: \
                it makes callers wait for the load in progress";
            return Err(Error::new_spanned(self.signature.fn_token, message));
        };
        let (mut hoisted, mut rest) = (Vec::new(), TokenStream::new());
        for statement in block.stmts {
            match self.parameters.iter_mut().find_map(|parameter| Some((parameter.pattern_in(&statement)?, parameter)))
            {
                Some((pattern, parameter)) => {
                    parameter.bindings = bindings(&pattern).into_iter().filter(|name| !is_positional(name)).collect();
                    parameter.pattern = Some(pattern);
                    hoisted.push(statement);
                }
                None => statement.to_tokens(&mut rest),
            }
        }
        (self.output, self.body, self.boxed) = (output, Group::new(Delimiter::Brace, rest), Some(hoisted));
        Ok(self)
    }

    pub fn bindings(&self) -> impl Iterator<Item = (&Ident, &Parameter)> {
        self.parameters.iter().flat_map(|parameter| parameter.bindings.iter().map(move |binding| (binding, parameter)))
    }
}

impl Parameter {
    fn new(argument: &FnArg) -> Self {
        let (attributes, ty, pattern, bindings) = match argument {
            FnArg::Typed(typed) => {
                (&typed.attrs, (*typed.ty).clone(), Some((*typed.pat).clone()), bindings(&typed.pat))
            }
            FnArg::Receiver(receiver) => {
                (&receiver.attrs, receiver_type(receiver), None, vec![receiver.self_token.into()])
            }
        };
        let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).cloned().collect();
        Self { ty, pattern, bindings, conditions }
    }

    /// `#[async_trait]` renames a parameter that is a pattern to `__arg0`, and binds it in the body.
    fn pattern_in(&self, statement: &Stmt) -> Option<Pat> {
        let ([name], Stmt::Local(local)) = (self.bindings.as_slice(), statement) else { return None };
        let value = local.init.as_ref()?.expr.to_token_stream().to_string();
        let forms = [quote!(#name), quote!({ let #name = #name; #name })];
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        (is_positional(name) && forms.iter().any(|form| squeeze(&form.to_string()) == squeeze(&value)))
            .then(|| local.pat.clone())
    }

    /// Whether one name stands for all of it, and so has its type.
    pub fn is_simple(&self) -> bool {
        !self.bindings.is_empty()
            && matches!(&self.pattern, None | Some(Pat::Ident(PatIdent { by_ref: None, subpat: None, .. })))
    }

    pub fn mutability(&self) -> Option<syn::Token![mut]> {
        if let Some(Pat::Ident(pattern)) = &self.pattern { pattern.mutability } else { None }
    }
}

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

fn bindings(pattern: &Pat) -> Vec<Ident> {
    struct Collector(Vec<Ident>);
    impl VisitMut for Collector {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.0.push(pattern.ident.clone());
            visit_mut::visit_pat_ident_mut(self, pattern);
        }
    }
    let mut collector = Collector(Vec::new());
    collector.visit_pat_mut(&mut pattern.clone());
    collector.0
}

fn future_output(ty: &Type) -> Option<Type> {
    struct Finder(Option<Type>);
    impl VisitMut for Finder {
        fn visit_assoc_type_mut(&mut self, associated: &mut AssocType) {
            self.0 = self.0.take().or_else(|| (associated.ident == "Output").then(|| associated.ty.clone()));
        }
    }
    let mut finder = Finder(None);
    finder.visit_type_mut(&mut ty.clone());
    finder.0
}

fn boxed_block(body: TokenStream) -> Option<Block> {
    let Expr::Call(call) = syn::parse2(body).ok()? else { return None };
    let is_pin =
        find(call.func.to_token_stream(), &|rest| matches!(rest, [TokenTree::Ident(last)] if last == "pin")).is_some();
    match call.args.into_iter().next()? {
        Expr::Async(future) if is_pin => Some(future.block),
        _ => None,
    }
}
