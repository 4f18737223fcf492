//! A hash of the code that decides a function's values. It is the same whatever the comments and the layout.
//!
//! How it is worked out is part of the stored format: a change here empties every user's cache.

use std::hash::Hasher;

use fnv::FnvHasher;
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Lit, Stmt, Token, parse_quote};

use super::plan::Plan;
use crate::tokens::{is_ident, is_punct};

/// The function's name and attributes are left out, and so are the options that do not decide what is stored.
pub fn of(plan: &Plan) -> u64 {
    let (options, function) = (&plan.options, &plan.function);
    let (inputs, generics) = (&function.signature.inputs, &function.signature.generics);
    let (output, bounds) = (&function.output, &generics.where_clause);
    let key = options.key.as_ref().map(|key| &key.value.literal);
    let skipped = function.bindings().map(|(name, _)| name).filter(|name| options.skips(name));
    let codec = options.codec.as_ref().map(|codec| &codec.value);
    let closures = [&options.tags_with, &options.store_if, &options.ttl_with]
        .map(|option| option.as_ref().map(|closure| canonical(closure.value.to_token_stream())));
    let body = canonical(function.body.stream());
    let mut hasher = FnvHasher::default();
    let code = quote!((#generics) (#inputs) (#output) (#bounds) (#key) (#(#skipped)*) (#codec) #((#closures))* #body);
    write(code, &mut hasher);
    hasher.finish()
}

/// A body that does not parse is hashed as it is. The compiler reports it.
fn canonical(statements: TokenStream) -> TokenStream {
    let Ok(mut block) = syn::parse2::<Block>(Group::new(Delimiter::Brace, statements.clone()).into_token_stream())
    else {
        return statements;
    };
    Canonical.visit_block_mut(&mut block);
    block.into_token_stream()
}

/// Undoes what rustfmt does to an expression when it no longer fits on a line.
struct Canonical;

impl VisitMut for Canonical {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        visit_mut::visit_expr_mut(self, expression);
        match expression {
            Expr::Closure(closure) => without_braces(&mut closure.body),
            Expr::Match(choice) => {
                for arm in &mut choice.arms {
                    without_braces(&mut arm.body);
                    arm.comma = Some(Default::default());
                }
            }
            // This is the one trailing comma that means something, and `write` drops them all.
            Expr::Tuple(tuple) if tuple.elems.len() == 1 => tuple.elems.push(parse_quote!(_)),
            _ => {}
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        visit_mut::visit_stmt_mut(self, statement);
        if let Stmt::Expr(Expr::Return(_) | Expr::Break(_) | Expr::Continue(_), semicolon) = statement {
            *semicolon = None;
        }
    }

    /// rustfmt lays out a macro's arguments too, if they are expressions.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        if let Ok(mut arguments) = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(call.tokens.clone()) {
            arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            call.tokens = arguments.into_token_stream();
        }
    }
}

fn without_braces(body: &mut Expr) {
    while let Expr::Block(block) = body
        && block.attrs.is_empty()
        && block.label.is_none()
    {
        *body = match block.block.stmts.as_slice() {
            [Stmt::Expr(only, None)] => only.clone(),
            [Stmt::Macro(only)] if only.semi_token.is_none() => Expr::Verbatim(only.to_token_stream()),
            _ => return,
        };
    }
}

fn write(tokens: TokenStream, hasher: &mut FnvHasher) {
    let tokens = Vec::from_iter(tokens);
    let mut rest = tokens.as_slice();
    while let [token, after @ ..] = rest {
        rest = after;
        if let Some(after) = after_doc_comment(after).filter(|_| is_punct(token, '#')) {
            rest = after;
            continue;
        }
        let text = match token {
            _ if is_punct(token, ',') && after.first().is_none_or(|next| is_punct(next, '>')) => continue,
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Parenthesis => ("(", ")"),
                    Delimiter::Brace => ("{", "}"),
                    Delimiter::Bracket => ("[", "]"),
                    Delimiter::None => ("", ""),
                };
                hasher.write(open.as_bytes());
                write(group.stream(), hasher);
                hasher.write(close.as_bytes());
                continue;
            }
            // A string may be raw, or broken over lines with a backslash.
            TokenTree::Literal(literal) => match Lit::new(literal.clone()) {
                Lit::Str(text) => format!("\"{}", text.value()),
                _ => literal.to_string(),
            },
            other => other.to_string(),
        };
        hasher.write(text.as_bytes());
        // No text has this byte, so two tokens cannot run together.
        hasher.write(&[0xff]);
    }
}

/// A doc comment reaches a macro as an attribute. Given what follows a `#`, this gives what follows that attribute.
fn after_doc_comment(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let (attribute, rest) = match tokens {
        [bang, TokenTree::Group(attribute), rest @ ..] if is_punct(bang, '!') => (attribute, rest),
        [TokenTree::Group(attribute), rest @ ..] => (attribute, rest),
        _ => return None,
    };
    is_ident(&attribute.stream().into_iter().next()?, "doc").then_some(rest)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::validate::validate;
    use super::*;
    use crate::function::Function;

    fn hash((options, function): (&str, &str)) -> u64 {
        let function = Function::parse(function.parse().unwrap(), "").unwrap();
        of(&validate(syn::parse_str(&format!("ttl = \"1h\", {options}")).unwrap(), function).unwrap())
    }

    #[test]
    fn comments_and_layout_do_not_count() {
        let short = r#"async fn f(a: u8, b: Map<u8, u8>) -> u8 {
            let c = g(|x| x + 1, S { a }, "one two"); m!(|y| n!(y), &a);
            match a { 0 => h(), 1 => return 2, _ => { i(); j() } }
        }"#;
        let long = r#"/// Renamed, and documented.
        #[inline]
        pub async fn other(
            a: u8, // The first.
            b: Map<
                u8,
                u8,
            >,
        ) -> u8 {
            /// A doc comment in the wrong place.
            let c = g(
                |x| { x+1 },
                S { a, },
                "one \
                 two",
            ); /* Why. */
            m!(|y| { n!(y) }, & a,);
            match a {
                0 => { h() }
                1 => { return 2; }
                _ => { i(); j() },
            }
        }"#;
        assert_eq!(hash(("", short)), hash(("sync, jitter = \"1s\"", long)));
    }

    #[test]
    fn whatever_may_change_a_value_counts() {
        let functions = [
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a  b\", a - b) }"),
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", b - a) }"),
            ("", "async fn f(b: u8, a: u8) -> u8 { q(\"a b\", a - b) }"),
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", (a - b)) }"),
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", (a - b,)) }"),
            ("", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b); }"),
            ("skip(a)", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
            ("skip(b)", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
            ("key = \"{b}:{a}\"", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
            ("store_if = |v| *v > 0", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
            ("tags_with = |v| *v > 0", "async fn f(a: u8, b: u8) -> u8 { q(\"a b\", a - b) }"),
        ];
        assert_eq!(BTreeSet::from(functions.map(hash)).len(), functions.len());
    }
}
