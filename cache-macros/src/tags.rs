//! A list of tags in an attribute, such as `"product:{id}", Category { id }`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Expr, Ident, LitStr, Result, Token};

use crate::function::Function;
use crate::hygiene::hygienic;
use crate::template::{Piece, Template};
use crate::tokens::mentions;

pub enum Tag {
    /// A string whose placeholders name the function's parameters.
    Template(Template),
    /// A value that implements `cache_core::Tag`.
    Value(Box<Expr>),
}

impl Parse for Tag {
    fn parse(input: ParseStream) -> Result<Self> {
        // A string may also begin an expression, as in `"a".to_owned()`.
        let ahead = input.fork();
        let is_only_string = ahead.parse::<LitStr>().is_ok() && (ahead.is_empty() || ahead.peek(Token![,]));
        if is_only_string {
            return Template::parse(input.parse()?).map(Self::Template);
        }
        input.parse().map(Self::Value)
    }
}

impl Tag {
    /// A template's text, with only the parameter's name in each placeholder.
    pub fn outline(&self) -> Option<String> {
        let Self::Template(template) = self else { return None };
        let text_of = |piece: &Piece| match piece {
            Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
            Piece::Placeholder(placeholder) => format!("{{{}}}", placeholder.root),
        };
        Some(template.pieces.iter().map(text_of).collect())
    }

    pub fn uses(&self, parameter: &Ident) -> bool {
        match self {
            Self::Template(template) => template.placeholders().any(|placeholder| *parameter == placeholder.root),
            Self::Value(value) => mentions(value, parameter),
        }
    }
}

/// Tags whose templates are known to name only parameters that exist.
pub struct CheckedTags(Vec<CheckedTag>);

struct CheckedTag {
    /// A loop for each value that may be a list, outermost first.
    loops: Vec<Loop>,
    /// The statement in the innermost loop.
    add: TokenStream,
}

struct Loop {
    item: Ident,
    over: TokenStream,
    /// Whether the item is written into the tag, and not only looked into.
    is_written: bool,
}

impl CheckedTags {
    pub fn new(tags: &[Tag], function: &Function) -> Result<Self> {
        let mut checked = Vec::new();
        for tag in tags {
            checked.push(match tag {
                Tag::Value(value) => CheckedTag::of_value(value),
                Tag::Template(template) => CheckedTag::of_template(template, function)?,
            });
        }
        Ok(Self(checked))
    }

    pub fn with_tables(mut self, tables: &[LitStr]) -> Self {
        self.0.extend(
            tables.iter().map(|table| CheckedTag { loops: Vec::new(), add: hygienic!(tags.add_table(#table);) }),
        );
        self
    }

    /// An expression that collects the tags from the function's arguments. `collector` is
    /// `EntryTags` or `WriteTags` of `private`, the path of `cache_core::__private`.
    pub fn expand(&self, private: &TokenStream, collector: &TokenStream) -> TokenStream {
        let mut statements = TokenStream::new();
        for CheckedTag { loops, add } in &self.0 {
            let mut statement = add.clone();
            for (depth, Loop { item, over, is_written }) in loops.iter().enumerate().rev() {
                // Several lists multiply, so the loops must not run on once the limit is passed.
                let stop = (depth + 1 < loops.len()).then(|| {
                    hygienic!(if tags.is_full() {
                        break;
                    })
                });
                let items = if *is_written { hygienic!(__values) } else { hygienic!(__items) };
                statement = hygienic!(for #item in (&&&#private::Each(&#over)).#items() { #stop #statement });
            }
            statements.extend(statement);
        }
        hygienic!({
            #[allow(unused_imports)]
            use #private::each::*;
            #[allow(unused_mut)]
            let mut tags = #private::#collector::default();
            #statements
            tags.finish()
        })
    }
}

impl CheckedTag {
    fn of_value(value: &Expr) -> Self {
        let at = value.span();
        let item = item_name(0, at);
        let add = hygienic!(@at => tags.add(#item););
        Self { loops: vec![Loop { item, over: quote!((#value)), is_written: false }], add }
    }

    fn of_template(template: &Template, function: &Function) -> Result<Self> {
        let at = template.literal.span();
        let mut loops: Vec<Loop> = Vec::new();
        // A list that is named twice, as in "{post.author}:{post.id}", gives both the same item.
        let mut each = |over: TokenStream, is_written: bool| {
            let is_same = |other: &Loop| other.over.to_string() == over.to_string() && other.is_written == is_written;
            let existing = loops.iter().position(is_same);
            let index = existing.unwrap_or(loops.len());
            if existing.is_none() {
                loops.push(Loop { item: item_name(index, at), over, is_written });
            }
            loops[index].item.to_token_stream()
        };
        let arguments = template.format_arguments_with(|placeholder| {
            let mut value = function.argument(&placeholder.root, at)?;
            for field in &placeholder.fields {
                let owner = each(value, false);
                value = quote!(#owner.#field);
            }
            // A list can have `Debug` or `LowerHex` of its own, and then it is one value.
            Ok(if placeholder.uses_display() { each(value, true) } else { value })
        })?;
        Ok(Self { loops, add: hygienic!(tags.add_text(::core::format_args!(#arguments));) })
    }
}

fn item_name(index: usize, at: Span) -> Ident {
    format_ident!("item_{index}", span = Span::mixed_site().located_at(at))
}
