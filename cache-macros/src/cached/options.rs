//! The options of `#[cached(…)]`, after parsing.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Expr, Ident, LitStr, Path, Type};

use super::duration::DurationValue;
use super::error_pattern::ErrorPattern;
use crate::tags::Tag;
use crate::template::Template;

/// An option that the user wrote.
pub struct Given<T> {
    /// The user's own token, which errors about the option point at.
    pub name: Ident,
    /// How many options were written before it.
    pub position: usize,
    pub value: T,
}

/// An option that is on or off. `sync = false` is the same as leaving it out.
pub type Flag = Given<()>;

#[derive(Default)]
pub struct Options {
    pub sync: Option<Flag>,
    pub local: Option<Flag>,
    pub shadow: Option<Flag>,
    pub blocking: Option<Flag>,
    pub own_errors: Option<Flag>,
    /// `inherit = false` differs from leaving it out, which leaves it to the cache.
    pub inherit: Option<Given<bool>>,

    /// In the order in which they were written. Each but `ttl` is a method of `Policy`, under the same name.
    pub durations: Vec<Given<DurationValue>>,

    pub ttl_with: Option<Given<Expr>>,
    pub store_if: Option<Given<Expr>>,
    pub weigh: Option<Given<Expr>>,
    pub evict_on: Option<Given<Expr>>,
    pub compare: Option<Given<Expr>>,
    pub tags_with: Option<Given<Expr>>,

    pub verify: Option<Given<Expr>>,
    pub fallback: Option<Given<Expr>>,
    pub map_err: Option<Given<Expr>>,
    pub cache: Option<Given<Expr>>,
    pub when: Option<Given<Expr>>,
    pub name: Option<Given<Expr>>,
    pub version: Option<Given<Expr>>,
    pub key: Option<Given<Template>>,
    pub handle: Option<Given<Ident>>,
    pub codec: Option<Given<Type>>,
    pub krate: Option<Given<Path>>,

    // These may be written several times, and errors point at their items.
    pub skip: Vec<Ident>,
    pub tags: Vec<Tag>,
    pub tables: Vec<LitStr>,
    pub clone_errors: Vec<ErrorPattern>,
}

impl Options {
    /// The flags that are methods of `Policy`, under the same names.
    pub fn policy_flags(&self) -> Vec<&Flag> {
        in_written_order([&self.sync, &self.local, &self.shadow])
    }

    pub fn duration(&self, name: &str) -> Option<&Given<DurationValue>> {
        self.durations.iter().find(|duration| duration.name == name)
    }

    /// The closures that are methods of `Hooks`, under the same names.
    pub fn hooks(&self) -> Vec<&Given<Expr>> {
        in_written_order([&self.ttl_with, &self.store_if, &self.weigh, &self.evict_on, &self.compare])
    }

    /// The first option that lets a load outlive its caller. Such a load must own its arguments.
    pub fn background_option(&self) -> Option<&Ident> {
        let mut names = self.durations.iter().map(|duration| &duration.name);
        let given = names.find(|name| ["stale", "refresh", "timeout", "soft_timeout"].iter().any(|it| *name == it));
        given.or(self.verify.as_ref().map(|verify| &verify.name))
    }

    /// An option that gives one load's error to several callers, unless another says how.
    pub fn error_sharing_option(&self) -> Option<&Ident> {
        if self.own_errors.is_some() || !self.clone_errors.is_empty() {
            return None;
        }
        match &self.sync {
            Some(sync) => Some(&sync.name),
            None => self.duration("error_ttl").map(|error_ttl| &error_ttl.name),
        }
    }

    pub fn skips(&self, name: &Ident) -> bool {
        self.skip.iter().any(|skipped| skipped.unraw() == name.unraw())
    }
}

impl<T> Given<T> {
    pub fn name_span(&self) -> Span {
        self.name.span()
    }
}

/// The order matters, because one option's expression may move a value that an earlier one borrows.
fn in_written_order<T, const N: usize>(options: [&Option<Given<T>>; N]) -> Vec<&Given<T>> {
    let mut given: Vec<_> = options.into_iter().flatten().collect();
    given.sort_by_key(|option| option.position);
    given
}
