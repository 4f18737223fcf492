//! Finds the name that an operator means.

use std::collections::BTreeSet;

use super::error::FleetError;

/// The exact name, or else the only one that differs just in letter case or by a longer path.
pub(super) fn resolve(name: &str, known: &BTreeSet<&str>, unanswered: usize) -> Result<String, FleetError> {
    if known.contains(name) {
        return Ok(name.to_owned());
    }
    let wanted = name.trim().to_lowercase();
    let is_meant = |other: &&&str| {
        other.to_lowercase().strip_suffix(&wanted).is_some_and(|start| start.is_empty() || start.ends_with("::"))
    };
    let mut candidates = Vec::from_iter(known.iter().filter(is_meant).map(|other| (*other).to_owned()));
    let is_whole = |other: &String| other.to_lowercase() == wanted;
    if candidates.iter().any(is_whole) {
        candidates.retain(is_whole);
    }
    let name = name.to_owned();
    match candidates.len() {
        0 => Err(FleetError::UnknownName {
            name,
            known: known.iter().map(|other| (*other).to_owned()).collect(),
            unanswered,
        }),
        1 => Ok(candidates.remove(0)),
        _ => Err(FleetError::AmbiguousName { name, candidates }),
    }
}
