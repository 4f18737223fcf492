use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Lit, LitStr, Result};

/// A string that is checked here, or a `Duration` expression.
pub enum Length {
    Known(Duration),
    Computed(Box<Expr>),
}

impl Length {
    pub fn known(&self) -> Option<Duration> {
        if let Self::Known(length) = self { Some(*length) } else { None }
    }
}

impl Parse for Length {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut expression: Expr = input.parse()?;
        while let Expr::Group(group) = expression {
            expression = *group.expr;
        }
        match expression {
            Expr::Lit(literal) => match literal.lit {
                Lit::Str(text) => parse_text(&text).map(Self::Known),
                other => {
                    let text = other.to_token_stream().to_string();
                    let unit = if other.suffix().is_empty() { "s" } else { "" };
                    Err(Error::new(
                        other.span(),
                        format!("a duration is a string with a unit, as in \"{text}{unit}\", or a `Duration`"),
                    ))
                }
            },
            expression => Ok(Self::Computed(Box::new(expression))),
        }
    }
}

fn parse_text(literal: &LitStr) -> Result<Duration> {
    let text = literal.value();
    let invalid = |cause: &str| Error::new(literal.span(), format!("{text:?} is not a duration: {cause}"));
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(invalid("`M` could be minutes or months; write `m` or `months`"));
    }
    humantime::parse_duration(text.to_lowercase().replace(", ", " ").trim()).map_err(|error| {
        invalid(&match error {
            humantime::DurationError::NumberOverflow => "it is too long".to_owned(),
            _ => "write a number and a unit (ms, s, m, h or d), as in \"800ms\" or \"1h 30m\"".to_owned(),
        })
    })
}

impl ToTokens for Length {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Known(length) => {
                let (seconds, nanos) = (length.as_secs(), length.subsec_nanos());
                quote!(::core::time::Duration::new(#seconds, #nanos))
            }
            Self::Computed(expression) => expression.to_token_stream(),
        });
    }
}
