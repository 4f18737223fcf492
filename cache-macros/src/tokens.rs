//! Searches and rewrites of raw tokens, which also work on a half-typed body and inside macros.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;

/// Whether `is_match` accepts the tokens from some position on, at any depth of nesting.
pub fn contains(tokens: TokenStream, is_match: &impl Fn(&[TokenTree]) -> bool) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    (0..tokens.len()).any(|at| match &tokens[at] {
        _ if is_match(&tokens[at..]) => true,
        TokenTree::Group(group) => contains(group.stream(), is_match),
        _ => false,
    })
}

/// Whether one of the tokens is this name or keyword.
pub fn has_word(tokens: &impl ToTokens, word: &str) -> bool {
    contains(tokens.to_token_stream(), &|rest| is_ident(&rest[0], word))
}

pub fn mentions(tokens: &impl ToTokens, name: &Ident) -> bool {
    has_word(tokens, &name.to_string())
}

/// Like [`mentions`], but for source text, so it also finds a name inside a format string.
pub fn mentions_in_text(text: &str, name: &Ident) -> bool {
    let name = name.unraw().to_string();
    text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

/// Whether the name occurs as a variable or a format string's placeholder, and not just as a field or method.
pub fn names_variable(code: TokenStream, name: &Ident) -> bool {
    let tokens = Vec::from_iter(code);
    let placeholders = [format!("{{{}}}", name.unraw()), format!("{{{}:", name.unraw())];
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Group(group) => names_variable(group.stream(), name),
        TokenTree::Literal(literal) => placeholders.iter().any(|text| literal.to_string().contains(text)),
        TokenTree::Ident(ident) if ident == name => {
            let dots_before = tokens[..at].iter().rev().take_while(|token| is_punct(token, '.')).count();
            let is_label = tokens.get(at + 1).is_some_and(|next| is_punct(next, ':'));
            dots_before != 1 && !is_label
        }
        _ => false,
    })
}

pub fn is_ident(token: &TokenTree, name: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == name)
}

pub fn is_punct(token: &TokenTree, c: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == c)
}

/// Whether the body calls `name(…)`, `Self::name(…)` or `self.name(…)`.
pub fn calls(body: TokenStream, name: &Ident) -> bool {
    let tokens: Vec<_> = body.into_iter().collect();
    let text = name.to_string();
    tokens.iter().enumerate().any(|(at, token)| match (token, &tokens[..at]) {
        (TokenTree::Group(group), _) => calls(group.stream(), name),
        _ if !is_ident(token, &text) || !matches!(tokens.get(at + 1), Some(TokenTree::Group(_))) => false,
        (_, [.., receiver, dot]) if is_punct(dot, '.') => is_ident(receiver, "self"),
        (_, [.., owner, first, second]) if is_punct(first, ':') && is_punct(second, ':') => is_ident(owner, "Self"),
        _ => true,
    })
}
