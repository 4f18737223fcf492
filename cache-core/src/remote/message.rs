//! The text in which invalidations travel between pods.
//!
//! ```text
//! 1 sender effect scope          one invalidation, which has happened
//! 2 sender phase effect scope    the phase is `whole`, `begun:id` or `ended:id`
//! ```
//!
//! The effect is `remove` or `stale`. The scope is `key digest name`, `tag digest`, `name name` or
//! `namespace`. In format 2, `tag` may have several digests, separated by commas.

use super::notice::{Effect, KeyId, Notice};
use crate::key::{Digest, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The data changed in one step with this message.
    Whole,
    /// The data is about to change.
    Begun(Token),
    /// The change that was announced under this id is over.
    Ended(Token),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub phase: Phase,
    pub notices: Vec<Notice>,
}

impl Message {
    pub fn to_text(sender: Token, phase: Phase, notice: &Notice) -> String {
        let head = head(sender, phase, 1);
        match notice {
            Notice::Key(key, effect) => format!("{head} {} key {} {}", effect.verb(), key.digest, key.name),
            Notice::Tag(tag, effect) => format!("{head} {} tag {tag}", effect.verb()),
            Notice::Name(name, effect) => format!("{head} {} name {name}", effect.verb()),
            Notice::Namespace(effect) => format!("{head} {} namespace", effect.verb()),
        }
    }

    pub fn text_of_removed_tags(sender: Token, phase: Phase, tags: &[Digest]) -> String {
        let digests = Vec::from_iter(tags.iter().map(Digest::to_string)).join(",");
        format!("{} remove tag {digests}", head(sender, phase, tags.len()))
    }

    /// Looks no further than the sender, which is much cheaper than parsing all.
    pub fn is_from(text: &[u8], sender: Token) -> bool {
        let word = text.split(|byte| *byte == b' ').nth(1).and_then(|word| str::from_utf8(word).ok());
        word.is_some_and(|word| word.parse() == Ok(sender))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (format, rest) = str::from_utf8(text).ok()?.split_once(' ')?;
        let (sender, rest) = rest.split_once(' ')?;
        sender.parse::<Token>().ok()?;
        let (phase, rest) = match format {
            "1" => ("whole", rest),
            "2" => rest.split_once(' ')?,
            _ => return None,
        };
        let phase = match phase.split_once(':') {
            None if phase == "whole" => Phase::Whole,
            Some(("begun", id)) => Phase::Begun(id.parse().ok()?),
            Some(("ended", id)) => Phase::Ended(id.parse().ok()?),
            _ => return None,
        };
        Some(Self { phase, notices: parse_notices(rest)? })
    }
}

fn head(sender: Token, phase: Phase, items: usize) -> String {
    match phase {
        Phase::Whole if items == 1 => format!("1 {sender}"),
        Phase::Whole => format!("2 {sender} whole"),
        Phase::Begun(id) => format!("2 {sender} begun:{id}"),
        Phase::Ended(id) => format!("2 {sender} ended:{id}"),
    }
}

fn parse_notices(text: &str) -> Option<Vec<Notice>> {
    let mut words = text.splitn(3, ' ');
    let verb = words.next()?;
    let effect = [Effect::Remove, Effect::MarkStale].into_iter().find(|effect| effect.verb() == verb)?;
    match (words.next()?, words.next()) {
        ("key", Some(rest)) => {
            let (digest, name) = rest.split_once(' ')?;
            Some(vec![Notice::Key(KeyId { name: name.into(), digest: digest.parse().ok()? }, effect)])
        }
        ("tag", Some(tags)) => tags.split(',').map(|tag| Some(Notice::Tag(tag.parse().ok()?, effect))).collect(),
        ("name", Some(name)) => Some(vec![Notice::Name(name.into(), effect)]),
        ("namespace", None) => Some(vec![Notice::Namespace(effect)]),
        _ => None,
    }
}
