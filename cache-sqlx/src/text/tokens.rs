//! Splits SQL into words, literals and parameters, by PostgreSQL's rules.

use std::ops::Range;

/// A warning shows this much of a statement.
const SHOWN_BYTES: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A keyword or a name, in any letter case.
    Word(&'a str),
    /// A name, without its quotes.
    Quoted(&'a str),
    Literal,
    Parameter(i32),
    Symbol(u8),
}

impl Token<'_> {
    pub fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn is_any(self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }
}

/// Each token with its place. Comments are left out.
pub(super) fn tokens(sql: &str) -> impl Iterator<Item = (Token<'_>, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            let start = end;
            let (token, length) = first_token(sql.get(start..).filter(|rest| !rest.is_empty())?);
            end += length;
            if let Some(token) = token {
                return Some((token, start..end));
            }
        }
    })
}

/// The token is `None` for a space or a comment. What is not closed reaches to the end.
fn first_token(sql: &str) -> (Option<Token<'_>>, usize) {
    let bytes = sql.as_bytes();
    let run = |from: usize, belongs: fn(u8) -> bool| from + bytes[from..].iter().take_while(|it| belongs(**it)).count();
    let (token, length) = match bytes {
        [b' ' | b'\t'..=b'\r', ..] => return (None, 1),
        [b'-', b'-', ..] => return (None, run(2, |byte| byte != b'\n' && byte != b'\r')),
        [b'/', b'*', ..] => return (None, comment_length(bytes)),
        [b'\'', ..] => (Token::Literal, quoted_length(bytes, false)),
        [b'e' | b'E', b'\'', ..] => (Token::Literal, 1 + quoted_length(&bytes[1..], true)),
        [b'"', ..] => {
            let length = quoted_length(bytes, false);
            (Token::Quoted(sql.get(1..length - 1).unwrap_or_default()), length)
        }
        [b'$', b'0'..=b'9', ..] => {
            let length = run(1, |byte| byte.is_ascii_digit());
            (Token::Parameter(sql[1..length].parse().unwrap_or(0)), length)
        }
        [b'$', ..] => match sql.get(..=run(1, is_in_name)).filter(|tag| tag.len() > 1 && tag.ends_with('$')) {
            Some(tag) => (Token::Literal, sql[tag.len()..].find(tag).map_or(sql.len(), |at| at + 2 * tag.len())),
            None => (Token::Symbol(b'$'), 1),
        },
        [b'0'..=b'9', ..] => (Token::Literal, run(1, |byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))),
        [first, ..] if is_in_name(*first) => {
            let length = run(1, |byte| is_in_name(byte) || byte == b'$');
            (Token::Word(&sql[..length]), length)
        }
        _ => (Token::Symbol(bytes[0]), 1),
    };
    (Some(token), length)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_length(bytes: &[u8], has_escapes: bool) -> usize {
    let (quote, mut at) = (bytes[0], 1);
    while let Some(&byte) = bytes.get(at) {
        if byte == quote && bytes.get(at + 1) != Some(&quote) {
            return at + 1;
        }
        at += if byte == quote || (has_escapes && byte == b'\\') { 2 } else { 1 };
    }
    bytes.len()
}

/// These comments nest.
fn comment_length(bytes: &[u8]) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < bytes.len() {
        (depth, at) = match bytes[at..] {
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    at
}

/// The text between the parameters, and the number of the parameter after each piece but the last.
pub(crate) fn around_parameters(sql: &str) -> (Vec<&str>, Vec<i32>) {
    let (mut pieces, mut numbers, mut start) = (Vec::new(), Vec::new(), 0);
    for (token, place) in tokens(sql) {
        if let Token::Parameter(number) = token {
            pieces.push(&sql[start..place.start]);
            numbers.push(number);
            start = place.end;
        }
    }
    pieces.push(&sql[start..]);
    (pieces, numbers)
}

/// The beginning of a statement on one line, with `?` for each literal and without its comments. It is safe to log.
pub(crate) fn without_values(sql: &str) -> String {
    let (mut text, mut end) = (String::new(), 0);
    for (token, place) in tokens(sql) {
        let shown = if token == Token::Literal { "?" } else { &sql[place.clone()] };
        if text.len() + shown.len() > SHOWN_BYTES {
            return text + " …";
        }
        if place.start > end && !text.is_empty() {
            text.push(' ');
        }
        text += shown;
        end = place.end;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_literal_or_comment_is_shown() {
        let sql = r#"SELECT 'it''s', E'a\'b', $x$ $$ ; $x$, $$b$$, 1.5e3, "a""$1", é$1 /* a /* b */ 'c */ -- d'
                     FROM t WHERE x=$12"#;
        assert_eq!(without_values(sql), r#"SELECT ?, ?, ?, ?, ?, "a""$1", é$1 FROM t WHERE x=$12"#);
        assert_eq!(around_parameters(sql).1, [12]);
    }

    #[test]
    fn any_text_is_split_without_a_panic_or_a_loss() {
        let parts = ["'", "\"", "$", "1", "e", "\\", "/*", "*/", "--", "\n", "é", ";", " ", "\0"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let sql = String::from_iter((0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]));
            let (pieces, numbers) = around_parameters(&sql);
            let numbers = numbers.iter().map(|number| format!("${number}")).chain([String::new()]);
            assert_eq!(
                String::from_iter(pieces.iter().zip(numbers).map(|(piece, number)| format!("{piece}{number}"))),
                sql
            );
            without_values(&sql);
        }
    }
}
