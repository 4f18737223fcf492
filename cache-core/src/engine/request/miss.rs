//! What the hit path hands on when it has no value.

use std::sync::Arc;

use crate::engine::pod::state::Engine;
use crate::key::KeyWriter;
use crate::local::{Identity, Key, KeyRef};

/// A key that the hit path has no value for. Boxed, so that a hit's result fits in registers.
pub struct Miss(pub(super) Box<Missed>);

pub(super) struct Missed {
    pub engine: Arc<Engine>,
    /// `None` is a key past the size limit.
    pub key: Option<Key>,
    pub exclusion: Option<Exclusion>,
    /// Whether memory had an entry, which the call may be able to use after all.
    pub had_entry: bool,
}

/// What keeps a call out of the cache. A load around it still inherits from it.
#[derive(Clone, Copy)]
pub(super) enum Exclusion {
    When,
    Transaction(Transaction),
}

/// What is known of a call's database transaction.
#[derive(Clone, Copy)]
pub enum Transaction {
    /// An argument is in one.
    Open,
    /// An argument of this type cannot be asked.
    Possible(&'static str),
}

impl Miss {
    #[cold]
    pub(crate) fn new(engine: &Arc<Engine>, key: Option<Key>) -> Self {
        Self(Box::new(Missed { engine: Arc::clone(engine), key, exclusion: None, had_entry: true }))
    }

    /// For a call that its `when` keeps out of the cache.
    pub fn excluded(mut self) -> Self {
        self.0.exclusion = Some(Exclusion::When);
        self
    }

    pub fn in_transaction(mut self, transaction: Transaction) -> Self {
        self.0.exclusion = Some(Exclusion::Transaction(transaction));
        self
    }

    #[cold]
    pub(crate) fn of_key(engine: &Arc<Engine>, identity: &Identity, key: &KeyWriter, had_entry: bool) -> Self {
        let exclusion = key.is_in_transaction().then_some(Exclusion::Transaction(Transaction::Open));
        let key = key.encoded().map(|key| KeyRef(identity.owner, key).to_owned());
        Self(Box::new(Missed { engine: Arc::clone(engine), key, exclusion, had_entry }))
    }

    /// Addresses a key without reading it.
    pub(crate) fn of(engine: &Arc<Engine>, identity: &Identity, write_key: impl FnOnce(&mut KeyWriter)) -> Self {
        let mut key = KeyWriter::new();
        write_key(&mut key);
        Self::of_key(engine, identity, &key, true)
    }
}
