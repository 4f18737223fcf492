//! The spellings of a tag.
//!
//! A query can find a row under another spelling than the row has: `ADA` in a `citext` column or through `lower()`, a
//! UUID in capitals, a number with zeros before it. So an entry also depends on its tag's folded form, and a write also
//! invalidates the folded form of its tag. Both are worked out here, so the two agree whatever the database's locale is.

use std::borrow::Cow;

/// How it is worked out is part of the stored format. Most tags are their own folded form.
pub(crate) fn folded(tag: &str) -> Cow<'_, str> {
    if is_internal(tag) {
        return tag.into();
    }
    let mut text = String::with_capacity(tag.len());
    for piece in tag.split(is_dropped) {
        let letters = folded_letters(piece);
        let mut rest = &*letters;
        while let Some(first) = rest.chars().next() {
            let length = if let Some((uuid, length)) = uuid_at_start(rest) {
                text += &uuid;
                length
            } else if first.is_ascii_digit() {
                let digits = &rest[..rest.bytes().take_while(u8::is_ascii_digit).count()];
                text += Some(digits.trim_start_matches('0')).filter(|number| !number.is_empty()).unwrap_or("0");
                digits.len()
            } else {
                text.push(first);
                first.len_utf8()
            };
            rest = &rest[length..];
        }
    }
    if text == tag { tag.into() } else { text.into() }
}

/// The part of folding that goes letter by letter. So if one text is inside another, it still is afterwards.
pub(super) fn folded_letters(text: &str) -> Cow<'_, str> {
    if is_internal(text) || text.chars().all(|it| it.is_ascii() && !it.is_ascii_uppercase() && !is_dropped(it)) {
        return text.into();
    }
    // Some letters have two small forms and one capital.
    let letters = text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    letters.filter(|letter| !is_dropped(*letter)).collect()
}

/// The cache's own tags have only one spelling.
fn is_internal(tag: &str) -> bool {
    tag.starts_with('\u{1f}')
}

/// U+0307 is the dot that a Turkish capital I leaves behind.
fn is_dropped(letter: char) -> bool {
    letter.is_whitespace() || ['+', '{', '}', '\u{307}'].contains(&letter)
}

/// The UUID with its hyphens, and its length as it is written.
fn uuid_at_start(text: &str) -> Option<(String, usize)> {
    let (mut groups, mut rest) = ([""; 5], text);
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        rest = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest);
        (groups[index], rest) =
            rest.split_at_checked(length).filter(|(group, _)| group.bytes().all(|it| it.is_ascii_hexdigit()))?;
    }
    (!rest.starts_with(|next: char| next.is_ascii_hexdigit())).then(|| (groups.join("-"), text.len() - rest.len()))
}

/// A placeholder that nobody has filled in, as in `depends_on("issue:{id}")`. A path with braces is none.
pub(super) fn placeholder_in(tag: &str) -> Option<&str> {
    let is_name = |name: &&str| {
        name.len() <= 40
            && name.starts_with(|letter: char| letter.is_ascii_lowercase())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter))
    };
    let mut candidates = tag.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    candidates.find(is_name).filter(|_| !tag.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_that_find_one_row_have_one_folded_form() {
        for spellings in [
            &["user:ada", "user:Ada", "USER:ADA  ", "user: ada"][..],
            &["user:οδοσ", "user:ΟΔΟΣ", "user:οδος"],
            &["user:istanbul", "user:İSTANBUL", "user:ıstanbul"],
            &["user:strasse", "user:straße", "user:STRAẞE"],
            &["item:7", "item:007", "item:+7"],
            &["order7", "order007", "order 007"],
            &[
                "doc00eebc99-9c0b-4ef8-0012-6bb9bd380a11",
                "doc 00eebc999c0b4ef800126bb9bd380a11",
                "doc00eebc999c0b4ef800126bb9bd380a11",
            ],
            &["item:0", "item:000"],
            &["day:2026-2-3", "day:2026-02-03"],
            &[
                "id:a0eebc99-9c0b-4ef8-0012-6bb9bd380a11",
                "id:A0EEBC99-9C0B-4EF8-0012-6BB9BD380A11",
                "id:{a0eebc999c0b4ef800126bb9bd380a11}",
            ],
        ] {
            for spelling in spellings {
                assert_eq!(folded(spelling), spellings[0], "{spelling}");
            }
        }
        assert!(matches!(folded("order_line:70:a-b"), Cow::Borrowed(_)));
    }
}
