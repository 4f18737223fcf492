//! What each load was built from. A value or an error carries its load's number, so the checks can tell.

use std::io;

use serde::{Deserialize, Serialize};

use super::history::Moment;
use super::names::{Name, Tag};

const FAILED: &str = "these loads failed: ";

/// The value of every entry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Row {
    pub key: u8,
    pub version: u64,
    pub load: usize,
}

/// One key's part in a load, or a value for `set`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub pod: usize,
    pub name: Name,
    pub key: u8,
    /// The row's version when it began.
    pub version: u64,
    /// Its late tag is added once the cache can know of it.
    pub tags: Vec<Tag>,
    pub is_in_batch: bool,
    pub began: Moment,
    /// When it gave its late tag to the cache.
    pub named: Option<(Point, Moment)>,
    pub inner: Option<InnerCall>,
    pub ended: Option<Moment>,
    pub has_failed: bool,
}

/// Where in a load its late tag is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    Start,
    Middle,
    End,
    /// By `tags_with`.
    Value,
}

/// A cached call inside a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InnerCall {
    /// The load whose value or error it got.
    pub load: usize,
    pub began: Moment,
    pub ended: Moment,
    pub ran_its_loader: bool,
}

/// Callers that waited get only an error's text, so the numbers go there.
pub fn error_of(rows: &[Row]) -> io::Error {
    io::Error::other(format!("{FAILED}{}", serde_json::to_string(rows).unwrap()))
}

/// Empty for an error of the cache's own.
pub fn rows_in(error: &io::Error) -> Vec<Row> {
    let text = error.to_string();
    text.split_once(FAILED).map_or_else(Vec::new, |(_, rows)| serde_json::from_str(rows).unwrap())
}
