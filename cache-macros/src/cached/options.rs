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

    pub ttl: Option<Given<DurationValue>>,
    pub jitter: Option<Given<DurationValue>>,
    pub random_jitter: Option<Given<DurationValue>>,
    pub stale: Option<Given<DurationValue>>,
    pub refresh: Option<Given<DurationValue>>,
    pub stale_if_error: Option<Given<DurationValue>>,
    pub timeout: Option<Given<DurationValue>>,
    pub soft_timeout: Option<Given<DurationValue>>,
    pub lease: Option<Given<DurationValue>>,
    pub load_limit: Option<Given<DurationValue>>,
    pub negative_ttl: Option<Given<DurationValue>>,
    pub error_ttl: Option<Given<DurationValue>>,
    pub idle: Option<Given<DurationValue>>,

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

    /// Every duration but `ttl`. Each is a method of `Policy`, under the same name.
    pub fn policy_durations(&self) -> Vec<&Given<DurationValue>> {
        in_written_order([
            &self.jitter,
            &self.random_jitter,
            &self.stale,
            &self.refresh,
            &self.stale_if_error,
            &self.timeout,
            &self.soft_timeout,
            &self.lease,
            &self.load_limit,
            &self.negative_ttl,
            &self.error_ttl,
            &self.idle,
        ])
    }

    /// Every duration, `ttl` included.
    pub fn durations(&self) -> impl Iterator<Item = &Given<DurationValue>> {
        self.ttl.iter().chain(self.policy_durations())
    }

    /// The closures that are methods of `Hooks`, under the same names.
    pub fn hooks(&self) -> Vec<&Given<Expr>> {
        in_written_order([&self.ttl_with, &self.store_if, &self.weigh, &self.evict_on, &self.compare])
    }

    /// The first option that lets a load outlive its caller. Such a load must own its arguments.
    pub fn background_option(&self) -> Option<&Ident> {
        let given = in_written_order([&self.stale, &self.refresh, &self.timeout, &self.soft_timeout]);
        given.first().map(|option| &option.name).or(self.verify.as_ref().map(|verify| &verify.name))
    }

    /// An option that gives one load's error to several callers, unless another says how.
    pub fn error_sharing_option(&self) -> Option<&Ident> {
        if self.own_errors.is_some() || !self.clone_errors.is_empty() {
            return None;
        }
        match &self.sync {
            Some(sync) => Some(&sync.name),
            None => self.error_ttl.as_ref().map(|error_ttl| &error_ttl.name),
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
