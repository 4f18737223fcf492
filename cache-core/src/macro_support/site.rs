//! One annotated function.

use std::sync::OnceLock;

use crate::api::{CLOSURE, Cache, Declaration};
use crate::engine::{Miss, hit, note_bypass};
use crate::key::KeyWriter;
use crate::local::Identity;
use crate::value::Value;

/// A static in the function, which all its instantiations share.
pub struct Site {
    pub declaration: Declaration,
    has_type_arguments: bool,
    resolved: OnceLock<Resolved>,
}

struct Resolved {
    identity: Identity,
    /// Whether the `impl` or trait has type arguments, which only a closure's name shows.
    has_generic_owner: bool,
}

impl Site {
    pub const fn new(declaration: Declaration, has_type_arguments: bool) -> Self {
        Self { declaration, has_type_arguments, resolved: OnceLock::new() }
    }

    /// `closure` is the type name of a closure in the function. No `cache` is [`Cache::global`].
    #[inline(always)]
    pub fn lookup<V: Value>(
        &self,
        cache: Option<&Cache>,
        closure: &'static str,
        key: impl FnOnce(&mut KeyWriter),
    ) -> Result<V, Miss> {
        let resolved = self.resolve(closure);
        let mut scoped = None;
        let cache = cache.unwrap_or_else(|| Cache::borrow_global(&mut scoped));
        if resolved.has_generic_owner {
            let mut key = Some(key);
            return resolved.lookup_with_owner(cache, closure, &mut |writer| _ = key.take().map(|key| key(writer)));
        }
        hit::lookup(&cache.engine, &resolved.identity, key)
    }

    pub fn address(&self, cache: Option<&Cache>, closure: &'static str, key: impl FnOnce(&mut KeyWriter)) -> Miss {
        let resolved = self.resolve(closure);
        let mut scoped = None;
        let cache = cache.unwrap_or_else(|| Cache::borrow_global(&mut scoped));
        Miss::of(&cache.engine, &resolved.identity, |writer| resolved.write_key(closure, key, writer))
    }

    /// Counts a call that its `when` keeps out of the cache.
    pub fn note_excluded(&self, cache: Option<&Cache>, closure: &'static str) {
        let mut scoped = None;
        let cache = cache.unwrap_or_else(|| Cache::borrow_global(&mut scoped));
        note_bypass(&cache.engine.names.declare(self.identity(closure)), "when");
    }

    pub fn identity(&self, closure: &'static str) -> &Identity {
        &self.resolve(closure).identity
    }

    #[inline]
    fn resolve(&self, closure: &'static str) -> &Resolved {
        self.resolved.get().unwrap_or_else(|| self.resolve_first(closure))
    }

    #[cold]
    fn resolve_first(&self, closure: &'static str) -> &Resolved {
        self.resolved.get_or_init(|| {
            let declaration = &self.declaration;
            let has_generic_owner = owner(declaration.path()) != owner(closure);
            let is_generic = self.has_type_arguments || has_generic_owner;
            let identity = declaration.identity(is_generic);
            Resolved { identity, has_generic_owner }
        })
    }
}

impl Resolved {
    /// It is apart, so that the usual key starts at a known place, and is built without a branch for each byte.
    fn lookup_with_owner<V: Value>(
        &self,
        cache: &Cache,
        closure: &str,
        key: &mut dyn FnMut(&mut KeyWriter),
    ) -> Result<V, Miss> {
        hit::lookup(&cache.engine, &self.identity, |writer| self.write_key(closure, key, writer))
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
