//! Checks the options against each other and against the function.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Error, GenericArgument, GenericParam, Ident, PathArguments, Result, Type};

use super::function::{Function, Parameter};
use super::options::Options;
use super::tokens::{find, is_ident, is_punct, mentions};
use crate::template::{Template, suggestion};

/// The options that let a load outlive its caller.
const DETACHING: [&str; 4] = ["stale", "refresh", "timeout", "soft_timeout"];

pub struct Plan {
    pub options: Options,
    pub function: Function,
}

/// How a load that outlives its caller comes by an argument.
#[derive(PartialEq)]
pub enum Capture {
    Move,
    /// `&T`
    Copy,
    /// `Option<&T>`
    CopyIfSome,
}

impl Plan {
    pub fn new(options: Options, function: Function) -> Result<Self> {
        let plan = Self { options, function };
        plan.check_options()?;
        plan.check_output()?;
        plan.check_key()?;
        Ok(plan)
    }

    fn check_options(&self) -> Result<()> {
        let options = &self.options;
        let known = |name| options.length(name).map_or(Some(std::time::Duration::ZERO), |length| length.known());
        if options.given(&["ttl", "ttl_with"]).is_none() {
            return Err(Error::new(Span::call_site(), "say how long a value lives, as in `ttl = \"45s\"`"));
        }
        if let (Some(_), Some(random)) = (options.given(&["jitter"]), options.given(&["random_jitter"])) {
            return Err(Error::new(random.span(), "`random_jitter` takes the place of `jitter`; keep one"));
        }
        if let (Some(soft), None) = (options.given(&["soft_timeout"]), options.given(&["stale_if_error"])) {
            return Err(Error::new(
                soft.span(),
                "`soft_timeout` gives the old value, so it needs a window: add `stale_if_error = \"15m\"`",
            ));
        }
        if let (Some(refresh), None) = (options.given(&["refresh"]), options.given(&["ttl_with"]))
            && let [Some(age), Some(ttl), Some(jitter), Some(random)] =
                ["refresh", "ttl", "jitter", "random_jitter"].map(known)
            && age >= ttl.saturating_add(jitter.max(random))
        {
            return Err(Error::new(
                refresh.span(),
                "`refresh` is an age below `ttl`; to refresh after it, use `stale`",
            ));
        }
        Ok(())
    }

    fn check_output(&self) -> Result<()> {
        let output = &self.function.output;
        if find(output.to_token_stream(), &|rest| is_ident(&rest[0], "impl")).is_none() {
            return Ok(());
        }
        let is_response = find(output.to_token_stream(), &|rest| is_ident(&rest[0], "IntoResponse")).is_some();
        Err(Error::new_spanned(
            output,
            if is_response {
                "a response cannot be cloned or stored; put `cache_tower::CacheLayer` on the route, or return `Json<T>`"
            } else {
                "`#[cached]` must name the type that it stores; write the type in place of `impl`"
            },
        ))
    }

    fn check_key(&self) -> Result<()> {
        for skipped in &self.options.skip {
            self.binding(&skipped.unraw().to_string(), skipped.span())?;
        }
        let Some(template) = &self.options.key else { return Ok(()) };
        let at_template = |message| Err(Error::new(template.literal.span(), message));
        for hole in template.holes() {
            let name = self.binding(&hole.root, template.literal.span())?;
            if self.is_skipped(name) {
                return at_template(format!("`{name}` is both in the key and in `skip`; remove one"));
            }
            if hole.format.is_some() {
                return at_template(format!(
                    "a key chooses values and does not format them; remove the `:…` after `{name}`"
                ));
            }
        }
        let is_forgotten =
            |name: &&Ident| !self.is_skipped(name) && template.holes().all(|hole| name.unraw() != hole.root);
        let errors =
            self.function.bindings().map(|(name, _)| name).filter(is_forgotten).map(|name| forgotten(name, template));
        errors
            .reduce(|mut all, next| {
                all.combine(next);
                all
            })
            .map_or(Ok(()), Err)
    }

    pub fn binding(&self, wanted: &str, used_at: Span) -> Result<&Ident> {
        let names = || self.function.bindings().map(|(name, _)| name);
        names().find(|name| name.unraw() == wanted).ok_or_else(|| {
            let known: Vec<_> = names().map(|name| name.unraw().to_string()).collect();
            Error::new(
                used_at,
                format!("there is no parameter `{wanted}`{}", suggestion(wanted, known.iter().map(String::as_str))),
            )
        })
    }

    pub fn is_skipped(&self, name: &Ident) -> bool {
        self.options.skip.iter().any(|skipped| skipped.unraw() == name.unraw())
    }

    pub fn is_keyed(&self, parameter: &Parameter) -> bool {
        parameter.bindings.iter().any(|name| !self.is_skipped(name))
    }

    /// Whether only skipped parameters use this type or const parameter.
    pub fn is_skipped_generic(&self, generic: &Ident) -> bool {
        let mut users = self
            .function
            .parameters
            .iter()
            .filter(|parameter| mentions(parameter.ty.to_token_stream(), generic))
            .peekable();
        users.peek().is_some()
            && users.all(|user| !self.is_keyed(user))
            && !mentions(self.function.output.to_token_stream(), generic)
    }

    pub fn keyed_generics(&self) -> impl Iterator<Item = &GenericParam> {
        let generics = self.function.signature.generics.params.iter();
        generics.filter(|generic| name_of(generic).is_some_and(|name| !self.is_skipped_generic(name)))
    }

    pub fn detaching_option(&self) -> Option<&Ident> {
        self.options.given(&DETACHING)
    }

    pub fn capture(&self, parameter: &Parameter) -> Result<Capture> {
        let Some(option) = self.detaching_option().filter(|_| parameter.is_simple()) else { return Ok(Capture::Move) };
        let (capture, ty) =
            match option_of(&parameter.ty).filter(|inner| matches!(ungrouped(inner), Type::Reference(_))) {
                Some(inner) => (Capture::CopyIfSome, ungrouped(inner)),
                None => (Capture::Copy, ungrouped(&parameter.ty)),
            };
        let refuse = |fix| {
            Err(Error::new_spanned(
                &parameter.ty,
                format!("`{option}` lets a load outlive its caller, so it cannot borrow this; {fix}"),
            ))
        };
        match ty {
            _ if !borrows(ty.to_token_stream()) => Ok(Capture::Move),
            Type::Reference(reference) if reference.mutability.is_some() => refuse("share it as an `Arc<Mutex<…>>`"),
            Type::Reference(reference)
                if matches!(ungrouped(&reference.elem), Type::TraitObject(_) | Type::Paren(_)) =>
            {
                refuse("take it as `&Arc<dyn …>`")
            }
            Type::Reference(reference) if !borrows(reference.elem.to_token_stream()) => Ok(capture),
            // A lifetime in a bound does not borrow. If the type does, the compiler says so.
            Type::ImplTrait(_) if mentions(ty.to_token_stream(), &Ident::new("static", Span::call_site())) => {
                Ok(Capture::Move)
            }
            _ => refuse("take an owned type, a plain `&T`, or an `Arc`"),
        }
    }
}

pub fn name_of(generic: &GenericParam) -> Option<&Ident> {
    match generic {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    }
}

pub fn has_impl_trait(ty: &Type) -> bool {
    find(ty.to_token_stream(), &|rest| is_ident(&rest[0], "impl")).is_some()
}

fn forgotten(name: &Ident, template: &Template) -> Error {
    let hole = if name == "self" { "self.field".to_owned() } else { name.unraw().to_string() };
    let message = format!(
        "`{name}` is not in the key, so calls that differ only in it would share an answer; \
         write `key = \"{}:{{{hole}}}\"`, or `skip({name})` if the answer does not depend on it",
        template.literal.value(),
    );
    Error::new(name.span(), message)
}

/// Whether a type has a reference or lifetime that is not `'static`.
fn borrows(ty: TokenStream) -> bool {
    let is_borrow = |rest: &[TokenTree]| match rest {
        [tick, name, ..] if is_punct(tick, '\'') => !is_ident(name, "static"),
        [and, next, ..] if is_punct(and, '&') => !next.to_string().starts_with('\''),
        _ => false,
    };
    find(ty, &is_borrow).is_some()
}

/// A type from `macro_rules!` comes in an invisible group.
fn ungrouped(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { ungrouped(&group.elem) } else { ty }
}

fn option_of(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let segment = path.path.segments.last().filter(|segment| segment.ident == "Option")?;
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    if let GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
}
