//! The value of an option such as `ttl`.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, LitStr, Result};

use crate::tokens::mentions;

pub enum DurationValue {
    /// A string such as `"1h 30m"`, which is checked at compile time.
    Literal(Duration),
    /// An expression of type `Duration`, which is evaluated on each miss.
    Expression(Box<Expr>),
}

impl DurationValue {
    pub fn literal(&self) -> Option<Duration> {
        if let Self::Literal(duration) = self { Some(*duration) } else { None }
    }

    pub fn uses(&self, parameter: &Ident) -> bool {
        matches!(self, Self::Expression(expression) if mentions(expression, parameter))
    }
}

impl Parse for DurationValue {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut expression: Expr = input.parse()?;
        // An expression from `macro_rules!` comes in an invisible group.
        while let Expr::Group(group) = expression {
            expression = *group.expr;
        }
        match expression {
            Expr::Lit(literal) => match literal.lit {
                Lit::Str(text) => parse_text(&text).map(Self::Literal),
                other => {
                    let text = other.to_token_stream().to_string();
                    let unit = if other.suffix().is_empty() { "s" } else { "" };
                    Err(Error::new(
                        other.span(),
                        format!("a duration is a string with a unit, as in \"{text}{unit}\", or a `Duration`"),
                    ))
                }
            },
            expression => Ok(Self::Expression(Box::new(expression))),
        }
    }
}

fn parse_text(literal: &LitStr) -> Result<Duration> {
    let text = literal.value();
    let invalid = |cause: &str| Error::new(literal.span(), format!("{text:?} is not a duration: {cause}"));
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(invalid("`M` could be minutes or months; write `m` or `months`"));
    }
    let normalized = text.to_lowercase().replace(", ", " ");
    humantime::parse_duration(normalized.trim()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => invalid("it is too long"),
        _ => invalid("write a number and a unit (ms, s, m, h or d), as in \"800ms\" or \"1h 30m\""),
    })
}

impl ToTokens for DurationValue {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Literal(duration) => {
                let seconds = duration.as_secs();
                let nanos = duration.subsec_nanos();
                quote!(::core::time::Duration::new(#seconds, #nanos))
            }
            Self::Expression(expression) => expression.to_token_stream(),
        });
    }
}
