//! Reads what is written inside `#[invalidates(…)]`: tags, and options among them.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Path, Result, Token, token};

use crate::suggestion::suggestion;
use crate::syntax::{bare_or_quoted, list};
use crate::tags::Tag;

const OPTIONS: [&str; 4] = ["tags", "tags_with", "cache", "crate"];

#[derive(Default)]
pub struct Options {
    pub tags: Vec<Tag>,
    pub tags_with: Option<Expr>,
    pub cache: Option<Expr>,
    pub krate: Option<Path>,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            if is_at_option(input) {
                options.read_option(input)?;
            } else {
                options.tags.push(input.parse()?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        if options.tags.is_empty() && options.tags_with.is_none() {
            let message = "say what the function invalidates, as in `#[invalidates(\"article:{id}\", \"articles\")]`";
            return Err(Error::new(Span::call_site(), message));
        }
        Ok(options)
    }
}

impl Options {
    fn read_option(&mut self, input: ParseStream) -> Result<()> {
        let name = Ident::parse_any(input)?;
        input.parse::<Option<Token![=]>>()?;
        let is_repeated = match name.to_string().as_str() {
            "tags" => {
                self.tags.extend(list(input, Tag::parse)?);
                false
            }
            "tags_with" => self.tags_with.replace(input.parse()?).is_some(),
            "cache" => self.cache.replace(input.parse()?).is_some(),
            "crate" => self.krate.replace(bare_or_quoted(input)?).is_some(),
            unknown => {
                let hint = suggestion(unknown, OPTIONS);
                return Err(Error::new(name.span(), format!("unknown option `{name}`{hint}")));
            }
        };
        if is_repeated {
            return Err(Error::new(name.span(), format!("`{name}` is given twice")));
        }
        Ok(())
    }
}

/// `name = …`, or `tags(…)` as `#[cached]` has it. Anything else is a tag.
fn is_at_option(input: ParseStream) -> bool {
    let ahead = input.fork();
    let Ok(name) = Ident::parse_any(&ahead) else { return false };
    ahead.peek(Token![=]) || (name == "tags" && ahead.peek(token::Paren))
}
