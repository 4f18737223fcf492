//! Puts text into SQL so that it stays text.

use std::fmt::Write;

/// It means the same whatever `standard_conforming_strings` is. PostgreSQL refuses one that has a NUL.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000"))
}

/// For text that is already in the server's encoding.
pub(crate) fn bytes_literal(bytes: &[u8]) -> String {
    bytes.iter().fold("E'".to_owned(), |mut sql, byte| {
        _ = write!(sql, r"\x{byte:02x}");
        sql
    }) + "'"
}

/// A NUL would end the message, so a character that no name of a setting may have takes its place.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\"").replace('\0', " "))
}
