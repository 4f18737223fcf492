//! Reads what is written inside `#[cached(…)]`. Only this file knows the options by their text.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, ExprUnary, Ident, Lit, LitBool, LitStr, Result, Token, UnOp};

use super::error_pattern::ErrorPattern;
use super::options::{Flag, Given, Options};
use crate::suggestion::suggestion;
use crate::syntax::{bare_or_quoted, list};
use crate::tags::Tag;
use crate::template::Template;

/// Reads the rest of one option into its field.
type ReadOption = fn(Reader, &mut Options) -> Result<()>;

/// Every option, in the order in which the error for an unknown one lists them.
const OPTIONS: &[(&str, ReadOption)] = &[
    ("sync", |reader, options| reader.flag(&mut options.sync)),
    ("local", |reader, options| reader.flag(&mut options.local)),
    ("blocking", |reader, options| reader.flag(&mut options.blocking)),
    ("ttl", duration),
    ("jitter", duration),
    ("random_jitter", duration),
    ("stale", duration),
    ("refresh", duration),
    ("stale_if_error", duration),
    ("timeout", duration),
    ("soft_timeout", duration),
    ("lease", duration),
    ("load_limit", duration),
    ("negative_ttl", duration),
    ("error_ttl", duration),
    ("idle", duration),
    ("verify", |reader, options| reader.value_with(&mut options.verify, share)),
    ("compare", |reader, options| reader.value(&mut options.compare)),
    ("shadow", |reader, options| reader.flag(&mut options.shadow)),
    ("ttl_with", |reader, options| reader.value(&mut options.ttl_with)),
    ("store_if", |reader, options| reader.value(&mut options.store_if)),
    ("weigh", |reader, options| reader.value(&mut options.weigh)),
    ("evict_on", |reader, options| reader.value(&mut options.evict_on)),
    ("fallback", |reader, options| reader.value(&mut options.fallback)),
    ("map_err", |reader, options| reader.value(&mut options.map_err)),
    ("clone_errors", |reader, options| reader.list(&mut options.clone_errors, ErrorPattern::parse)),
    ("own_errors", |reader, options| reader.flag(&mut options.own_errors)),
    ("cache", |reader, options| reader.value(&mut options.cache)),
    ("when", |reader, options| reader.value(&mut options.when)),
    ("name", |reader, options| reader.value(&mut options.name)),
    ("version", |reader, options| reader.value(&mut options.version)),
    ("key", |reader, options| reader.value_with(&mut options.key, key_template)),
    ("skip", |reader, options| reader.list(&mut options.skip, parameter_name)),
    ("tags", |reader, options| reader.list(&mut options.tags, Tag::parse)),
    ("tags_with", |reader, options| reader.value(&mut options.tags_with)),
    ("tables", |reader, options| reader.list(&mut options.tables, table_name)),
    ("inherit", |reader, options| reader.switch(&mut options.inherit)),
    ("handle", |reader, options| reader.value_with(&mut options.handle, bare_or_quoted)),
    ("codec", |reader, options| reader.value(&mut options.codec)),
    ("crate", |reader, options| reader.value_with(&mut options.krate, bare_or_quoted)),
];

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        let mut earlier = Vec::new();
        while !input.is_empty() {
            let name = Ident::parse_any(input)
                .map_err(|error| Error::new(error.span(), "expected an option, such as `ttl = \"45s\"`"))?;
            let read_option = find_option(&name)?;
            read_option(Reader { name: &name, earlier: &earlier, input }, &mut options)?;
            earlier.push(name);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

fn duration(reader: Reader, options: &mut Options) -> Result<()> {
    let mut duration = None;
    reader.value(&mut duration)?;
    options.durations.extend(duration);
    Ok(())
}

fn find_option(name: &Ident) -> Result<ReadOption> {
    if let Some((_, read_option)) = OPTIONS.iter().find(|(known, _)| name == known) {
        return Ok(*read_option);
    }
    let hint = suggestion(&name.to_string(), OPTIONS.iter().map(|(known, _)| *known));
    Err(Error::new(name.span(), format!("unknown option `{name}`{hint}")))
}

/// The input just after an option's name.
struct Reader<'a> {
    name: &'a Ident,
    /// The names of the options before this one.
    earlier: &'a [Ident],
    input: ParseStream<'a>,
}

impl Reader<'_> {
    /// Reads `name`, `name = true` or `name = false`.
    fn switch(&self, field: &mut Option<Given<bool>>) -> Result<()> {
        self.check_not_repeated()?;
        let is_on = if self.take_equals()? { self.input.parse::<LitBool>()?.value } else { true };
        *field = Some(self.given(is_on));
        Ok(())
    }

    /// The same for an option that is off unless it is given.
    fn flag(&self, field: &mut Option<Flag>) -> Result<()> {
        let mut switch = None;
        self.switch(&mut switch)?;
        *field = switch.filter(|switch| switch.value).map(|_| self.given(()));
        Ok(())
    }

    /// Reads `name = value`.
    fn value<T: Parse>(&self, field: &mut Option<Given<T>>) -> Result<()> {
        self.value_with(field, T::parse)
    }

    fn value_with<T>(&self, field: &mut Option<Given<T>>, parse: fn(ParseStream) -> Result<T>) -> Result<()> {
        self.check_not_repeated()?;
        if !self.take_equals()? {
            return Err(Error::new(self.name.span(), format!("this option takes a value: `{} = …`", self.name)));
        }
        let value = parse(self.input)?;
        *field = Some(self.given(value));
        Ok(())
    }

    /// Reads `name(a, b)`, `name = [a, b]` or `name = a`. A repeated option adds to its list.
    fn list<T>(&self, field: &mut Vec<T>, parse_item: fn(ParseStream) -> Result<T>) -> Result<()> {
        self.take_equals()?;
        field.extend(list(self.input, parse_item)?);
        Ok(())
    }

    fn check_not_repeated(&self) -> Result<()> {
        if self.earlier.contains(self.name) {
            return Err(Error::new(self.name.span(), format!("`{}` is given twice", self.name)));
        }
        Ok(())
    }

    /// Consumes a `=` if one comes next, and says whether it did.
    fn take_equals(&self) -> Result<bool> {
        Ok(self.input.parse::<Option<Token![=]>>()?.is_some())
    }

    fn given<T>(&self, value: T) -> Given<T> {
        Given { name: self.name.clone(), position: self.earlier.len(), value }
    }
}

/// A number from 0 to 1, or an expression of type `f64`.
fn share(input: ParseStream) -> Result<Expr> {
    let expression: Expr = input.parse()?;
    let number = match &expression {
        Expr::Lit(ExprLit { lit: Lit::Float(number), .. }) => number.base10_parse::<f64>().ok(),
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse::<f64>().ok(),
        Expr::Lit(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }) => None,
        _ => return Ok(expression),
    };
    match number.filter(|number| (0.0..=1.0).contains(number)) {
        Some(number) => Ok(syn::parse_quote!(#number)),
        None => Err(Error::new_spanned(expression, "`verify` is a share from 0 to 1: one hit in a hundred is `0.01`")),
    }
}

fn key_template(input: ParseStream) -> Result<Template> {
    let literal = input
        .parse()
        .map_err(|error| Error::new(error.span(), "`key` is a template, as in `key = \"{tenant}:{id}\"`"))?;
    Template::parse(literal)
}

/// A name, bare or in quotes. It may be the keyword `self`.
fn parameter_name(input: ParseStream) -> Result<Ident> {
    if input.peek(LitStr) { input.parse::<LitStr>()?.parse_with(Ident::parse_any) } else { Ident::parse_any(input) }
}

fn table_name(input: ParseStream) -> Result<LitStr> {
    let message = "expected a table's name in quotes, as in `tables(\"articles\", \"shop.users\")`; for a name that is \
                   known only when the function runs, call `depends_on_tables` in its body";
    let name: LitStr = input.parse().map_err(|error| Error::new(error.span(), message))?;
    if name.value().trim().is_empty() || name.value().contains(['{', ',']) {
        return Err(Error::new(name.span(), message));
    }
    Ok(name)
}
