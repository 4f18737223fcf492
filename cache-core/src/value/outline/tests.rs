#![allow(dead_code, reason = "only the types' shapes are looked at")]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::*;

/// The outline of the type `T` among these items.
macro_rules! outline {
    ($($item:item)*) => {{
        $(#[derive(Deserialize)] $item)*
        of::<T>()
    }};
}

fn of<T: DeserializeOwned>() -> Outline {
    Outline::of(Some(Trace::of::<T>()))
}

/// Like an id or an address that checks its text, and trusts the store to give it a good one.
struct Checked(u64);

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        // An abort, since the tracer would catch a panic.
        Ok(Self(text.parse().unwrap_or_else(|_| std::process::abort())))
    }
}

#[test]
fn any_change_to_a_field_or_a_variant_at_any_depth_changes_the_hash() {
    let outlines = [
        outline! { struct T { id: u64 } },
        outline! { struct T { id: u32 } },
        outline! { struct T { key: u64 } },
        outline! { struct T { id: u64, banned_at: Option<u64> } },
        outline! { struct T { id: u64, banned_at: Option<String> } },
        outline! { struct T { id: u64, banned_at: Option<IpAddr> } },
        outline! { struct T { id: Checked, rows: Vec<Row> } struct Row { a: u8 } },
        outline! { struct T { id: Checked, rows: Vec<Row> } struct Row { a: u8, #[serde(default)] b: u8 } },
        outline! { struct T(HashMap<IpAddr, Row>); struct Row { a: u8 } },
        outline! { struct T(HashMap<IpAddr, Row>); struct Row { a: u8, b: Option<u8> } },
        outline! { struct T(Row, Vec<u8>, (String, Kind)); struct Row { a: u8, k: Kind } enum Kind { A } },
        outline! { struct T(Row, Vec<u8>, (String, Option<Kind>)); struct Row { a: u8, k: Kind } enum Kind { A } },
        outline! { enum T { A, B { x: u8 }, C { x: u8 } } },
        outline! { enum T { A, B { x: u8 }, C { x: u16 } } },
        outline! { enum T { A, B { x: u8 }, C(u8) } },
        outline! { enum T { A, B { x: u8 }, C(u8, u8) } },
        outline! { enum T { A, B { x: u8 }, C(u8, u8), D } },
        outline! { struct T { replies: Vec<T>, parent: Option<Box<T>> } },
        outline! { struct T { replies: Vec<T>, parent: Option<Box<T>>, pinned: bool } },
        outline! { #[serde(transparent)] struct T(Vec<T>); },
    ];
    assert_eq!(HashSet::<u64>::from_iter(outlines.iter().map(|outline| outline.hash)).len(), outlines.len());
    assert!(outlines.iter().all(|outline| !outline.has_opaque_part && outline.hides_fields.is_none()), "{outlines:#?}");
}

#[test]
fn what_serde_does_not_see_leaves_the_hash_alone() {
    let plain = outline! { struct T { name: String, scores: HashMap<u8, Vec<u8>> } };
    let other = outline! { struct T { #[serde(rename = "name")] title: Arc<str>, scores: BTreeMap<u8, Box<[u8]>> } };
    assert_eq!(plain.hash, other.hash);
}

#[test]
fn a_part_that_cannot_be_seen_is_opaque_and_its_size_counts() {
    let outlines = [
        outline! { struct T { #[serde(flatten)] row: Row } struct Row { a: u64 } },
        outline! { struct T { #[serde(flatten)] row: Row } struct Row { a: u64, b: Option<u64> } },
        outline! { #[serde(untagged)] enum T { A { a: u64 } } },
        outline! { #[serde(tag = "type")] enum T { A { a: u64 } } },
        outline! { #[serde(tag = "type")] enum T { A { a: u64, b: Option<u64> } } },
        outline! { #[serde(tag = "type", content = "data")] enum T { A { a: u64 } } },
        outline! { struct T(Checked, u8); },
    ];
    assert_eq!(HashSet::<u64>::from_iter(outlines.iter().map(|outline| outline.hash)).len(), outlines.len());
    assert!(outlines.iter().all(|outline| outline.has_opaque_part), "{outlines:#?}");
}

#[test]
fn a_struct_that_is_larger_than_its_fields_is_named() {
    let hidden = [
        outline! { struct T(Vec<Row>); struct Row { id: u64, #[serde(skip)] is_suspended: bool } },
        outline! { struct T(Row); struct Row { #[serde(alias = "key")] id: u64, #[serde(skip_deserializing)] n: u64 } },
        outline! { struct T(Option<Row>); struct Row(u32, #[serde(skip)] String); },
    ];
    assert_eq!(hidden.map(|outline| outline.hides_fields), [Some("Row"); 3]);
    let padded = outline! { struct T { a: bool, b: u64, c: u16, at: std::time::SystemTime, #[serde(skip)] d: () } };
    assert_eq!(padded.hides_fields, None);
}
