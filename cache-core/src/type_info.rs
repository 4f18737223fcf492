//! What can be learned about a type parameter at run time, where no bound says more.

use std::any::type_name;
use std::hash::BuildHasher;
use std::mem::discriminant;

/// Whether `value` is the `Err` of some `Result`.
pub(crate) fn is_err<T>(value: &T) -> bool {
    is_variant(value, &Err::<(), ()>(()))
}

/// Whether `value` is the `None` of some `Option`.
pub(crate) fn is_none<T>(value: &T) -> bool {
    is_variant(value, &None::<()>)
}

/// Compares with a sample from the same compiler, so it assumes neither how an enum's path is
/// printed nor how its variants are numbered.
fn is_variant<T, Sample>(value: &T, sample: &Sample) -> bool {
    let family = type_name::<Sample>().split_inclusive('<').next();
    let hasher = foldhash::fast::FixedState::default();
    family.is_some_and(|family| type_name::<T>().starts_with(family))
        && hasher.hash_one(discriminant(value)) == hasher.hash_one(discriminant(sample))
}

/// A type's name without module paths, which moves and compiler releases change.
pub(crate) fn without_paths(name: &str) -> String {
    let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    name.split_inclusive(|c| !is_path(c))
        .filter_map(|piece| piece.rsplit("::").next())
        .flat_map(|piece| piece.split_whitespace())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_are_told_apart_whatever_the_layout() {
        assert!(is_err(&Err::<String, u8>(0)) && is_err(&Err::<(), Box<u8>>(Box::new(1))));
        assert!(!is_err(&Ok::<String, u8>(String::new())) && !is_err(&Some(1)) && !is_err(&1));
        assert!(is_none(&None::<String>) && is_none(&None::<Option<bool>>));
        assert!(!is_none(&Some(None::<u8>)) && !is_none(&Ok::<(), ()>(())) && !is_none(&0));
    }

    #[test]
    fn paths_are_stripped_at_every_depth() {
        let name = type_name::<Option<(String, std::sync::Arc<[u8; 2]>)>>();
        assert_eq!(without_paths(name), "Option<(String,Arc<[u8;2]>)>");
    }
}
