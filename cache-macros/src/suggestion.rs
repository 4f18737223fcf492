//! Help for a misspelled name.

/// Ends a message about an unknown name with the known one that is closest, or with all of them.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&unknown.to_lowercase(), name);
    let closest = known.iter().min_by_key(|name| distance(name));
    match closest {
        None => String::new(),
        Some(name) if distance(name) <= 1 + name.len() / 5 => format!("; did you mean `{name}`?"),
        Some(_) => format!("; expected one of `{}`", known.join("`, `")),
    }
}
