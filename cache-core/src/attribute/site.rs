//! One annotated function.

use std::sync::OnceLock;

use crate::Cache;
use crate::engine::{Miss, Value};
use crate::key::KeyWriter;
use crate::names::Identity;

const CLOSURE: &str = "::{{closure}}";

/// A static in the function, which all its instantiations share.
pub struct Site {
    name: Option<&'static str>,
    has_type_arguments: bool,
    /// The names of the durations that the attribute gives.
    durations: &'static [&'static str],
    /// The path of a function declared inside the annotated one, and the `version`.
    describe: fn() -> (&'static str, String),
    resolved: OnceLock<Resolved>,
}

pub struct Declared(pub &'static Site);

inventory::collect!(Declared);

struct Resolved {
    identity: Identity,
    /// Whether the `impl` or trait has type arguments, which only a closure's name shows.
    has_generic_owner: bool,
}

impl Site {
    pub const fn new(
        name: Option<&'static str>,
        has_type_arguments: bool,
        durations: &'static [&'static str],
        describe: fn() -> (&'static str, String),
    ) -> Self {
        Self { name, has_type_arguments, durations, describe, resolved: OnceLock::new() }
    }

    /// Every annotated function in the program, called or not.
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Declared>.into_iter().map(|declared| declared.0)
    }

    pub(crate) fn name(&self) -> String {
        self.name.map_or_else(|| self.path().replace(CLOSURE, ""), str::to_owned)
    }

    pub(crate) fn has_option(&self, duration: &str) -> bool {
        self.durations.contains(&duration)
    }

    fn path(&self) -> &'static str {
        let nested = (self.describe)().0;
        nested.rsplit_once("::").map_or(nested, |(path, _)| path).trim_end_matches(CLOSURE)
    }

    /// `closure` is the type name of a closure in the function. No `cache` is [`Cache::global`].
    #[inline(always)]
    pub fn lookup<V: Value>(
        &self,
        cache: Option<&Cache>,
        closure: &'static str,
        key: impl FnOnce(&mut KeyWriter),
    ) -> Result<V, Miss> {
        let (resolved, mut scoped) = (self.resolve(closure), None);
        let cache = cache.unwrap_or_else(|| Cache::borrow_global(&mut scoped));
        if resolved.has_generic_owner {
            return resolved.lookup_with_owner(cache, closure, key);
        }
        cache.engine.lookup(&resolved.identity, key)
    }

    pub fn address(&self, cache: Option<&Cache>, closure: &'static str, key: impl FnOnce(&mut KeyWriter)) -> Miss {
        let (resolved, mut scoped) = (self.resolve(closure), None);
        let cache = cache.unwrap_or_else(|| Cache::borrow_global(&mut scoped));
        cache.engine.address(&resolved.identity, |writer| resolved.write_key(closure, key, writer))
    }

    pub fn identity(&self, closure: &'static str) -> &Identity {
        &self.resolve(closure).identity
    }

    #[inline]
    fn resolve(&self, closure: &'static str) -> &Resolved {
        self.resolved.get_or_init(|| {
            let has_generic_owner = owner(self.path()) != owner(closure);
            let is_generic = self.has_type_arguments || has_generic_owner;
            let identity = Identity::new(&self.name(), &(self.describe)().1, is_generic);
            Resolved { identity, has_generic_owner }
        })
    }
}

impl Resolved {
    /// Apart, so that the usual key starts at a known place and is built in registers.
    #[inline(never)]
    fn lookup_with_owner<V: Value>(
        &self,
        cache: &Cache,
        closure: &str,
        key: impl FnOnce(&mut KeyWriter),
    ) -> Result<V, Miss> {
        cache.engine.lookup(&self.identity, |writer| self.write_key(closure, key, writer))
    }

    #[inline]
    fn write_key(&self, closure: &str, key: impl FnOnce(&mut KeyWriter), writer: &mut KeyWriter) {
        if self.has_generic_owner {
            writer.push(owner(closure));
        }
        key(writer);
    }
}

/// What comes before the function's name and its own type arguments.
fn owner(path: &str) -> &str {
    let path = path.trim_end_matches(CLOSURE);
    let (bytes, mut depth) = (path.as_bytes(), 0);
    for index in (1..bytes.len()).rev() {
        match (bytes[index - 1], bytes[index]) {
            (b'-', b'>') => {}
            (_, b'>') => depth += 1,
            (_, b'<') => depth -= 1,
            (b':', b':') if depth == 0 => return &path[..index - 1],
            _ => {}
        }
    }
    path
}
