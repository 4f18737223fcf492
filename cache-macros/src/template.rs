//! Templates such as `"product:{self.tenant}:{id}"`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, LitStr, Member, Result};

pub struct Template {
    pub literal: LitStr,
    pub pieces: Vec<Piece>,
}

pub enum Piece {
    Text(String),
    Placeholder(Placeholder),
}

/// `{root.field.0:format}`
pub struct Placeholder {
    pub root: String,
    pub fields: Vec<Member>,
    pub format: Option<String>,
}

impl Placeholder {
    /// The expression `root.field.0`, given the one for `root`.
    pub fn access(&self, root: &TokenStream) -> TokenStream {
        let fields = &self.fields;
        quote!(#root #(.#fields)*)
    }

    /// False for a format that names another trait, as `{id:?}` and `{id:08x}` do.
    pub fn uses_display(&self) -> bool {
        let names_trait = |format: &String| format.trim_end().ends_with(['?', 'x', 'X', 'o', 'b', 'e', 'E', 'p']);
        !self.format.as_ref().is_some_and(names_trait)
    }
}

impl Template {
    pub fn parse(literal: LitStr) -> Result<Self> {
        let source = literal.value();
        let mut pieces = Vec::new();
        let mut text = String::new();
        let unmatched = |brace| {
            Error::new(literal.span(), format!("unmatched `{brace}`; write `{brace}{brace}` for the character"))
        };
        let mut rest = source.as_str();
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            text.push_str(&rest[..at]);
            // A doubled brace stands for the character.
            if let Some(after) = after.strip_prefix(brace) {
                text.push_str(brace);
                rest = after;
                continue;
            }
            let (placeholder, after) =
                after.split_once('}').filter(|_| brace == "{").ok_or_else(|| unmatched(brace))?;
            pieces.push(Piece::Text(std::mem::take(&mut text)));
            pieces.push(Piece::Placeholder(parse_placeholder(placeholder, &literal)?));
            rest = after;
        }
        pieces.push(Piece::Text(text + rest));
        Ok(Self { literal, pieces })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces
            .iter()
            .filter_map(|piece| if let Piece::Placeholder(placeholder) = piece { Some(placeholder) } else { None })
    }

    /// The arguments of a `format!` that fills the template. `resolve` gives the expression for a placeholder's root.
    pub fn format_arguments(&self, resolve: impl Fn(&str) -> Result<TokenStream>) -> Result<TokenStream> {
        self.format_arguments_with(|placeholder| Ok(placeholder.access(&resolve(&placeholder.root)?)))
    }

    /// The same, where `value_of` gives the expression for a whole placeholder.
    pub fn format_arguments_with(
        &self,
        mut value_of: impl FnMut(&Placeholder) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let mut format = String::new();
        let mut arguments = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => format += &text.replace('{', "{{").replace('}', "}}"),
                Piece::Placeholder(placeholder) => {
                    format += &format!("{{:{}}}", placeholder.format.as_deref().unwrap_or_default());
                    arguments.push(value_of(placeholder)?);
                }
            }
        }
        let format = LitStr::new(&format, self.literal.span());
        Ok(quote_spanned!(self.literal.span()=> #format #(, &#arguments)*))
    }
}

/// Parses the text between a pair of braces.
fn parse_placeholder(text: &str, literal: &LitStr) -> Result<Placeholder> {
    let invalid = || {
        let message = format!("`{{{text}}}` must name a value or its field, as in `{{id}}` or `{{user.id}}`");
        Error::new(literal.span(), message)
    };
    let mut halves = text.splitn(2, ':');
    let path = halves.next().unwrap_or_default();
    let format = halves.next().map(str::to_owned);

    let mut names = path.split('.').map(|name| name.trim().trim_start_matches("r#"));
    let root = names.next().filter(|name| is_name(name)).ok_or_else(invalid)?;
    let mut fields = Vec::new();
    for name in names {
        fields.push(parse_field(name, literal).ok_or_else(invalid)?);
    }
    Ok(Placeholder { root: root.to_owned(), fields, format })
}

/// A field's name or index. A keyword such as `type` becomes `r#type`.
fn parse_field(name: &str, literal: &LitStr) -> Option<Member> {
    if !is_name(name) {
        return None;
    }
    let parse = |text: &str| LitStr::new(text, literal.span()).parse().ok();
    parse(name).or_else(|| parse(&format!("r#{name}")))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}
