//! Applies an invalidation in this pod. That is one record in the log, however many entries it reaches.

use std::sync::Arc;

use crate::engine::flight::shared::Flight;
use crate::engine::pod::state::Engine;
use crate::engine::pod::upkeep;
use crate::key::{Digest, Fingerprint};
use crate::remote::{Dependency, Notice};

/// `spared` is the flight that invalidates its own key, in order to store the next value.
pub(crate) fn apply(engine: &Engine, notice: &Notice, spared: Option<&Flight>) {
    let add = |subject, effect| upkeep::after_invalidation(engine, engine.log.add(subject, effect));
    match (notice, spared) {
        (Notice::Key(_, effect), Some(flight)) => {
            upkeep::after_invalidation(engine, flight.add_own_invalidation(*effect));
        }
        (Notice::Key(key, effect), None) => add(key.digest.fingerprint(), *effect),
        (Notice::Tag(tag, effect), _) => add(tag.fingerprint(), *effect),
        // The pod may never have used the name, and still hold entries from the store that have inherited it.
        (Notice::Name(name, effect), _) => add(Dependency::Name(Arc::clone(name)).digest().fingerprint(), *effect),
        (Notice::Namespace(effect), _) => {
            // It comes first, so that a load which begins after its name's record trusts no stamp from before.
            add(namespace_subject(), *effect);
            engine.names.all().iter().for_each(|name| add(name.fingerprint, *effect));
        }
    }
}

/// What the log has of a namespace's invalidation, for those who depend on no name.
pub(crate) fn namespace_subject() -> Fingerprint {
    Digest::of(&[b"namespace"]).fingerprint()
}
