//! Every annotated function in the program, called or not.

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

    pub(crate) fn version(&self) -> String {
        (self.describe)().1
    }

    pub(crate) fn has_option(&self, duration: &str) -> bool {
        self.durations.contains(&duration)
    }

    pub(crate) fn path(&self) -> &'static str {
        let nested = (self.describe)().0;
        nested.rsplit_once("::").map_or(nested, |(path, _)| path).trim_end_matches(CLOSURE)
    }
}
