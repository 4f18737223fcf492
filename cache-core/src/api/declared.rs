//! Every annotated function in the program, called or not.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::invalidation::Pattern;
use crate::invalidation::Tags;
use crate::key::CodeFingerprint;
use crate::local::Identity;
use crate::value::{Outline, Trace};

/// What the compiler adds to the path of an item inside a closure or an async block.
pub(crate) const CLOSURE: &str = "::{{closure}}";

/// What a function's attribute says, as far as that does not depend on its arguments.
pub struct Declaration {
    /// The `name` option.
    pub name: Option<&'static str>,
    /// The names of the durations that the attribute gives.
    pub durations: &'static [&'static str],
    /// Gives the path of a function that is declared inside the annotated one, and the `version`.
    pub describe: fn() -> (&'static str, String),
    /// Its templates, with only the parameter's name in each placeholder.
    pub tags: &'static [&'static str],
    /// Its `tables` option.
    pub tables: &'static [&'static str],
    /// Whether it has the `handle` option.
    pub has_handle: bool,
    /// The hash of the function's tokens.
    pub tokens: u64,
    /// For the value's type, if that can be named outside the function. A wrong guess only costs a load.
    pub trace: fn() -> Option<Trace>,
}

/// A function's row in the list that the linker puts together.
pub struct Declared(pub &'static Declaration);

inventory::collect!(Declared);

impl Declaration {
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Declared>.into_iter().map(|declared| declared.0)
    }

    pub(crate) fn name(&self) -> String {
        self.name.map_or_else(|| self.path().replace(CLOSURE, ""), str::to_owned)
    }

    pub(crate) fn identity(&self, is_generic: bool) -> Identity {
        Identity::new(&self.name(), &(self.describe)().1, self.tokens, is_generic).with_handle(self.has_handle)
    }

    pub(crate) fn fingerprints() -> &'static BTreeSet<CodeFingerprint> {
        static ALL: LazyLock<BTreeSet<CodeFingerprint>> = LazyLock::new(|| {
            let of = |function: &Declaration| function.identity(false).fingerprint(&Outline::of((function.trace)()));
            // A `version` may read a setting that a function which is never called does not have.
            Declaration::all().filter_map(|function| std::panic::catch_unwind(|| of(function)).ok()).collect()
        });
        &ALL
    }

    pub(crate) fn sample_tags(&self) -> (String, Tags) {
        (self.name(), Tags::from_iter(self.tags.iter().map(|it| Pattern::of(it).sample())).with_tables(self.tables))
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.tags.iter().map(|template| (self.name(), *template))
    }

    pub(crate) fn has_option(&self, duration: &str) -> bool {
        self.durations.contains(&duration)
    }

    pub(crate) fn path(&self) -> &'static str {
        let nested = (self.describe)().0;
        nested.rsplit_once("::").map_or(nested, |(path, _)| path).trim_end_matches(CLOSURE)
    }
}
