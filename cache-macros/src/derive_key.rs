use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields, Ident, Path, Result, Type, parse_quote};

use crate::cached::tokens::mentions;

enum Treatment {
    Keyed,
    Skipped,
    With(Path),
}

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let (name, krate, key) = (&input.ident, crate_path(&input.attrs)?, Ident::new("key", Span::mixed_site()));
    let forms: Vec<_> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), name.unraw().to_string(), &data.fields)],
        Data::Enum(data) => {
            if let Some(misplaced) = data.variants.iter().flat_map(|variant| ours(&variant.attrs)).next() {
                return Err(Error::new_spanned(misplaced, "`#[cache_key]` goes on a variant's fields"));
            }
            let variants = data.variants.iter().map(|variant| (&variant.ident, &variant.fields));
            variants
                .map(|(variant, fields)| {
                    (quote!(Self::#variant), format!("{}::{}", name.unraw(), variant.unraw()), fields)
                })
                .collect()
        }
        Data::Union(_) => return Err(Error::new_spanned(name, "a union cannot be part of a cache key")),
    };

    let (mut arms, mut keyed_types) = (Vec::new(), Vec::new());
    for (path, shape, fields) in forms {
        arms.push(arm(&path, shape, fields, &key, &mut keyed_types)?);
    }

    let mut generics = input.generics.clone();
    for parameter in input.generics.type_params().map(|parameter| &parameter.ident) {
        for ty in keyed_types.iter().filter(|ty| mentions(ty.to_token_stream(), parameter)) {
            // A bound on a field that contains this type would be circular.
            let is_recursive =
                mentions(ty.to_token_stream(), name) || mentions(ty.to_token_stream(), &format_ident!("Self"));
            let bounded = if is_recursive { parameter.to_token_stream() } else { ty.to_token_stream() };
            generics.make_where_clause().predicates.push(parse_quote!(#bounded: #krate::CacheKey));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let scrutinee = if arms.is_empty() { quote!(*self) } else { quote!(self) };
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics #krate::CacheKey for #name #type_generics #where_clause {
            #[inline]
            fn write_key(&self, #key: &mut #krate::KeyWriter) {
                match #scrutinee { #(#arms)* }
            }
        }
    })
}

fn arm<'a>(
    path: &TokenStream,
    mut shape: String,
    fields: &'a Fields,
    key: &Ident,
    keyed_types: &mut Vec<&'a Type>,
) -> Result<TokenStream> {
    let (mut bindings, mut writes) = (Vec::new(), Vec::new());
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

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cache_key"))
}

fn treatment(field: &Field) -> Result<Treatment> {
    let mut treatment = Treatment::Keyed;
    for attribute in ours(&field.attrs) {
        attribute.parse_nested_meta(|meta| {
            treatment = match treatment {
                Treatment::Keyed if meta.path.is_ident("skip") => Treatment::Skipped,
                Treatment::Keyed if meta.path.is_ident("with") => {
                    Treatment::With(crate::cached::options::path(meta.value()?)?)
                }
                _ => return Err(meta.error("expected one of `skip` and `with = path`")),
            };
            Ok(())
        })?;
    }
    Ok(treatment)
}

fn crate_path(attributes: &[Attribute]) -> Result<Path> {
    let mut krate = parse_quote!(::cache_core);
    for attribute in ours(attributes) {
        attribute.parse_nested_meta(|meta| {
            if !meta.path.is_ident("crate") {
                return Err(meta.error("expected `crate = path`; `skip` and `with` go on fields"));
            }
            krate = crate::cached::options::path(meta.value()?)?;
            Ok(())
        })?;
    }
    Ok(krate)
}
