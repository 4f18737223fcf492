//! The key of each record.

use super::versions::NAMESPACE;
use crate::key::{Digest, Token};
use crate::remote::store::Swap;

/// With the rest of a key, this stays within the 250 bytes that a store must take.
pub(crate) const MAX_NAMESPACE_BYTES: usize = 160;

pub(crate) struct Layout {
    /// The namespace and the number of the format. No namespace has a `#`.
    prefix: String,
}

impl Layout {
    pub fn new(namespace: &str) -> Self {
        Self { prefix: format!("{namespace}#1") }
    }

    pub fn entry(&self, key: &Digest) -> String {
        format!("{}:entry:{key}", self.prefix)
    }

    pub fn version(&self, dependency: &Digest) -> String {
        format!("{}:version:{dependency}", self.prefix)
    }

    pub fn namespace_version(&self) -> String {
        self.version(&NAMESPACE)
    }

    pub fn timeline(&self) -> String {
        self.control("timeline")
    }

    /// Has a pod's answers to roll calls.
    pub fn answers(&self, pod: Token) -> String {
        self.control(&format!("answers:{pod}"))
    }

    pub fn cursor(&self, feed: &Digest) -> String {
        format!("{}:cursor:{feed}", self.prefix)
    }

    pub fn control_keys(&self, keys: &[String]) -> Vec<String> {
        keys.iter().map(|key| self.control(key)).collect()
    }

    pub fn control_swaps(&self, swaps: &[Swap]) -> Vec<Swap> {
        let mut swaps = swaps.to_vec();
        for Swap::Insert { key, .. } | Swap::Replace { key, .. } | Swap::Delete { key } in &mut swaps {
            *key = self.control(key);
        }
        swaps
    }

    fn control(&self, key: &str) -> String {
        format!("{}:control:{key}", self.prefix)
    }

    pub fn log_head(&self) -> String {
        format!("{}:log", self.prefix)
    }

    pub fn turn(&self) -> String {
        self.control("turn")
    }

    pub fn log_page(&self, last_batch: Token) -> String {
        format!("{}:log:{last_batch}", self.prefix)
    }
}
