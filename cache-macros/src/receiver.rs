//! Gives `self` another name, for a body that uses a copy of it. `let` cannot bind `self`.

use proc_macro2::{Delimiter, Group, Ident, Literal, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::LitStr;

use crate::tokens::{is_ident, is_punct};

/// The macros whose first lone string is a format string. In any other, `"{self}"` may be plain text.
const FORMATTING_MACROS: [&str; 25] = [
    "format",
    "format_args",
    "print",
    "println",
    "eprint",
    "eprintln",
    "write",
    "writeln",
    "panic",
    "todo",
    "unimplemented",
    "unreachable",
    "assert",
    "debug_assert",
    "anyhow",
    "eyre",
    "bail",
    "ensure",
    "trace",
    "debug",
    "info",
    "warn",
    "error",
    "event",
    "log",
];

/// These have one after their two operands.
const COMPARING_MACROS: [&str; 4] = ["assert_eq", "assert_ne", "debug_assert_eq", "debug_assert_ne"];

/// Replaces the value `self`, but not the path `self::`, an import, a tracing field `self = …`, or the `self`
/// of a nested function.
pub fn replace_self(body: TokenStream, replacement: &Ident) -> TokenStream {
    let tokens = Vec::from_iter(body);
    let mut in_item = false;
    let mut replaced = TokenStream::new();
    for (at, token) in tokens.iter().enumerate() {
        let next = tokens.get(at + 1);
        let is_name_only = matches!(next, Some(TokenTree::Punct(next))
            if next.as_char() == ':' || (next.as_char() == '=' && next.spacing() == Spacing::Alone));
        replaced.extend([match token {
            _ if in_item => {
                let is_body = matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
                in_item = !is_body && !is_punct(token, ';');
                token.clone()
            }
            _ if is_ident(token, "fn") => {
                in_item = matches!(next, Some(TokenTree::Ident(_)));
                token.clone()
            }
            _ if is_ident(token, "use") => {
                in_item = !next.is_some_and(|next| is_punct(next, '<'));
                token.clone()
            }
            TokenTree::Ident(ident) if ident == "self" && !is_name_only => {
                Ident::new(&replacement.to_string(), replacement.span().located_at(ident.span())).into()
            }
            TokenTree::Group(group) => {
                let mut inside = replace_self(group.stream(), replacement);
                if let Some(operands) = operands_before_format(&tokens[..at]) {
                    inside = replace_in_format(inside, operands, replacement);
                }
                let mut copy = Group::new(group.delimiter(), inside);
                copy.set_span(group.span());
                copy.into()
            }
            _ => token.clone(),
        }]);
    }
    replaced
}

/// If the tokens end in the name of a macro that formats: how many of its arguments cannot be the format string.
fn operands_before_format(before: &[TokenTree]) -> Option<usize> {
    let [.., name, bang] = before else { return None };
    let is_one_of = |names: &[&str]| is_punct(bang, '!') && names.iter().any(|known| is_ident(name, known));
    if is_one_of(&COMPARING_MACROS) { Some(2) } else { is_one_of(&FORMATTING_MACROS).then_some(0) }
}

fn replace_in_format(arguments: TokenStream, operands: usize, replacement: &Ident) -> TokenStream {
    let mut tokens = Vec::from_iter(arguments);
    let names_self = |argument: &[TokenTree]| matches!(argument, [name, equals, ..] if is_ident(name, "self") && is_punct(equals, '='));
    if tokens.split(|token| is_punct(token, ',')).skip(operands + 1).any(names_self) {
        return tokens.into_iter().collect();
    }
    let format = tokens.split_mut(|token| is_punct(token, ',')).skip(operands).find_map(|argument| match argument {
        [TokenTree::Literal(literal)] => Some(literal),
        _ => None,
    });
    if let Some(literal) = format
        && let Ok(text) = syn::parse2::<LitStr>(literal.to_token_stream()).map(|text| text.value())
        && text.contains("{self")
    {
        let rename = |part: &str| {
            part.replace("{self}", &format!("{{{replacement}}}")).replace("{self:", &format!("{{{replacement}:"))
        };
        let renamed = Vec::from_iter(text.split("{{").map(rename)).join("{{");
        let span = literal.span();
        *literal = Literal::string(&renamed);
        literal.set_span(span);
    }
    tokens.into_iter().collect()
}
