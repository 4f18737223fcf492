//! The modules of this crate depend one way, and so do the files of its engine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const MODULES: [&str; 19] = [
    "macro_support",
    "feed",
    "fleet",
    "api",
    "raw",
    "explain",
    "engine",
    "locks",
    "control",
    "invalidation",
    "local",
    "admission",
    "remote",
    "value",
    "observe",
    "time",
    "key",
    "runtime",
    "error",
];

/// The same for the parts of the engine.
const ENGINE: [&str; 11] =
    ["start", "call", "load", "fetch", "tags", "request", "invalidate", "pod", "flight", "serve", "limits"];

fn source_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| source_files(entry.unwrap().path())).collect();
    }
    Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path))
}

/// What follows each `crate::` outside comments.
fn modules_used(source: &str) -> Vec<String> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.map(|path| path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()).collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = 0;
    for file in source_files(root.clone()).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let level = MODULES.iter().position(|module| *module == top).expect("a new module needs a place in the order");
        for used in modules_used(&fs::read_to_string(&file).unwrap()) {
            assert!(MODULES[level..].contains(&used.as_str()), "{} uses `crate::{used}`", file.display());
            imports += 1;
        }
    }
    assert!(imports > 100, "the search found only {imports} imports");
}

/// The files that a file in the engine's `folder` names, as `folder/file`.
fn engine_files_used(folder: &str, source: &str) -> BTreeSet<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    let word =
        |text: &str| String::from_iter(text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_'));
    let files_in = |folder: &str, path: &str| match path.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').map(|it| format!("{folder}/{}", word(it))).collect(),
        None => vec![format!("{folder}/{}", word(path))],
    };
    let siblings = code.split("super::").skip(1).flat_map(|path| files_in(folder, path));
    let others = code.split("crate::engine::").skip(1).map(|path| path.split_once("::").unwrap());
    siblings.chain(others.flat_map(|(folder, path)| files_in(folder, path))).collect()
}

#[test]
fn the_engines_files_form_no_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let level = |file: &str| {
        let part = file.split('/').next().unwrap();
        ENGINE.iter().position(|known| *known == part).unwrap_or_else(|| panic!("`{part}` needs a place in the order"))
    };
    let mut uses = BTreeMap::new();
    for path in source_files(root.clone()).iter().filter(|it| !it.ends_with("mod.rs") && !it.ends_with("races.rs")) {
        let file = path.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('\\', "/");
        let used = engine_files_used(file.split('/').next().unwrap(), &fs::read_to_string(path).unwrap());
        used.iter().for_each(|used| assert!(level(used) >= level(&file), "{file} uses {used}"));
        uses.insert(file, used);
    }
    let all_used = Vec::from_iter(uses.values().flatten());
    assert!(all_used.len() > 100, "the search found only {} imports", all_used.len());
    all_used.iter().for_each(|used| assert!(uses.contains_key(*used), "name the file that has {used}"));

    // Whatever is left when no file can be taken away is in a circle, or uses one.
    while let Some(leaf) = uses.keys().find(|file| uses[*file].iter().all(|used| !uses.contains_key(used))).cloned() {
        uses.remove(&leaf);
    }
    assert!(uses.is_empty(), "{uses:#?}");
}
