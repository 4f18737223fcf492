//! Names a function's value type in an item inside it, so that its shape is known before the first call.
//!
//! An item cannot use the type parameters of the `impl` around it, and a macro cannot tell those from other names. So
//! each name gets an empty struct to fall back on, which the module's own type of that name shadows. A wrong guess
//! does no harm: the cache learns the real shape at the first call.

use std::collections::BTreeSet;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Expr, GenericArgument, Ident, PathArguments, PathSegment, Type};

use super::plan::Plan;
use crate::hygiene::hygienic;
use crate::tokens::mentions;

const BUILT_IN: [&str; 18] = [
    "bool", "char", "str", "String", "f32", "f64", "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32",
    "i64", "i128", "isize",
];

/// An expression of the type `Option<Trace>`.
pub fn trace(plan: &Plan) -> TokenStream {
    let private = plan.private();
    let mut names = BTreeSet::new();
    let output = &plan.function.output;
    let is_generic = plan.function.signature.generics.type_params().any(|generic| mentions(output, &generic.ident));
    let Some(value) = spell(output, &mut names).filter(|_| !is_generic) else {
        return quote!(::core::option::Option::None);
    };
    let names = names.iter().map(|name| Ident::new(name, Span::call_site()));
    hygienic! {
        use #private::{probe as __probe, probes::*};
        #(struct #names;)*
        {
            use self::*;
            (&&&(&&&&__probe::<#value>()).__shape().value()).__tracing()
        }
    }
}

/// A type of the same shape, or `None` if no spelling is sure to compile.
fn spell(ty: &Type, names: &mut BTreeSet<String>) -> Option<TokenStream> {
    match ty {
        Type::Group(group) => spell(&group.elem, names),
        Type::Paren(inner) => spell(&inner.elem, names),
        Type::Tuple(tuple) => {
            let members = tuple.elems.iter().map(|member| spell(member, names)).collect::<Option<Vec<_>>>()?;
            Some(quote!((#(#members,)*)))
        }
        Type::Slice(slice) => spell(&slice.elem, names).map(|item| quote!([#item])),
        Type::Array(array) if matches!(array.len, Expr::Lit(_)) => {
            let length = &array.len;
            spell(&array.elem, names).map(|item| quote!([#item; #length]))
        }
        Type::Path(path) if path.qself.is_none() => {
            let segments = &path.path.segments;
            let last = segments.last()?;
            if !last.arguments.is_none() {
                return spell_container(last, names);
            }
            let first = segments.first()?.ident.unraw().to_string();
            if segments.len() > 1 {
                let is_in_module =
                    !first.starts_with(char::is_uppercase) && segments.iter().all(|it| it.arguments.is_none());
                return is_in_module.then(|| path.to_token_stream());
            }
            if !BUILT_IN.contains(&first.as_str()) {
                // `Self` and other keywords cannot name a struct.
                syn::parse_str::<Ident>(&first).ok()?;
                names.insert(first.clone());
            }
            Some(Ident::new(&first, Span::call_site()).into_token_stream())
        }
        _ => None,
    }
}

/// A generic type of the user's may have bounds that a fallback does not meet, so only the usual ones are spelled.
fn spell_container(segment: &PathSegment, names: &mut BTreeSet<String>) -> Option<TokenStream> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    let mut argument = |index| match arguments.args.iter().nth(index)? {
        GenericArgument::Type(ty) => spell(ty, names),
        _ => None,
    };
    let first = argument(0)?;
    Some(match segment.ident.to_string().as_str() {
        name if name.ends_with("Result") || name == "Json" => first,
        "Option" => quote!(::core::option::Option<#first>),
        "Arc" | "Box" => quote!(::std::boxed::Box<#first>),
        "Vec" | "VecDeque" | "HashSet" | "BTreeSet" => quote!(::std::vec::Vec<#first>),
        "HashMap" => argument(1).map(|value| quote!(::std::collections::HashMap<#first, #value>))?,
        "BTreeMap" => argument(1).map(|value| quote!(::std::collections::BTreeMap<#first, #value>))?,
        _ => return None,
    })
}
