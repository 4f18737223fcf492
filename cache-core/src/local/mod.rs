//! What a pod keeps in its own memory: entries, the names that they belong to, and the fences that
//! invalidate them.

mod check_state;
mod entry;
mod eviction;
mod extras;
mod fence;
mod fence_set;
mod fence_slots;
mod fences;
mod ghosts;
mod history;
mod identity;
mod idle;
mod key;
mod known_code;
mod late;
mod log;
mod memory;
mod names;
mod removal;
mod switches;

pub(crate) use self::entry::{Entry, NewEntry, VerifiedAt};
pub(crate) use self::eviction::Limits;
pub(crate) use self::fence::{Fence, Sequence};
pub(crate) use self::fence_set::FenceSet;
pub(crate) use self::fences::Fences;
pub(crate) use self::history::Reason;
pub use self::identity::Identity;
pub(crate) use self::key::{Key, KeyRef};
pub(crate) use self::known_code::{DeclaredCode, KnownCode};
pub(crate) use self::late::{LateDependencies, SharedSet, WrittenSet};
pub(crate) use self::memory::Memory;
pub(crate) use self::names::{Name, Names, Variant};
pub use self::removal::{Removal, RemovalCause};
pub(crate) use self::removal::{RemovalListener, cause_of_death};
pub use self::switches::Mode;
pub(crate) use self::switches::{Switch, Switches};
