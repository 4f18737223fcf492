use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::broadcast::Receiver;

use crate::engine::{Engine, Seen};
use crate::invalidation::{Tag, digest_of};
use crate::remote::{Effect, Notice};

/// The fleet's invalidations as they happen, from [`Fleet::watch`](super::Fleet::watch).
#[must_use]
pub struct Watch {
    seen: Receiver<Seen>,
    /// Keeps the subscription up.
    engine: Arc<Engine>,
}

/// What a [`Watch`] sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "event")]
#[non_exhaustive]
pub enum Event {
    /// Entries were invalidated.
    #[non_exhaustive]
    Purge {
        /// Which ones.
        #[serde(flatten)]
        scope: Scope,
    },
    /// Entries were marked as stale.
    #[non_exhaustive]
    Stale {
        /// Which ones.
        #[serde(flatten)]
        scope: Scope,
    },
    /// Some invalidations may not be shown: the subscription broke, or the watcher fell 16,384 behind.
    Gap,
}

/// The entries that an invalidation is for. Only the digests of tags and keys leave their pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "scope")]
#[non_exhaustive]
pub enum Scope {
    /// Those that carry a tag. See [`Scope::of_tag`].
    #[non_exhaustive]
    Tag {
        /// The tag's.
        digest: String,
    },
    /// One entry.
    #[non_exhaustive]
    Key {
        /// Its function, layer or `Named`.
        name: String,
        /// As in the log and in an [`Explanation`](crate::Explanation).
        digest: String,
    },
    /// Those of one function, layer or `Named`.
    #[non_exhaustive]
    Name {
        /// Which one.
        name: String,
    },
    /// All in the namespace.
    All,
}

impl Scope {
    /// The scope of an invalidation of this tag, to compare others with.
    pub fn of_tag(tag: impl Tag) -> Self {
        Self::Tag { digest: digest_of(&tag).to_string() }
    }
}

impl Watch {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        Self { seen: engine.watch(), engine: Arc::clone(engine) }
    }

    /// Waits for the next event, or gives `None` once the cache has shut down. It is cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        let seen = self.engine.tasks.stop.run_until_cancelled(self.seen.recv()).await?;
        let Ok(Seen::Notice(notice)) = seen else { return Some(Event::Gap) };
        let (scope, effect) = match notice {
            Notice::Tag(tag, effect) => (Scope::Tag { digest: tag.to_string() }, effect),
            Notice::Key(key, effect) => {
                (Scope::Key { name: key.name.to_string(), digest: key.digest.to_string() }, effect)
            }
            Notice::Name(name, effect) => (Scope::Name { name: name.to_string() }, effect),
            Notice::Namespace(effect) => (Scope::All, effect),
        };
        Some(if effect == Effect::Remove { Event::Purge { scope } } else { Event::Stale { scope } })
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
