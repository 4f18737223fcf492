//! The shape of a type as serde sees it: its fields and variants, with their names and types, at every depth.
//!
//! serde has no way to describe a type. But a type that is being deserialized says what it expects, one part at a
//! time. So the [`tracer`] leads it to one part, notes what it asks for there, and stops it with an error. That is
//! repeated for each part. No value is needed, so a field that is `None` or an empty list is seen too.

#[cfg(test)]
mod tests;
mod tracer;

use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::{HashMap, HashSet};
use serde::de::DeserializeOwned;

use self::tracer::{Part, Tracer};
use crate::key::Digest;

/// Runs one type's `Deserialize` against a tracer.
#[derive(Clone, Copy)]
pub struct Trace(fn(&mut Tracer<'_>));

impl Trace {
    pub(crate) fn of<T: DeserializeOwned>() -> Self {
        Self(|tracer| _ = tracer.enter(std::marker::PhantomData::<T>))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outline {
    /// Differs between types that are shaped differently. Zero is for a type without serde.
    pub hash: u64,
    /// Some part does not say what it expects, as with `flatten`, `tag` or `untagged`.
    pub has_opaque_part: bool,
    /// A struct that is larger than the fields which serde sees, as with `#[serde(skip)]`.
    pub hides_fields: Option<&'static str>,
}

impl Outline {
    /// Runs the user's code, so it must not be called on the driver or under a lock.
    pub fn of(trace: Option<Trace>) -> Self {
        let Some(trace) = trace else { return Self::default() };
        let mut walk =
            Walk { trace, outline: Self::default(), path: Vec::new(), open: Vec::new(), done: HashMap::default() };
        let root = walk.look();
        Self { hash: walk.hash(&root), ..walk.outline }
    }
}

struct Walk {
    trace: Trace,
    outline: Outline,
    /// The number of the member that is taken at each level.
    path: Vec<usize>,
    /// The types along that path, by which a type that contains itself is noticed.
    open: Vec<Option<String>>,
    /// A type that occurs in many places is walked once.
    done: HashMap<String, u64>,
}

impl Walk {
    fn look(&self) -> Part {
        let mut tracer = Tracer::new(&self.path);
        // A `Deserialize` that unwraps the tracer's error has said what it expects all the same.
        _ = catch_unwind(AssertUnwindSafe(|| (self.trace.0)(&mut tracer)));
        tracer.into_part()
    }

    fn hash(&mut self, part: &Part) -> u64 {
        let identity = part.visitor.map(|visitor| format!("{visitor} {}", part.label));
        if let Some(identity) = &identity {
            if let Some(levels_up) = self.open.iter().rev().position(|open| open.as_ref() == Some(identity)) {
                return levels_up as u64;
            }
            if let Some(hash) = self.done.get(identity) {
                return *hash;
            }
        }
        self.open.push(identity);
        let mut hashes = Vec::new();
        let mut fields = HashSet::default();
        for index in 0..part.members {
            self.path.push(index);
            let member = self.look();
            hashes.extend(self.hash(&member).to_le_bytes());
            // serde lists a field once for each of its aliases.
            fields.insert(member.field.map(|field| (field, member.size)));
            self.path.pop();
        }
        self.note_hidden_fields(part, fields.iter().map(|field| field.map(|(_, size)| size)).sum());
        if part.is_opaque {
            self.outline.has_opaque_part = true;
            // All that can be known of it is its size, which most changes to a type do alter.
            hashes.extend((part.size as u64).to_le_bytes());
        }
        let hash = Digest::of(&[part.label.as_bytes(), &hashes]).as_number();
        self.done.extend(self.open.pop().flatten().map(|identity| (identity, hash)));
        hash
    }

    fn note_hidden_fields(&mut self, part: &Part, size_of_fields: Option<usize>) {
        if let (Some((name, layout)), Some(seen)) = (part.derived_struct, size_of_fields)
            && layout.size() > seen.next_multiple_of(layout.align())
        {
            self.outline.hides_fields.get_or_insert(name);
        }
    }
}
