//! The code that this build has.
//!
//! A function that has not changed has the same field in the store in two builds. If it calls a cached function that
//! has changed, its values differ all the same. So a stored value lists the fingerprints of the cached calls that made
//! it, and a pod takes it only if it has that very code.
//!
//! A pod meets some code only by running it, such as a `Named` that is made inside a load. So the value also says
//! which executable made it. In another executable, code that the pod has not met costs one load.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;

use super::identity::Identity;
use super::key::Owner;
use crate::key::{CodeFingerprint, Digest};
use crate::value::{Outline, ValueType};

/// Gives the fingerprints of the program's annotated functions, called or not.
pub(crate) type DeclaredCode = fn() -> &'static BTreeSet<CodeFingerprint>;

pub(crate) struct KnownCode {
    /// Stands for this executable. `None` if that cannot be read.
    pub executable: Option<u64>,
    declared: DeclaredCode,
    used: RwLock<HashSet<CodeFingerprint>>,
    /// Each `Named` and layer that has been made. `None` is one that was then given a version.
    expected: RwLock<HashMap<(Owner, TypeId), Option<CodeFingerprint>>>,
}

impl KnownCode {
    pub fn new(declared: DeclaredCode) -> Self {
        static EXECUTABLE: LazyLock<Option<u64>> = LazyLock::new(|| identify_executable().ok());
        Self { executable: *EXECUTABLE, declared, used: RwLock::default(), expected: RwLock::default() }
    }

    pub(super) fn note_used(&self, code: CodeFingerprint) {
        self.used.write().insert(code);
    }

    pub fn expect(&self, identity: &Identity, value: &ValueType) {
        let id = (identity.owner, value.id);
        if !self.expected.read().contains_key(&id) {
            let code = identity.fingerprint(&Outline::of(value.traits.trace));
            self.expected.write().entry(id).or_insert(Some(code));
        }
    }

    /// For an identity that was only a step on the way to another. From now on it counts only once it is used.
    pub fn withdraw(&self, identity: &Identity, value: &ValueType) {
        self.expected.write().insert((identity.owner, value.id), None);
    }

    /// It may run the user's code, so it must not be called on the driver.
    pub fn has(&self, code: CodeFingerprint) -> bool {
        let is_used = self.used.read().contains(&code);
        is_used || (self.declared)().contains(&code) || self.expected.read().values().any(|known| *known == Some(code))
    }
}

/// Reading all of it would slow a start. Its beginning has the sizes of its parts and the linker's build id.
fn identify_executable() -> io::Result<u64> {
    let file = File::open(std::env::current_exe()?)?;
    let metadata = file.metadata()?;
    let mut bytes = format!("{} {:?}", metadata.len(), metadata.modified()?).into_bytes();
    file.take(4_096).read_to_end(&mut bytes)?;
    Ok(Digest::of(&[&bytes]).as_number())
}
