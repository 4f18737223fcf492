//! What a flight is for, and what its steps hand to each other.

use std::sync::Arc;

use crate::engine::serve::demand::{AgeLimit, Assurance};
use crate::key::{Digest, Token};
use crate::local::{Checked, Dependencies, Entry, KeyHash, LateDependencies, Sequence, VerifiedAt};
use crate::remote::{Lease, Stored, TagVersions};
use crate::time::{Millis, Tick};

/// What a flight's creator decides.
pub(crate) struct Plan {
    pub target: Target,
    /// The name, and the tags from the creator's arguments.
    pub dependencies: Dependencies,
    pub purpose: Purpose,
    /// Whether other callers may join it.
    pub is_shared: bool,
    /// Whether only its creator may load, as for `set` and for the keys of a batch.
    pub is_reserved: bool,
    pub assurance: Assurance,
    pub uses_store: bool,
    pub lease: Millis,
    pub load_limit: Millis,
}

/// The value that a flight is to get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Target {
    pub hash: KeyHash,
    pub digest: Digest,
    /// Tells the versions and the value types of one key apart.
    pub variant: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A caller waits, and takes a value up to this old.
    Read(AgeLimit),
    /// It loads in the background, to replace a value that is being served.
    Refresh,
    /// Its creator brings the value or the origin, whatever the store has.
    Replace,
    /// Like `Replace`, but it holds nothing that others wait for, so the watchdog leaves it alone.
    Unshared,
}

/// Noted before the store or the origin is asked, since the answer may be as old as the question.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// The pod's last invalidation at that moment.
    pub since: Sequence,
    pub verified: VerifiedAt,
    /// What has happened since then to the key, the name and the tags from the arguments.
    pub checked: Checked,
}

/// Two builds can have the same code for a function, and different code for a cached function that it calls. Their
/// values then have the same field in the store. So that neither overwrites the other's, the later one moves aside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Place {
    #[default]
    First,
    Aside,
}

/// What the flight knows when it asks the store.
#[derive(Default)]
pub(crate) struct Hints {
    pub place: Place,
    /// A value in the store that did not decode, is too old, or cites something that was invalidated.
    pub ignored: Option<Token>,
    /// The copy in memory that may have missed an invalidation.
    pub unconfirmed: Option<Arc<Entry>>,
}

/// A value from the store, still encoded.
pub(crate) struct Fetched {
    pub stored: Stored,
    pub late: LateDependencies,
    pub terms: Option<u64>,
    pub place: Place,
    pub attempt: Attempt,
}

/// The right to write a load's value to the store.
pub(crate) struct Grant {
    pub lease: Lease,
    pub field: String,
    pub tag_versions: TagVersions,
}

/// What a flight's value or error was built from. Callers that joined could not know its late dependencies.
#[derive(Clone)]
pub(crate) struct Basis {
    pub dependencies: Dependencies,
    /// The pod's last invalidation when the result was asked for.
    pub since: Sequence,
    /// When an error was last known to be current. A value has that in its entry.
    pub failure_verified_at: Option<Tick>,
    /// The result is only for the caller whose origin gave it.
    pub is_private: bool,
}
