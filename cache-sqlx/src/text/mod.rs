//! What the text of a statement shows without the database. Only PostgreSQL parses it.

mod quote;
mod script;
mod tokens;

pub(crate) use self::quote::{bytes_literal, identifier, literal};
pub(crate) use self::script::{Control, Script, Verb, Writers};
pub(crate) use self::tokens::{around_parameters, without_values};
