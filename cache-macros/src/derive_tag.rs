//! `#[derive(Tag)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Data, DeriveInput, Error, LitStr, Member, Path, Result, Token, parse_quote};

use crate::suggestion::suggestion;
use crate::template::Template;

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "`Tag` can be derived for a struct; declare one per tag"));
    };
    let missing = || Error::new_spanned(&input.ident, "add the tag's text: `#[tag(\"product:{id}\")]`");
    let attribute = input.attrs.iter().find(|attribute| attribute.path().is_ident("tag")).ok_or_else(missing)?;
    let (literal, krate) = attribute.parse_args_with(parse_arguments)?;
    let template = Template::parse(literal)?;

    let name_of = |member: &Member| match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    };
    let fields: Vec<_> = data.fields.members().map(|member| (name_of(&member), member)).collect();
    let arguments = template.format_arguments(|root| {
        let member = fields.iter().find(|(name, _)| name == root).map(|(_, member)| quote!(self.#member));
        member.ok_or_else(|| {
            let hint = suggestion(root, fields.iter().map(|(name, _)| name.as_str()));
            Error::new(template.literal.span(), format!("there is no field `{root}`{hint}"))
        })
    })?;
    let is_in_tag = |name: &str| template.placeholders().any(|placeholder| placeholder.root == name);
    if let Some((name, member)) = fields.iter().find(|(name, _)| !is_in_tag(name)) {
        return Err(Error::new_spanned(
            member.to_token_stream(),
            format!("`{name}` is not in the tag; add `{{{name}}}` to its text"),
        ));
    }

    let mut generics = input.generics.clone();
    for parameter in input.generics.type_params().map(|parameter| &parameter.ident) {
        generics.make_where_clause().predicates.push(parse_quote!(#parameter: ::core::fmt::Display));
    }
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics #krate::Tag for #name #type_generics #where_clause {
            fn text(&self) -> ::std::borrow::Cow<'_, ::core::primitive::str> {
                ::std::borrow::Cow::Owned(::std::fmt::format(::core::format_args!(#arguments)))
            }
        }
    })
}

/// Reads `"template"` or `"template", crate = path`.
fn parse_arguments(input: ParseStream) -> Result<(LitStr, Path)> {
    let literal = input.parse()?;
    if input.parse::<Option<Token![,]>>()?.is_none() || input.is_empty() {
        return Ok((literal, parse_quote!(::cache_core)));
    }
    input.parse::<Token![crate]>()?;
    input.parse::<Token![=]>()?;
    Ok((literal, input.parse()?))
}
