//! Lets a function's body outlive its caller, by giving it copies of the arguments that it borrows.
//!
//! For `db: &Db`, the expansion runs `let copy_0 = own(db);` before it makes the body's future. The
//! future owns the copy and begins with `let db = copy_0.get();`, so the body still sees a `&Db`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{Error, Expr, GenericArgument, Ident, PathArguments, Result, Type};

use crate::function::Function;
use crate::hygiene::hygienic;
use crate::syntax::uses;
use crate::tokens::{contains, has_word, is_ident, is_punct, mentions_in_text, replace_self};

/// What sqlx and its peers call the things that borrow a connection.
const DATABASE_TYPES: [&str; 8] = [
    "Transaction",
    "PgTransaction",
    "DatabaseTransaction",
    "PgConnection",
    "MySqlConnection",
    "SqliteConnection",
    "Executor",
    "PgExecutor",
];

/// How the body gets one argument.
#[derive(Clone, Copy)]
enum Capture {
    /// The argument borrows nothing, so the body takes it as it is.
    Move,
    /// The argument is a `&T`.
    Copy,
    /// The argument is an `Option<&T>`.
    CopyIfSome,
    /// The argument borrows nothing, and other code takes it too.
    Clone,
}

pub struct Captures {
    /// How the code gets each of the function's arguments, in order.
    arguments: Vec<Capture>,
    /// Otherwise the code is a closure beside the body, which only reads the arguments.
    is_for_body: bool,
}

/// A body that owns all that it uses.
pub struct OwnedBody {
    /// The statements that make the copies. They run while the caller's borrows are still valid.
    pub copies: TokenStream,
    /// The statements that borrow from the copies. They come first in the body's future.
    pub borrows: TokenStream,
    /// What the body calls `self`, if that is a copy.
    this: Option<Ident>,
}

impl OwnedBody {
    /// Makes the user's code use the copies.
    pub fn adapt(&self, code: TokenStream) -> TokenStream {
        match &self.this {
            Some(this) => replace_self(code, this),
            None => code,
        }
    }
}

impl Captures {
    /// Fails if `code`, which is all that outlives the caller, uses an argument that cannot be copied.
    ///
    /// `reason` begins that error's message, as in "`stale` lets a load outlive its caller".
    pub fn new(function: &Function, code: &TokenStream, reason: &str) -> Result<Self> {
        let body = code.to_string();
        let mut captures = Vec::new();
        for parameter in &function.parameters {
            let needs_check = parameter.plain_name().is_some_and(|name| mentions_in_text(&body, name));
            let capture = if needs_check { Capture::of(&parameter.ty, reason)? } else { Capture::Move };
            captures.push(capture);
        }
        Ok(Self { arguments: captures, is_for_body: true })
    }

    /// For a `tags_with` closure, which runs after the body has taken the arguments.
    pub fn of_tags_with(function: &Function, closure: Option<&Expr>) -> Result<Self> {
        let mut captures = Vec::new();
        for parameter in &function.parameters {
            let is_used = parameter.plain_name().zip(closure).is_some_and(|(name, closure)| uses(closure, name));
            let reason = "`tags_with` may run after its caller has left";
            captures.push(match is_used.then(|| Capture::of(&parameter.ty, reason)).transpose()? {
                None => Capture::Move,
                Some(Capture::Move) => Capture::Clone,
                Some(copy) => copy,
            });
        }
        Ok(Self { arguments: captures, is_for_body: false })
    }

    /// `private` is the path of `cache_core::__private`.
    pub fn expand(&self, function: &Function, private: &TokenStream) -> OwnedBody {
        let prefix = if self.is_for_body { "copy" } else { "copy_for_closure" };
        let mut this = None;
        let mut copies = TokenStream::new();
        let mut borrows = TokenStream::new();
        for (index, (parameter, capture)) in function.parameters.iter().zip(&self.arguments).enumerate() {
            let Some(name) = parameter.plain_name() else { continue };
            let copy = format_ident!("{prefix}_{index}", span = Span::mixed_site());
            let at = parameter.ty.span();
            let own;
            let borrow;
            match capture {
                Capture::Move => continue,
                Capture::Clone => {
                    own = hygienic!(@at => ::core::clone::Clone::clone(&#name));
                    borrow = hygienic!(@at => ::core::clone::Clone::clone(&#copy));
                }
                Capture::Copy => {
                    own = hygienic!(@at => #private::own(#name));
                    borrow = hygienic!(@at => #copy.get());
                }
                Capture::CopyIfSome => {
                    own = hygienic!(@at => #name.map(#private::own));
                    borrow = hygienic!(@at => #copy.as_ref().map(#private::Owned::get));
                }
            }

            // `let` cannot bind `self`, so the body gets another name for it.
            let mut name_in_body = name.clone();
            if name == "self" {
                name_in_body = Ident::new("this", Span::mixed_site());
                this = Some(name_in_body.clone());
            }

            let cfgs = &parameter.cfgs;
            let mutability = parameter.mutability().filter(|_| self.is_for_body);
            // The body changes its own binding, so without this the parameter's `mut` would count as unused.
            let use_mut = mutability.map(|_| quote!(let _ = &mut #name;));
            copies.extend(hygienic!(#(#cfgs)* let #copy = { #use_mut #own };));
            borrows.extend(hygienic!(#(#cfgs)* let #mutability #name_in_body = #borrow;));
            borrows.extend(hygienic!(#(#cfgs)* let _ = #name_in_body;));
        }
        OwnedBody { copies, borrows, this }
    }
}

impl Capture {
    fn of(declared: &Type, reason: &str) -> Result<Self> {
        let optional_reference = option_argument(declared).filter(|inner| matches!(inner, Type::Reference(_)));
        let ty = optional_reference.unwrap_or(ungrouped(declared));
        if !borrows(ty) {
            return Ok(Self::Move);
        }
        let fix = match ty {
            _ if DATABASE_TYPES.iter().any(|name| has_word(ty, name)) && !is_plain_reference(ty) => {
                "take the pool, and begin and commit the transaction inside the function"
            }
            Type::Reference(reference) if reference.mutability.is_some() => "share it as an `Arc<Mutex<…>>`",
            Type::Reference(reference) if is_trait_object(&reference.elem) => "take it as `&Arc<dyn …>`",
            Type::Reference(reference) if !borrows(&reference.elem) => {
                return Ok(if optional_reference.is_some() { Self::CopyIfSome } else { Self::Copy });
            }
            // In `impl Fn(&str) + 'static` only the bound has a reference, and the value borrows nothing.
            Type::ImplTrait(_) if has_word(ty, "static") => return Ok(Self::Move),
            _ => "take an owned type, a plain `&T`, or an `Arc`",
        };
        Err(Error::new_spanned(declared, format!("{reason}, so it cannot borrow this; {fix}")))
    }
}

/// A `&T` whose `T` borrows nothing.
fn is_plain_reference(ty: &Type) -> bool {
    matches!(ty, Type::Reference(reference) if reference.mutability.is_none() && !borrows(&reference.elem))
}

/// Whether a type has a reference or lifetime that is not `'static`.
pub fn borrows(ty: &Type) -> bool {
    let is_borrow = |rest: &[TokenTree]| match rest {
        [tick, name, ..] if is_punct(tick, '\'') => !is_ident(name, "static"),
        [and, next, ..] if is_punct(and, '&') => !next.to_string().starts_with('\''),
        _ => false,
    };
    contains(ty.to_token_stream(), &is_borrow)
}

/// `dyn Trait`, or `(dyn Trait + Sync)`, which needs its parentheses behind a `&`.
fn is_trait_object(ty: &Type) -> bool {
    matches!(ungrouped(ty), Type::TraitObject(_) | Type::Paren(_))
}

/// Removes the invisible group around a type that comes from `macro_rules!`.
fn ungrouped(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { ungrouped(&group.elem) } else { ty }
}

/// The `T` of an `Option<T>`.
fn option_argument(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let segment = path.path.segments.last().filter(|segment| segment.ident == "Option")?;
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    let GenericArgument::Type(inner) = arguments.args.first()? else { return None };
    Some(ungrouped(inner))
}
