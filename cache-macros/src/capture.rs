//! Lets a function's body outlive its caller, by giving it copies of the arguments that it borrows.
//!
//! For `db: &Db`, the expansion runs `let copy_0 = own(db);` before it makes the body's future. The
//! future owns the copy and begins with `let db = copy_0.get();`, so the body still sees a `&Db`.

use std::cell::LazyCell;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{Error, Expr, GenericArgument, Ident, Pat, PathArguments, Result, Type};

use crate::function::{Function, Parameter, bindings};
use crate::hygiene::hygienic;
use crate::receiver::replace_self;
use crate::returned_future::future_may_borrow;
use crate::syntax::uses;
use crate::tokens::{contains, has_word, is_ident, is_punct, mentions_in_text};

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
    /// How the code gets each name that the parameters bind, in order.
    arguments: Vec<Capture>,
    user: User,
}

/// The code that outlives the caller.
#[derive(Clone, Copy, PartialEq, Eq)]
enum User {
    Body,
    /// A closure beside the body, which only reads the arguments.
    Closure,
    /// The future that the function returns.
    Future,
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
        let capture = |(name, parameter)| {
            if mentions_in_text(&body, name) { Capture::of_binding(name, parameter, reason) } else { Ok(Capture::Move) }
        };
        Ok(Self { arguments: function.bindings().map(capture).collect::<Result<_>>()?, user: User::Body })
    }

    /// For a `tags_with` closure, which runs after the body has taken the arguments.
    pub fn of_tags_with(function: &Function, closure: Option<&Expr>) -> Result<Self> {
        let reason = "`tags_with` may run after its caller has left";
        let capture = |(name, parameter)| {
            if !closure.is_some_and(|closure| uses(closure, name)) {
                return Ok(Capture::Move);
            }
            Ok(match Capture::of_binding(name, parameter, reason)? {
                Capture::Move => Capture::Clone,
                copy => copy,
            })
        };
        Ok(Self { arguments: function.bindings().map(capture).collect::<Result<_>>()?, user: User::Closure })
    }

    /// For a returned future that may not borrow every argument. `code` runs inside it, and makes the key too.
    pub fn of_returned_future(function: &Function, code: &TokenStream) -> Result<Self> {
        let reason = "the returned future outlives its arguments";
        // Most functions return no such future, and printing a whole expansion would slow their build.
        let code = LazyCell::new(|| code.to_string());
        let capture = |(name, parameter)| {
            let needs_copy = !future_may_borrow(function, parameter) && mentions_in_text(&code, name);
            if needs_copy { Capture::of_binding(name, parameter, reason) } else { Ok(Capture::Move) }
        };
        Ok(Self { arguments: function.bindings().map(capture).collect::<Result<_>>()?, user: User::Future })
    }

    /// `private` is the path of `cache_core::__private`.
    pub fn expand(&self, function: &Function, private: &TokenStream) -> OwnedBody {
        let prefix = match self.user {
            User::Body => "copy",
            User::Closure => "copy_for_closure",
            User::Future => "copy_for_future",
        };
        let mut this = None;
        let mut copies = TokenStream::new();
        let mut borrows = TokenStream::new();
        for (index, ((name, parameter), capture)) in function.bindings().zip(&self.arguments).enumerate() {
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
                name_in_body = Ident::new("__this", name.span());
                this = Some(name_in_body.clone());
            }

            let cfgs = &parameter.cfgs;
            let mutability = parameter.mutability(name).filter(|_| self.user != User::Closure);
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
    fn of_binding(name: &Ident, parameter: &Parameter, reason: &str) -> Result<Self> {
        match &parameter.pattern {
            Some(pattern) => Self::in_pattern(name, pattern, &parameter.ty, reason),
            None => Self::of(&parameter.ty, reason),
        }
    }

    /// For a name that `pattern` binds, as far as the tokens show its type.
    fn in_pattern(name: &Ident, pattern: &Pat, ty: &Type, reason: &str) -> Result<Self> {
        match (pattern, ungrouped(ty)) {
            (Pat::Ident(whole), _) if whole.ident == *name && whole.by_ref.is_some() => Ok(Self::Copy),
            (Pat::Ident(whole), _) if whole.ident == *name => Self::of(ty, reason),
            (Pat::Tuple(patterns), Type::Tuple(types)) if patterns.elems.len() == types.elems.len() => {
                let part = patterns.elems.iter().zip(&types.elems).find(|(part, _)| bindings(part).contains(name));
                part.map_or(Ok(Self::Move), |(pattern, ty)| Self::in_pattern(name, pattern, ty, reason))
            }
            (Pat::Reference(_), _) => Ok(Self::Move),
            // Matching a reference makes each name a reference.
            (_, Type::Reference(_)) => Self::of(ty, reason),
            _ => Ok(Self::Move),
        }
    }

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
pub fn borrows(ty: &impl ToTokens) -> bool {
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
pub fn ungrouped(ty: &Type) -> &Type {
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
