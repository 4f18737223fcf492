//! What can be learned about a type parameter at run time, where no bound says more.

use std::any::type_name;
use std::hash::BuildHasher;
use std::mem::discriminant;

/// Tells the variants of an enum apart. It means nothing for other types.
pub(super) fn variant_of<T>(value: &T) -> u64 {
    foldhash::fast::FixedState::default().hash_one(discriminant(value))
}

/// Whether a value is of the same enum and variant as `sample`, whatever their type arguments.
///
/// The sample comes from the same compiler, so this assumes neither how an enum's path is printed
/// nor how its variants are numbered.
pub(super) fn is_variant<Sample>(type_of_value: &str, variant: impl Fn() -> u64, sample: &Sample) -> bool {
    let family = type_name::<Sample>().as_bytes().split_inclusive(|byte| *byte == b'<').next();
    family.is_some_and(|family| type_of_value.as_bytes().starts_with(family)) && variant() == variant_of(sample)
}

/// Whether a type is built from the standard library's alone.
pub(super) fn is_standard(name: &str) -> bool {
    let mut paths = name.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    paths.all(|path| path.split_once("::").is_none_or(|(krate, _)| ["core", "alloc", "std"].contains(&krate)))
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

    fn is_err<T>(value: &T) -> bool {
        is_variant(type_name::<T>(), || variant_of(value), &Err::<(), ()>(()))
    }

    fn is_none<T>(value: &T) -> bool {
        is_variant(type_name::<T>(), || variant_of(value), &None::<()>)
    }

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
