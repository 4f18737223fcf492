//! What the return type of a function that is not `async` says about its future.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::visit_mut::VisitMut;
use syn::{AssocType, GenericArgument, PathArguments, ReturnType, Type, TypeParamBound};

use crate::capture::ungrouped;
use crate::function::{Form, Function, Parameter};
use crate::tokens::{contains, has_word, is_ident, is_punct};

/// The `T` of an `impl Future<Output = T>`, a `Pin<Box<dyn Future<Output = T>>>` or a `BoxFuture<'_, T>`.
pub fn future_output(ty: &Type) -> Option<Type> {
    struct Finder(Option<Type>);
    impl VisitMut for Finder {
        fn visit_assoc_type_mut(&mut self, associated: &mut AssocType) {
            if self.0.is_none() && associated.ident == "Output" {
                self.0 = Some(associated.ty.clone());
            }
        }
    }
    if let Type::Path(path) = ungrouped(ty)
        && let Some(alias) = path.path.segments.last()
        && (alias.ident == "BoxFuture" || alias.ident == "LocalBoxFuture")
        && let PathArguments::AngleBracketed(arguments) = &alias.arguments
        && let Some(GenericArgument::Type(output)) = arguments.args.last()
    {
        return Some(output.clone());
    }
    let mut finder = Finder(None);
    finder.visit_type_mut(&mut ty.clone());
    finder.0.filter(|_| has_word(ty, "Future"))
}

/// Whether the future that the function returns, if any, may hold this argument as it is.
pub fn future_may_borrow(function: &Function, parameter: &Parameter) -> bool {
    let (Form::ImplFuture | Form::BoxedFuture, ReturnType::Type(_, returned)) =
        (&function.form, &function.signature.output)
    else {
        return true;
    };
    let is_about_lifetimes =
        |bound: &_| matches!(bound, TypeParamBound::Lifetime(_) | TypeParamBound::PreciseCapture(_));
    if matches!(ungrouped(returned), Type::ImplTrait(future) if !future.bounds.iter().any(is_about_lifetimes)) {
        return true;
    }
    // A lifetime that is left out is that of `&self`, or else of the only borrowed argument.
    let borrows_self =
        function.parameters.iter().any(|other| other.is_receiver() && matches!(other.ty, Type::Reference(_)));
    let has_elided_lifetime = parameter.is_receiver() || !borrows_self;
    let is_shared = |rest: &[TokenTree]| match rest {
        [tick, name, ..] if is_punct(tick, '\'') && is_ident(name, "_") => has_elided_lifetime,
        [tick, name, ..] if is_punct(tick, '\'') => has_word(&parameter.ty, &name.to_string()),
        _ => false,
    };
    contains(returned.to_token_stream(), &is_shared) || (has_elided_lifetime && hides_lifetime(returned))
}

/// As in `BoxFuture<T>`.
fn hides_lifetime(returned: &Type) -> bool {
    let has_lifetime = contains(returned.to_token_stream(), &|rest| is_punct(&rest[0], '\''));
    !has_lifetime && !has_word(returned, "Output")
}
