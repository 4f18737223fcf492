//! Writes the check of whether a skipped argument is in a database transaction.

use proc_macro2::TokenStream;
use quote::quote;
use syn::spanned::Spanned;
use syn::{Ident, Type};

use super::plan::Plan;
use crate::capture::ungrouped;
use crate::function::Parameter;
use crate::hygiene::hygienic;
use crate::tokens::mentions_in_text;

/// A parameter of one of these types does not compile unless it can be asked. Other connections, whose names say too
/// little, are found when the program runs.
const CONNECTIONS: [&str; 11] = [
    "PgConnection",
    "MySqlConnection",
    "MysqlConnection",
    "SqliteConnection",
    "AnyConnection",
    "PoolConnection",
    "AsyncPgConnection",
    "AsyncMysqlConnection",
    "tokio_postgres::Client",
    "postgres::Client",
    "rusqlite::Connection",
];

/// An expression of the type `Option<Transaction>`, or `None` if the body uses no skipped parameter of these.
pub fn check(plan: &Plan, is_in_scope: impl Fn(&Parameter) -> bool) -> Option<TokenStream> {
    let private = plan.private();
    let mut skipped = plan
        .function
        .bindings()
        .filter(|(name, parameter)| plan.options.skips(name) && is_in_scope(parameter))
        .peekable();
    skipped.peek()?;
    let body = plan.function.body.to_string();
    let used = skipped.filter(|(name, _)| mentions_in_text(&body, name));
    let checks = Vec::from_iter(used.map(|(name, parameter)| check_one(&private, name, parameter)));
    (!checks.is_empty()).then(|| {
        hygienic!({
            use #private::transaction_probes::*;
            let found = ::core::option::Option::<#private::Transaction>::None;
            #(#checks)*
            found
        })
    })
}

fn check_one(private: &TokenStream, name: &Ident, parameter: &Parameter) -> TokenStream {
    let ty = parameter.plain_name().map(|_| ungrouped(&parameter.ty));
    let (reference, referent) = match ty {
        Some(Type::Reference(to)) if to.mutability.is_some() => (hygienic!(&mut *#name), Some(&*to.elem)),
        Some(Type::Reference(to)) => (hygienic!(&*#name), Some(&*to.elem)),
        _ if parameter.mutability(name).is_some() => (hygienic!(&mut #name), ty),
        _ => (hygienic!(&#name), ty),
    };
    let must_ask = referent.filter(|ty| is_connection(ty));
    let must_ask = must_ask.map(|ty| hygienic!(@ty.span() => #private::must_ask(&*argument, &asking);));
    let cfgs = &parameter.cfgs;
    let check = hygienic!({
        static __SKIPPED: #private::Skipped = #private::Skipped::new();
        let argument = #reference;
        let asking = (&&&#private::argument(&*argument)).__asking();
        #must_ask
        found.or(asking.__transaction(argument, &__SKIPPED))
    });
    let found = hygienic!(found);
    quote!(#(#cfgs)* let #found = #check;)
}

fn is_connection(ty: &Type) -> bool {
    let Type::Path(path) = ungrouped(ty) else { return false };
    let segments = Vec::from_iter(path.path.segments.iter().map(|segment| segment.ident.to_string()));
    CONNECTIONS.contains(&segments.join("::").as_str())
        || segments.last().is_some_and(|last| CONNECTIONS.contains(&last.as_str()))
}
