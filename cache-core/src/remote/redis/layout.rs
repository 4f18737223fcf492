//! The names of keys and channels. They are part of the stored format.

use std::fmt::Display;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::key::{Digest, Token};
use crate::remote::{KeyId, Notice};

pub(super) const SLOTS: u16 = 16_384;

/// What is escaped in a name. Braces must be, because Redis would take them for the key's hash tag.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%').add(b' ');

#[derive(Clone)]
pub(super) struct Layout {
    pub namespace: String,
    /// Channels ignore the database number, so their names carry it.
    pub database: i64,
    pub pod: Token,
    pub sharding: Sharding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharding {
    /// One server has all the keys.
    None,
    /// The pod talks to each shard.
    Cluster,
    /// One endpoint hides the shards. Channels may be sharded too, so a script cannot publish.
    Proxy,
}

impl Sharding {
    /// The builder's method for it.
    pub fn setting(self) -> &'static str {
        match self {
            Self::None => "redis",
            Self::Cluster => "redis_cluster",
            Self::Proxy => "redis_proxy",
        }
    }
}

pub(super) struct EntryKeys {
    pub slot: u16,
    prefix: String,
}

impl EntryKeys {
    pub fn value(&self) -> String {
        [&self.prefix, "value"].concat()
    }

    pub fn lock(&self) -> String {
        [&self.prefix, "lock"].concat()
    }

    /// Holds the pods that wait for a lock, in order.
    pub fn queue(&self) -> String {
        [&self.prefix, "queue"].concat()
    }

    /// Holds the token of the last load that ended without a value.
    pub fn outcome(&self) -> String {
        [&self.prefix, "outcome"].concat()
    }
}

impl Layout {
    /// Whether the keys of a script must share a slot.
    pub fn is_sharded(&self) -> bool {
        self.sharding != Sharding::None
    }

    pub fn is_proxied(&self) -> bool {
        self.sharding == Sharding::Proxy
    }

    pub fn entry(&self, key: &KeyId) -> EntryKeys {
        let mut prefix = String::with_capacity(self.namespace.len() + key.name.len() + 80);
        prefix.extend([&self.namespace, ":"].into_iter().chain(utf8_percent_encode(&key.name, ESCAPED)));
        EntryKeys { slot: self.push_hash_tag(&mut prefix, &key.digest), prefix }
    }

    /// The slot and the key of a tag's version.
    pub fn tag(&self, tag: &Digest) -> (u16, String) {
        self.beside(tag, "tag")
    }

    /// The slot and the key of the earlier marks of a tag or an entry's key. It shares their slot.
    pub fn marks(&self, tag_or_key: &Digest) -> (u16, String) {
        self.beside(tag_or_key, "marks")
    }

    fn beside(&self, digest: &Digest, what: &str) -> (u16, String) {
        let mut key = String::with_capacity(self.namespace.len() + 80);
        key.push_str(&self.namespace);
        (self.push_hash_tag(&mut key, digest), key + what)
    }

    /// Adds `:{digest}:` to a key, and returns the key's slot. Without shards any slot will do.
    fn push_hash_tag(&self, key: &mut String, digest: &Digest) -> u16 {
        digest.with_text(|digest| {
            key.extend([":{", digest, "}:"]);
            if self.is_sharded() { slot_of(digest) } else { 0 }
        })
    }

    /// The hash of each name's version. A Cluster has one in every slot, because a script can read only
    /// keys in its own slot.
    pub fn versions(&self, slot: u16) -> String {
        self.in_slot(slot, "versions")
    }

    pub fn probe(&self, slot: u16) -> String {
        self.in_slot(slot, "probe")
    }

    /// Keys of this pod's own that hash to several slots, and so would be on several shards.
    pub fn scattered_probes(&self) -> Vec<String> {
        (0..8).map(|number| format!("{}:{{{number}}}:probe:{}", self.namespace, self.pod)).collect()
    }

    /// Holds a token and a time, so that pods notice when the server is flushed or its clock goes back.
    pub fn generation(&self, slot: u16) -> String {
        self.in_slot(slot, "generation")
    }

    /// The slot and the key of the claim to the namespace. They are the same however a pod connects.
    pub fn claim(&self) -> (u16, String) {
        let key = format!("{}:control:claim", self.namespace);
        (slot_of(&key), key)
    }

    /// Holds how far each pod's journal has reached the primary that has this slot.
    pub fn timeline(&self, slot: u16) -> String {
        self.in_slot(slot, "control:timeline")
    }

    /// Holds the position up to which a feed has been applied to the primary that has this slot.
    pub fn cursor(&self, slot: u16, feed: &Digest) -> String {
        self.in_slot(slot, &format!("cursor:{feed}"))
    }

    /// A record of the control channel. They all share a slot, so that one script can read many.
    pub fn control(&self, key: &str) -> String {
        self.in_slot(0, &format!("control:{key}"))
    }

    /// Behind a proxy, each pod puts a new token here when it has subscribed.
    pub fn latest_subscriber(&self) -> String {
        self.in_slot(0, "subscriber")
    }

    fn in_slot(&self, slot: u16, what: &str) -> String {
        if self.is_sharded() {
            format!("{}:{{{}}}:{what}", self.namespace, SLOT_TAGS[usize::from(slot)])
        } else {
            format!("{}:{what}", self.namespace)
        }
    }

    /// The channel for invalidations. A Cluster repeats each message on every node, and a pod subscribes
    /// to all of them. With the node's id in the name, the pod receives each message once.
    pub fn notices(&self, node: &str) -> String {
        format!("{}:{}:{node}:notices", self.namespace, self.database)
    }

    /// The channel on which this pod is told that a lease it waits for has ended.
    pub fn wakes(&self, node: &str) -> String {
        self.channel_of(node, self.pod)
    }

    /// The same for any pod. It also carries the answers to that pod's roll calls.
    pub fn channel_of(&self, node: &str, pod: impl Display) -> String {
        format!("{}:{}:{node}:pod:{pod}", self.namespace, self.database)
    }

    /// The channel for roll calls. A pod of release 0.2 would take one among the notices for a lost invalidation.
    pub fn roll_calls(&self, node: &str) -> String {
        self.channel_of(node, "all")
    }

    /// What comes between the namespace and the pod in every pod's [`wakes`](Self::wakes).
    pub fn middle_of_wakes(&self, node: &str) -> String {
        format!(":{}:{node}:pod:", self.database)
    }

    pub fn probe_channel(&self) -> String {
        format!("{}:probe", self.namespace)
    }
}

/// The slot that an invalidation changes. `None` if it changes all.
pub(super) fn slot_of_notice(notice: &Notice) -> Option<u16> {
    match notice {
        Notice::Key(KeyId { digest, .. }, _) | Notice::Tag(digest, _) => Some(slot_of(&digest.to_string())),
        Notice::Name(..) | Notice::Namespace(_) => None,
    }
}

fn slot_of(hash_tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag.as_bytes()) % SLOTS
}

/// For each slot, the smallest number whose decimal form hashes to it.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    const ENOUGH: u32 = 110_000;
    let mut tags = vec![0; SLOTS.into()];
    for number in (0..ENOUGH).rev() {
        tags[usize::from(slot_of(&number.to_string()))] = number;
    }
    tags
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(&SLOT_TAGS[usize::from(slot)].to_string()) == slot));
    }
}
