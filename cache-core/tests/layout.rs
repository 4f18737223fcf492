//! The modules of this crate depend one way.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const MODULES: [&str; 16] = [
    "macro_support",
    "feed",
    "fleet",
    "api",
    "raw",
    "engine",
    "control",
    "invalidation",
    "local",
    "remote",
    "value",
    "observe",
    "time",
    "key",
    "runtime",
    "error",
];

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
