//! The spellings of a tag.
//!
//! A query can find a row under another spelling than the row has: `ADA` in a `citext` column or through `lower()`, a
//! UUID in capitals, a number with zeros before it. So an entry also depends on its tag's folded form, and a write also
//! invalidates the folded form of its tag. Both are worked out here, so the two agree whatever the database's locale is.

use std::borrow::Cow;

/// How it is worked out is part of the stored format. Most tags are their own folded form.
pub(crate) fn folded(tag: &str) -> Cow<'_, str> {
    let letters = folded_letters(tag);
    let mut text = String::with_capacity(letters.len());
    for piece in letters.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        if word.len() == 32 && word.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            text += &[0..8, 8..12, 12..16, 16..20, 20..32].map(|group| without_zeros(&word[group])).join("-");
        } else {
            text += without_zeros(word);
        }
        text += &piece[word.len()..];
    }
    if text == tag { tag.into() } else { text.into() }
}

/// The part of folding that goes letter by letter. So if one text is inside another, it still is afterwards.
pub(super) fn folded_letters(text: &str) -> Cow<'_, str> {
    // U+0307 is the dot that a Turkish capital I leaves behind.
    let is_dropped = |letter: &char| letter.is_whitespace() || ['+', '{', '}', '\u{307}'].contains(letter);
    // The cache's own tags begin with a control character, and have only one spelling.
    if text.starts_with('\u{1f}')
        || text.chars().all(|it| it.is_ascii() && !it.is_ascii_uppercase() && !is_dropped(&it))
    {
        return text.into();
    }
    // Some letters have two small forms and one capital.
    let letters = text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    letters.filter(|letter| !is_dropped(letter)).collect()
}

fn without_zeros(word: &str) -> &str {
    if word.is_empty() || !word.bytes().all(|digit| digit.is_ascii_digit()) {
        return word;
    }
    let (leading, _last) = word.split_at(word.len() - 1);
    &word[leading.len() - leading.trim_start_matches('0').len()..]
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
            &["item:0", "item:000"],
            &["day:2026-2-3", "day:2026-02-03"],
            &[
                "id:a0eebc99-9c0b-4ef8-12-6bb9bd380a11",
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
