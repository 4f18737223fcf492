//! What is written inside `#[cached(…)]`.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitBool, LitStr, Path, Result, Token, Type, bracketed, parenthesized, token};

use super::duration::Length;
use crate::template::{Template, suggestion};

const FLAGS: [&str; 2] = ["sync", "local"];

/// Each is a method of `Policy`, or for `ttl` its constructor's argument.
const LENGTHS: [&str; 12] = [
    "ttl",
    "jitter",
    "random_jitter",
    "stale",
    "refresh",
    "stale_if_error",
    "timeout",
    "soft_timeout",
    "lease",
    "load_limit",
    "negative_ttl",
    "error_ttl",
];
const EXPRESSIONS: [&str; 10] =
    ["ttl_with", "store_if", "weigh", "evict_on", "fallback", "map_err", "cache", "when", "name", "version"];
const OTHERS: [&str; 6] = ["key", "skip", "tags", "handle", "codec", "crate"];

#[derive(Default)]
pub struct Options {
    pub flags: Vec<Ident>,
    pub lengths: Vec<(Ident, Length)>,
    pub expressions: Vec<(Ident, Expr)>,
    pub key: Option<Template>,
    pub skip: Vec<Ident>,
    pub tags: Vec<TagOption>,
    pub handle: Option<Ident>,
    pub codec: Option<Type>,
    pub krate: Option<Path>,
}

pub enum TagOption {
    Template(Template),
    Typed(Box<Expr>),
}

impl Options {
    /// The token of the first of these options that is given.
    pub fn given(&self, names: &[&str]) -> Option<&Ident> {
        let lengths = self.lengths.iter().map(|(name, _)| name);
        let mut all = self.flags.iter().chain(lengths).chain(self.expressions.iter().map(|(name, _)| name));
        all.find(|given| names.iter().any(|name| given == name))
    }

    pub fn length(&self, name: &str) -> Option<&Length> {
        self.lengths.iter().find(|(given, _)| given == name).map(|(_, length)| length)
    }

    pub fn expression(&self, name: &str) -> Option<&Expr> {
        self.expressions.iter().find(|(given, _)| given == name).map(|(_, expression)| expression)
    }

    fn parse_one(&mut self, name: Ident, input: ParseStream) -> Result<()> {
        let text = name.to_string();
        let known = || FLAGS.iter().chain(&LENGTHS).chain(&EXPRESSIONS).chain(&OTHERS).copied();
        if !known().any(|option| option == text) {
            return Err(Error::new(name.span(), format!("unknown option `{name}`{}", suggestion(&text, known()))));
        }
        let has_equals = input.parse::<Option<Token![=]>>()?.is_some();
        match text.as_str() {
            flag if FLAGS.contains(&flag) => {
                if !has_equals || input.parse::<LitBool>()?.value {
                    self.flags.push(name);
                }
            }
            "skip" => self.skip.extend(list(input, |item| {
                if item.peek(LitStr) {
                    item.parse::<LitStr>()?.parse_with(Ident::parse_any)
                } else {
                    Ident::parse_any(item)
                }
            })?),
            "tags" => self.tags.extend(list(input, TagOption::parse)?),
            _ if !has_equals => {
                return Err(Error::new(name.span(), format!("this option takes a value: `{name} = …`")));
            }
            length if LENGTHS.contains(&length) => self.lengths.push((name, input.parse()?)),
            "key" => {
                let literal = input.parse().map_err(|error| {
                    Error::new(error.span(), "`key` is a template, as in `key = \"{tenant}:{id}\"`")
                })?;
                self.key = Some(Template::parse(literal)?);
            }
            "handle" => {
                self.handle =
                    Some(if input.peek(LitStr) { input.parse::<LitStr>()?.parse()? } else { input.parse()? })
            }
            "codec" => self.codec = Some(input.parse()?),
            "crate" => self.krate = Some(path(input)?),
            _ => self.expressions.push((name, input.parse()?)),
        }
        Ok(())
    }
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let (mut options, mut seen) = (Self::default(), Vec::new());
        while !input.is_empty() {
            let name = Ident::parse_any(input)
                .map_err(|error| Error::new(error.span(), "expected an option, such as `ttl = \"45s\"`"))?;
            if seen.contains(&name) && name != "skip" && name != "tags" {
                return Err(Error::new(name.span(), format!("`{name}` is given twice")));
            }
            seen.push(name.clone());
            options.parse_one(name, input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl Parse for TagOption {
    fn parse(input: ParseStream) -> Result<Self> {
        let ahead = input.fork();
        if ahead.parse::<LitStr>().is_ok() && (ahead.is_empty() || ahead.peek(Token![,])) {
            return Template::parse(input.parse()?).map(Self::Template);
        }
        input.parse().map(Self::Typed)
    }
}

/// `(a, b)`, `[a, b]` or one item.
fn list<T>(input: ParseStream, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
    let items;
    if input.peek(token::Paren) {
        parenthesized!(items in input);
    } else if input.peek(token::Bracket) {
        bracketed!(items in input);
    } else {
        return Ok(vec![item(input)?]);
    }
    Ok(Punctuated::<T, Token![,]>::parse_terminated_with(&items, item)?.into_iter().collect())
}

/// Bare, or in quotes as serde writes it.
pub fn path(input: ParseStream) -> Result<Path> {
    if input.peek(LitStr) { input.parse::<LitStr>()?.parse() } else { input.parse() }
}
