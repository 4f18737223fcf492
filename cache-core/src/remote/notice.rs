//! An invalidation, and the text in which it travels between pods.

use std::sync::Arc;

use crate::key::{Digest, Token};

/// The version of a notice's text.
const FORMAT: &str = "1";

/// One key in the store, where its values and its lease are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct KeyId {
    pub name: Arc<str>,
    pub digest: Digest,
}

impl KeyId {
    /// The digest leaves out the entry's version, so that an invalidation from either release removes both.
    pub fn new(name: &Arc<str>, components: &[u8]) -> Self {
        Self { name: Arc::clone(name), digest: Digest::of(&[b"key", name.as_bytes(), components]) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Effect {
    Remove,
    MarkStale,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Notice {
    Key(KeyId, Effect),
    Tag(Digest, Effect),
    Name(Arc<str>),
    Namespace,
}

impl Notice {
    pub fn to_text(&self, sender: Token) -> String {
        let verb = |effect| match effect {
            Effect::Remove => "remove",
            Effect::MarkStale => "stale",
        };
        let body = match self {
            Self::Key(key, effect) => format!("{} key {} {}", verb(*effect), key.digest, key.name),
            Self::Tag(tag, effect) => format!("{} tag {tag}", verb(*effect)),
            Self::Name(name) => format!("remove name {name}"),
            Self::Namespace => "remove namespace".to_owned(),
        };
        format!("{FORMAT} {sender} {body}")
    }

    /// Returns the sender and the notice.
    pub fn parse(text: &[u8]) -> Option<(Token, Self)> {
        let mut words = str::from_utf8(text).ok()?.splitn(5, ' ');
        words.next().filter(|format| *format == FORMAT)?;
        let sender = words.next()?.parse().ok()?;
        let effect = match words.next()? {
            "remove" => Effect::Remove,
            "stale" => Effect::MarkStale,
            _ => return None,
        };
        let notice = match (words.next()?, words.next()) {
            ("key", Some(rest)) => {
                let (digest, name) = rest.split_once(' ')?;
                Self::Key(KeyId { name: name.into(), digest: digest.parse().ok()? }, effect)
            }
            ("tag", Some(tag)) => Self::Tag(tag.parse().ok()?, effect),
            ("name", Some(name)) => Self::Name(name.into()),
            ("namespace", None) => Self::Namespace,
            _ => return None,
        };
        Some((sender, notice))
    }
}
