//! Finds what a value has lost on its way through the store, such as a field with `#[serde(skip)]`.

use foldhash::HashMap;

/// Names the first field that differs between two `{:#?}` texts. It shows no content, which may be a secret.
///
/// The order of lines does not count, since that of a `HashMap` differs from one copy to the next.
pub(super) fn first_difference(original: &str, copy: &str) -> Option<String> {
    let in_text = |text, other| Some(fields_around(text, first_unmatched(text, other)?));
    let path = in_text(original, copy).or_else(|| in_text(copy, original))?;
    Some(if path.is_empty() { "the value itself".to_owned() } else { format!("the field `{}`", path.join(".")) })
}

/// The number of the first line that `other` lacks.
fn first_unmatched(text: &str, other: &str) -> Option<usize> {
    let mut unmatched = HashMap::<&str, isize>::default();
    for line in other.lines() {
        *unmatched.entry(line).or_default() += 1;
    }
    text.lines().position(|line| {
        unmatched.get_mut(line).is_none_or(|count| {
            *count -= 1;
            *count < 0
        })
    })
}

/// The names of the fields that a line is in, from the outermost on.
fn fields_around(text: &str, line: usize) -> Vec<&str> {
    let mut open: Vec<(usize, &str)> = Vec::new();
    for line in text.lines().take(line + 1) {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        open.retain(|(outer, _)| *outer < indent);
        let is_name = |name: &&str| {
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        open.extend(content.split_once(": ").map(|(name, _)| name).filter(is_name).map(|name| (indent, name)));
    }
    open.into_iter().map(|(_, name)| name).collect()
}
