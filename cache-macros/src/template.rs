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
    Hole(Hole),
}

/// `{root.field.0:format}`
pub struct Hole {
    pub root: String,
    pub fields: Vec<Member>,
    pub format: Option<String>,
}

impl Hole {
    pub fn access(&self, root: &TokenStream) -> TokenStream {
        let fields = &self.fields;
        quote!(#root #(.#fields)*)
    }
}

impl Template {
    pub fn parse(literal: LitStr) -> Result<Self> {
        let (source, mut pieces, mut text) = (literal.value(), Vec::new(), String::new());
        let unmatched = |brace| {
            Error::new(literal.span(), format!("unmatched `{brace}`; write `{brace}{brace}` for the character"))
        };
        let mut rest = source.as_str();
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            text.push_str(&rest[..at]);
            if let Some(after) = after.strip_prefix(brace) {
                text.push_str(brace);
                rest = after;
                continue;
            }
            let (hole, after) = after.split_once('}').filter(|_| brace == "{").ok_or_else(|| unmatched(brace))?;
            pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Hole(parse_hole(hole, &literal)?)]);
            rest = after;
        }
        pieces.push(Piece::Text(text + rest));
        Ok(Self { literal, pieces })
    }

    pub fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.pieces.iter().filter_map(|piece| if let Piece::Hole(hole) = piece { Some(hole) } else { None })
    }

    /// The arguments of a `format!` that fills the template.
    pub fn format_arguments(&self, resolve: impl Fn(&str) -> Result<TokenStream>) -> Result<TokenStream> {
        let (mut format, mut arguments) = (String::new(), Vec::new());
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => format += &text.replace('{', "{{").replace('}', "}}"),
                Piece::Hole(hole) => {
                    format += &format!("{{:{}}}", hole.format.as_deref().unwrap_or_default());
                    arguments.push(hole.access(&resolve(&hole.root)?));
                }
            }
        }
        let format = LitStr::new(&format, self.literal.span());
        Ok(quote_spanned!(self.literal.span()=> #format #(, &#arguments)*))
    }
}

fn parse_hole(hole: &str, literal: &LitStr) -> Result<Hole> {
    let (path, format) = hole.split_once(':').map_or((hole, None), |(path, format)| (path, Some(format.to_owned())));
    let invalid = || {
        Error::new(
            literal.span(),
            format!("`{{{hole}}}` must name a value or its field, as in `{{id}}` or `{{user.id}}`"),
        )
    };
    let mut names = path.split('.').map(|name| name.trim().trim_start_matches("r#"));
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let root = names.next().filter(is_name).ok_or_else(invalid)?.to_owned();
    let member = |name: &str| {
        let parse = |text: &str| LitStr::new(text, literal.span()).parse::<Member>();
        Some(name)
            .filter(is_name)
            .and_then(|name| parse(name).or_else(|_| parse(&format!("r#{name}"))).ok())
            .ok_or_else(invalid)
    };
    Ok(Hole { root, fields: names.map(member).collect::<Result<_>>()?, format })
}

/// Ends a message about an unknown name with the known one that is closest, or with all of them.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let distance = |name: &&&str| strsim::damerau_levenshtein(&unknown.to_lowercase(), name);
    match known.iter().min_by_key(distance).filter(|name| distance(name) <= 1 + name.len() / 5) {
        Some(closest) => format!("; did you mean `{closest}`?"),
        None if known.is_empty() => String::new(),
        None => format!("; expected one of `{}`", known.join("`, `")),
    }
}
