//! Writes an expression that depends on no row as SQL again, for the probe.

use std::rc::Rc;

use super::facts::{Facts, Oid};
use super::tree::Tree;
use crate::text::{bytes_literal, literal};

const BOOL: Oid = 16;
const INTEGERS: [Oid; 3] = [20, 21, 23];
const UUID: Oid = 2_950;

/// The probe repeats a constant in several places, so this keeps it in proportion.
const MAX_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(super) struct Constant {
    /// It has the expression's own type, and needs no parentheses around it.
    pub sql: Rc<str>,
    /// Without a parameter, every entry of the statement has the same value.
    pub has_parameter: bool,
}

impl Constant {
    pub fn of_parameter(number: i64) -> Self {
        Self { sql: format!("${number}").into(), has_parameter: true }
    }

    /// Joins the parts, puts them between `before` and `after`, and casts that.
    pub fn of_parts(parts: &[Self], [before, between, after]: [&str; 3], to: &str) -> Option<Self> {
        let joined = Vec::from_iter(parts.iter().map(|part| &*part.sql)).join(between);
        let sql = format!("CAST({before}{joined}{after} AS {to})");
        (sql.len() <= MAX_BYTES)
            .then(|| Self { sql: sql.into(), has_parameter: parts.iter().any(|it| it.has_parameter) })
    }

    /// Dates are left out, since `'today'` has become a date by the time that it is in the tree.
    pub fn of_literal(node: &Tree, facts: &Facts) -> Option<Self> {
        let oid = node.oid("consttype");
        let of_type = facts.types.get(&oid)?;
        let text = match node.get("constvalue") {
            Tree::Nothing => "NULL".to_owned(),
            _ if oid == BOOL => (integer_in(node, facts)? != 0).to_string(),
            _ if INTEGERS.contains(&oid) => integer_in(node, facts)?.to_string(),
            _ if of_type.kind == 'e' => literal(of_type.labels.get(&(integer_in(node, facts)? as Oid))?),
            Tree::Datum(bytes) if oid == UUID => {
                literal(&String::from_iter(bytes.iter().map(|it| format!("{it:02x}"))))
            }
            _ if of_type.category == 'S' => bytes_literal(text_in(node, facts)?),
            _ => return None,
        };
        Self::of_parts(&[], [&text, "", ""], &of_type.name)
    }
}

/// `None` on a server whose numbers have their bytes the other way round. The `SELECT 1` after the statement shows that.
fn datum_in<'a>(node: &'a Tree, facts: &Facts) -> Option<&'a [u8]> {
    let one =
        facts.statement.items().first()?.items().last()?.list("targetList").first()?.get("expr").get("constvalue");
    match (one, node.get("constvalue")) {
        (Tree::Datum(one), Tree::Datum(bytes)) if one.first() == Some(&1) => Some(bytes),
        _ => None,
    }
}

pub(super) fn integer_in(node: &Tree, facts: &Facts) -> Option<i64> {
    let bytes = datum_in(node, facts)?;
    Some(match node.number("constlen")? {
        1 => (*bytes.first()?).into(),
        2 => i16::from_le_bytes(*bytes.first_chunk()?).into(),
        4 => i32::from_le_bytes(*bytes.first_chunk()?).into(),
        _ => i64::from_le_bytes(*bytes.first_chunk()?),
    })
}

/// In the server's encoding. The bytes come after four that hold their length.
pub(super) fn text_in<'a>(node: &'a Tree, facts: &Facts) -> Option<&'a [u8]> {
    let (header, text) = datum_in(node, facts).filter(|_| node.number("constlen") == Some(-1))?.split_first_chunk()?;
    (u32::from_le_bytes(*header) as usize == (text.len() + 4) << 2).then_some(text)
}
