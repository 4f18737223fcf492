//! Deletes a file that is damaged or has filled its disk. An empty cache is always right, and the other processes notice that the
//! file is gone.

use std::fs;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::error::Failure;
use crate::file::{APPLICATION_ID, Identity, identity_of};

/// Where SQLite's header has the id of the application.
const APPLICATION_ID_AT: usize = 68;

/// Whether deleting the file ends this failure, and loses nobody's data.
pub(crate) fn is_remedy(failure: &Failure, path: &Path) -> bool {
    failure.is_damage_or_full_disk() && path.is_file() && is_ours_or_blank(path).unwrap_or(false)
}

/// `failed` is the file that was at the path before the failure. Another process may have replaced it since.
pub(crate) fn discard(failure: &Failure, path: &Path, failed: Option<Identity>) -> bool {
    is_remedy(failure, path) && (identity_of(path) != failed || fs::remove_file(path).is_ok())
}

fn is_ours_or_blank(path: &Path) -> std::io::Result<bool> {
    let mut file = BufReader::new(fs::File::open(path)?);
    let mut start = Vec::new();
    file.by_ref().take(APPLICATION_ID_AT as u64 + 4).read_to_end(&mut start)?;
    // What is left of a database that is cut off before its id holds nobody's data.
    let has_our_id = start.get(APPLICATION_ID_AT..).is_none_or(|id| APPLICATION_ID.to_be_bytes().starts_with(id));
    let is_ours = start.starts_with(b"SQLite format 3\0") && has_our_id;
    Ok(is_ours || start.as_slice().chain(file).bytes().all(|byte| matches!(byte, Ok(0))))
}
