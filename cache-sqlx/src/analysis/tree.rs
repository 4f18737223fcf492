//! Reads the text of a `pg_node_tree`, such as `{VAR :varno 1 :varattno 2}`.

use std::iter::Peekable;

use serde::Deserialize;

use super::facts::Oid;

/// Bounds the stack, here and in the walk.
pub(super) const MAX_DEPTH: usize = 200;

/// A field that is missing reads as `Nothing`, so a release of PostgreSQL may lack one.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "String")]
pub(super) enum Tree {
    #[default]
    Nothing,
    Word(Box<str>),
    List(Vec<Tree>),
    Node(Box<str>, Vec<(Box<str>, Tree)>),
    /// A constant, as the server has it in memory.
    Datum(Vec<u8>),
    /// It nests too deep, or does not have the form above.
    Unreadable,
}

impl Tree {
    /// Without a final `EXPR`, which some releases leave out.
    pub fn kind(&self) -> &str {
        if let Self::Node(kind, _) = self { kind.strip_suffix("EXPR").unwrap_or(kind) } else { "" }
    }

    pub fn fields(&self) -> &[(Box<str>, Self)] {
        if let Self::Node(_, fields) = self { fields } else { &[] }
    }

    pub fn get(&self, field: &str) -> &Self {
        self.fields().iter().find(|(name, _)| **name == *field).map_or(&Self::Nothing, |(_, value)| value)
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn list(&self, field: &str) -> &[Self] {
        self.get(field).items()
    }

    /// PostgreSQL counts from 1.
    pub fn nth(&self, field: &str, number: Option<i64>) -> &Self {
        let index = number.and_then(|number| usize::try_from(number - 1).ok());
        index.and_then(|index| self.list(field).get(index)).unwrap_or(&Self::Nothing)
    }

    pub fn as_word(&self) -> &str {
        if let Self::Word(word) = self { word } else { "" }
    }

    pub fn number(&self, field: &str) -> Option<i64> {
        self.get(field).as_word().parse().ok()
    }

    /// No object has the number 0.
    pub fn oid(&self, field: &str) -> Oid {
        self.get(field).as_word().parse().unwrap_or(0)
    }

    /// Whether the field is true, or is a node or a list.
    pub fn has(&self, field: &str) -> bool {
        let value = self.get(field);
        !matches!(value, Self::Nothing) && value.as_word() != "false"
    }
}

impl From<String> for Tree {
    fn from(text: String) -> Self {
        let mut tokens = tokens(&text).peekable();
        read(&mut tokens, 0).filter(|_| tokens.next().is_none()).unwrap_or(Self::Unreadable)
    }
}

/// A backslash makes the next character a part of the word.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\n', '\t']);
        let mut is_escaped = false;
        let ends_word = |letter: char| {
            let ends = !is_escaped && " \n\t(){}".contains(letter);
            is_escaped = !is_escaped && letter == '\\';
            ends
        };
        let token;
        (token, rest) = rest.split_at_checked(rest.find(ends_word).unwrap_or(rest.len()).max(1))?;
        Some(token)
    })
}

fn read<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Option<Tree> {
    // A node's children are mostly in a list, which is a level too.
    if depth > 2 * MAX_DEPTH {
        return None;
    }
    Some(match tokens.next()? {
        "<>" => Tree::Nothing,
        "(" => {
            let mut items = Vec::new();
            while tokens.next_if_eq(&")").is_none() {
                items.push(read(tokens, depth + 1)?);
            }
            Tree::List(items)
        }
        "{" => {
            let (kind, mut fields) = (tokens.next()?, Vec::new());
            while tokens.next_if_eq(&"}").is_none() {
                let name = tokens.next()?.strip_prefix(':')?;
                let value = if name == "constvalue" { read_datum(tokens) } else { read(tokens, depth + 1) };
                fields.push((name.into(), value?));
            }
            Tree::Node(kind.into(), fields)
        }
        ")" | "}" => return None,
        word => Tree::Word(word.into()),
    })
}

/// It is written as its length and then `[ 1 0 0 0 ]`. Whether a byte has a sign depends on the server's processor.
fn read_datum<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Option<Tree> {
    if tokens.next()? == "<>" {
        return Some(Tree::Nothing);
    }
    tokens.next().filter(|token| *token == "[")?;
    let bytes = tokens.take_while(|token| *token != "]").map(|byte| Some(byte.parse::<i16>().ok()? as u8));
    bytes.collect::<Option<_>>().map(Tree::Datum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_part_of_the_tree() {
        let tree = Tree::from(r#"{A :name :relid :alias \}\ :relid\ 7\\ :list ("é" {B}) :relid 8}"#.to_owned());
        assert_eq!((tree.oid("relid"), tree.list("list").len(), tree.fields().len()), (8, 2, 4));
    }

    #[test]
    fn a_tree_that_is_cut_or_too_deep_is_unreadable() {
        let deep = "(".repeat(100_000) + &")".repeat(100_000);
        for text in ["", "{A :b", "{A b 1}", "(1))", "{A :constvalue 4 [ x ]}", &deep] {
            assert!(matches!(Tree::from(text.to_owned()), Tree::Unreadable), "{text:.20}");
        }
    }
}
