//! `#[derive(CacheKey)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields, Ident, Path, Result, Type, parse_quote};

use crate::syntax::bare_or_quoted;
use crate::tokens::{has_word, mentions};

/// What `#[cache_key(…)]` says about a field.
enum Treatment {
    Keyed,
    Skipped,
    With(Path),
}

/// A struct, or one variant of an enum.
struct Variant<'a> {
    /// `Self` or `Self::Variant`.
    path: TokenStream,
    /// `Type` or `Type::Variant`.
    name: String,
    fields: &'a Fields,
}

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let krate = crate_path(&input.attrs)?;
    let key = Ident::new("key", Span::mixed_site());

    let mut arms = Vec::new();
    let mut keyed_types = Vec::new();
    for variant in variants(input)? {
        arms.push(match_arm(&variant, &key, &mut keyed_types)?);
    }

    let mut generics = input.generics.clone();
    for parameter in input.generics.type_params().map(|parameter| &parameter.ident) {
        for ty in keyed_types.iter().filter(|ty| mentions(ty, parameter)) {
            // A bound on a field that contains this type would be circular.
            let is_recursive = mentions(ty, name) || has_word(ty, "Self");
            let bounded = if is_recursive { parameter.to_token_stream() } else { ty.to_token_stream() };
            generics.make_where_clause().predicates.push(parse_quote!(#bounded: #krate::CacheKey));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    // A match with no arms needs the empty enum itself, and not a reference to it.
    let matched = if arms.is_empty() { quote!(*self) } else { quote!(self) };
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics #krate::CacheKey for #name #type_generics #where_clause {
            #[inline]
            fn write_key(&self, #key: &mut #krate::KeyWriter) {
                match #matched { #(#arms)* }
            }
        }
    })
}

fn variants(input: &DeriveInput) -> Result<Vec<Variant<'_>>> {
    let type_name = input.ident.unraw();
    match &input.data {
        Data::Struct(data) => {
            Ok(vec![Variant { path: quote!(Self), name: type_name.to_string(), fields: &data.fields }])
        }
        Data::Enum(data) => {
            let mut variants = Vec::new();
            for syn::Variant { attrs, ident, fields, .. } in &data.variants {
                if let Some(misplaced) = cache_key_attributes(attrs).next() {
                    return Err(Error::new_spanned(misplaced, "`#[cache_key]` goes on a variant's fields"));
                }
                let name = format!("{type_name}::{}", ident.unraw());
                variants.push(Variant { path: quote!(Self::#ident), name, fields });
            }
            Ok(variants)
        }
        Data::Union(_) => Err(Error::new_spanned(&input.ident, "a union cannot be part of a cache key")),
    }
}

/// The arm that writes one variant. Adds the types that must implement `CacheKey` to `keyed_types`.
fn match_arm<'a>(variant: &Variant<'a>, key: &Ident, keyed_types: &mut Vec<&'a Type>) -> Result<TokenStream> {
    let Variant { path, name, fields } = variant;
    let mut shape = name.clone();
    let mut bindings = Vec::new();
    let mut writes = Vec::new();
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        let binding = format_ident!("field_{index}", span = Span::mixed_site().located_at(field.ty.span()));
        writes.push(match treatment(field)? {
            Treatment::Skipped => continue,
            Treatment::With(write) => quote!(#key.group(|#key| #write(#binding, #key));),
            Treatment::Keyed => {
                keyed_types.push(&field.ty);
                quote_spanned!(field.ty.span()=> #key.push(#binding);)
            }
        });
        shape += &format!(",{}", field.ident.as_ref().map(|name| name.unraw().to_string()).unwrap_or_default());
        bindings.push(quote!(#member: #binding));
    }
    let shape = fnv1a(&shape);
    Ok(quote!(#path { #(#bindings,)* .. } => { #key.__shape(#shape); #(#writes)* }))
}

/// The names of type and fields are in the key, so a release that swaps two fields or reorders
/// variants cannot read the old one's entries as its own. The hash is part of the stored format.
fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

fn cache_key_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cache_key"))
}

fn treatment(field: &Field) -> Result<Treatment> {
    let mut treatment = Treatment::Keyed;
    for attribute in cache_key_attributes(&field.attrs) {
        attribute.parse_nested_meta(|meta| {
            treatment = match treatment {
                Treatment::Keyed if meta.path.is_ident("skip") => Treatment::Skipped,
                Treatment::Keyed if meta.path.is_ident("with") => Treatment::With(bare_or_quoted(meta.value()?)?),
                _ => return Err(meta.error("expected one of `skip` and `with = path`")),
            };
            Ok(())
        })?;
    }
    Ok(treatment)
}

fn crate_path(attributes: &[Attribute]) -> Result<Path> {
    let mut krate = parse_quote!(::cache_core);
    for attribute in cache_key_attributes(attributes) {
        attribute.parse_nested_meta(|meta| {
            if !meta.path.is_ident("crate") {
                return Err(meta.error("expected `crate = path`; `skip` and `with` go on fields"));
            }
            krate = bare_or_quoted(meta.value()?)?;
            Ok(())
        })?;
    }
    Ok(krate)
}
