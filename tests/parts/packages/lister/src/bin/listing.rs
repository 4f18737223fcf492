//! Checks that a new listing of a crate's API keeps all that a release promised, and with `--bless`
//! stores it. `tests/parts/packages/run` runs it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, bail};
use clap::Parser;
use regex::{Captures, Regex};

/// A path into one of the toolkit's crates: the crate, the modules, and then a type or a trait.
/// It need not begin a word, since the listing writes the bound `Item: Tag` with nothing between the two.
static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(cache_\w+)((?:::[a-z_]\w*)*)::([A-Z]\w*)").unwrap());

/// A function that belongs to a module, and not to the impl or trait above it.
static FREE_FUNCTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"fn cache_\w+(::[a-z_]\w*)+[<(]").unwrap());

/// An impl that no program can depend on: it says that a trait is absent, or its trait is unstable.
static NO_PROMISE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" (!core::\S+|core::marker::(Freeze|UnsafeUnpin)) for ").unwrap());

#[derive(Parser)]
struct Arguments {
    /// The listing of the release
    released: PathBuf,
    /// The listing of this tree
    new: PathBuf,
    /// Copies the new listing to this file, unless it lacks a released line
    #[arg(long, value_name = "FILE")]
    bless: Option<PathBuf>,
}

/// One line of a listing. A method comes with the first line of its impl, which holds its bounds.
/// These are compared as sets, so it does not matter how methods are split among equal impls.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Promise {
    line: String,
    within: Option<String>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let released = promises(&read(&arguments.released)?);
    let listing = read(&arguments.new)?;
    let new = promises(&listing);

    let mut missing = String::new();
    for promise in released.iter().filter(|promise| !is_kept(promise, &new)) {
        missing += &format!("\n  {}", promise.line);
        if let Some(header) = &promise.within {
            missing += &format!("\n    in {header}");
        }
    }
    if !missing.is_empty() {
        bail!("the API may only grow, and these released lines are gone or changed. Put them back:{missing}");
    }
    if let Some(path) = &arguments.bless {
        fs::write(path, listing).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn is_kept(promise: &Promise, new: &BTreeSet<Promise>) -> bool {
    if new.contains(promise) {
        return true;
    }
    // An impl that has lost its conditions, as `Send` can, still holds for every type that it did.
    match promise.line.split_once(" where ") {
        Some((unconditional, _)) if promise.line.starts_with("impl") => {
            new.contains(&Promise { line: unconditional.to_owned(), within: None })
        }
        _ => false,
    }
}

fn promises(listing: &str) -> BTreeSet<Promise> {
    let public_modules: BTreeSet<&str> = listing.lines().filter_map(|line| line.strip_prefix("pub mod ")).collect();
    let mut promises = BTreeSet::new();
    let mut current_impl = None;
    for line in listing.lines() {
        let is_method = line.contains(" fn ") && !FREE_FUNCTION.is_match(line);
        if line.starts_with("impl") {
            current_impl = Some(line);
        } else if !is_method && !line.starts_with("pub type ") && !line.starts_with("pub const ") {
            current_impl = None;
        }
        let within = current_impl.filter(|_| is_method);
        let header = within.unwrap_or(line);
        if header.starts_with("impl") && (NO_PROMISE.is_match(header) || names_private_item(header, &public_modules)) {
            continue;
        }
        promises.insert(Promise {
            line: without_foreign_modules(line, &public_modules),
            within: within.map(|header| without_foreign_modules(header, &public_modules)),
        });
    }
    promises
}

/// Rustdoc spells a public item of the listed crate by its public path, so any other is unnameable.
fn names_private_item(line: &str, public_modules: &BTreeSet<&str>) -> bool {
    PATH.captures_iter(line).any(|path| {
        let module = format!("{}{}", &path[1], &path[2]);
        public_modules.contains(&path[1]) && !public_modules.contains(module.as_str())
    })
}

/// Rustdoc spells an item of another crate by the private module that defines it, which may move.
/// That crate's own listing pins the public path.
fn without_foreign_modules(line: &str, public_modules: &BTreeSet<&str>) -> String {
    let shorten = |path: &Captures| {
        if public_modules.contains(&path[1]) { path[0].to_owned() } else { format!("{}::{}", &path[1], &path[3]) }
    };
    PATH.replace_all(line, shorten).into_owned()
}
