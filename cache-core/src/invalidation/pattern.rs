//! A template without the names of its columns, and the tags that it could have given.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::spelling::folded_letters;
use super::tag::digest_of;
use crate::key::Digest;

/// A shorter word is close to too many others.
const SHORTEST_COMPARED_WORD: usize = 4;

pub(crate) struct Pattern {
    /// The first template that has this pattern.
    pub template: String,
    /// The text around its placeholders, with its letters folded.
    pieces: Vec<String>,
    /// It stands for all the template's tags. A template with no placeholder has only one tag, and this is it.
    pub broad_tag: Digest,
    /// Whether this pod has had one of its tags.
    pub is_used: Arc<AtomicBool>,
}

impl Pattern {
    pub fn of(template: &str) -> Self {
        let (mut pieces, mut piece, mut rest) = (Vec::new(), String::new(), template);
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            piece += &rest[..at];
            rest = match after.strip_prefix(brace) {
                Some(after) => {
                    piece += brace;
                    after
                }
                None => {
                    pieces.push(std::mem::take(&mut piece));
                    after.split_once('}').map_or("", |(_, after)| after)
                }
            };
        }
        pieces.push(piece + rest);
        let escaped = Vec::from_iter(pieces.iter().map(|piece| piece.replace('{', "{{").replace('}', "}}")));
        let broad_tag = match &pieces[..] {
            [only] => digest_of(only),
            _ => digest_of(&format!("\u{1f}template {}", escaped.join("{}"))),
        };
        let pieces = pieces.iter().map(|piece| folded_letters(piece).into_owned()).collect();
        Self { template: template.to_owned(), pieces, broad_tag, is_used: Arc::default() }
    }

    /// A tag that the template could give.
    pub fn sample(&self) -> String {
        self.pieces.join("0")
    }

    /// Whether the template could have given this tag, in any letter case.
    pub fn could_give(&self, tag: &str) -> bool {
        self.matches(&folded_letters(tag))
    }

    /// The word that all its tags begin with. `None` if a value is part of that word.
    pub fn first_word(&self) -> Option<&str> {
        let word = first_word(&self.pieces[0]);
        (self.pieces.len() == 1 || word.len() < self.pieces[0].len()).then_some(word)
    }

    /// `tag` has its letters folded.
    pub fn matches(&self, tag: &str) -> bool {
        let [first, middle @ .., last] = &self.pieces[..] else { return tag == self.pieces[0] };
        let between = tag.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
        middle.iter().fold(between, |rest, piece| Some(rest?.split_once(piece.as_str())?.1)).is_some()
    }

    /// Whether a tag that does not match was probably meant to.
    pub fn resembles(&self, tag: &str) -> bool {
        let (word, own) = (first_word(tag), first_word(&self.pieces[0]));
        // `articles` is the usual tag for a list, and no mistake for `article:{id}`.
        let are_of_one_kind = (word.len() < tag.len()) == (self.pieces.len() > 1 || own.len() < self.pieces[0].len());
        let allowed = if own.len() < 8 { 1 } else { 2 };
        are_of_one_kind
            && word.len().max(own.len()) >= SHORTEST_COMPARED_WORD
            && word.len().abs_diff(own.len()) <= allowed
            && strsim::osa_distance(word, own) <= allowed
    }
}

pub(super) fn first_word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_what_its_template_could_have_given() {
        for (template, matching, other) in [
            ("item:{id}", "item:7:x", "items:7"),
            ("{tenant}:Order:{id}:lines", "a:order:b:order:1:lines", "a:order:1"),
            ("a{x}a", "aa", "a"),
            ("{{all}}", "all", "all:1"),
        ] {
            let pattern = Pattern::of(template);
            assert!(pattern.matches(matching) && !pattern.matches(other), "{template}");
        }
        assert_eq!(Pattern::of("{{{a}}}:{b}").broad_tag, digest_of("\u{1f}template {{{}}}:{}"));
        assert_eq!(Pattern::of("{{all}}").broad_tag, digest_of("{all}"));
    }
}
