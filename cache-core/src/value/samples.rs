//! Random values for the tests of encoding.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One variant for each part of serde's data model.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Tree {
    Unit,
    Unsigned(u8, u16, u32, u64, u128),
    Signed(i8, i16, i32, i64, i128),
    Scalars { flag: bool, single: f32, double: f64, letter: char, nothing: (), marker: Marker },
    Text(String),
    Bytes(CString),
    Address(IpAddr),
    Maybe(Option<Box<Tree>>),
    List(Vec<Tree>),
    Map(BTreeMap<i32, Tree>),
    Record(Box<Record>),
    Extension(Extension),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Marker;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename = "_ExtStruct")]
pub(super) struct Extension((i8, CString));

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    either: Untagged,
    #[serde(flatten)]
    rest: BTreeMap<String, u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Pair(String, Option<bool>),
}

pub(super) fn tree(random: &mut fastrand::Rng, depth: u32) -> Tree {
    // Shifted, so that numbers of every width come up.
    let number = random.i128(..) >> random.u32(..128);
    let text = "é".repeat([0, 1, 2, 4, 8, 20, 200, 40_000][random.usize(..if depth == 0 { 8 } else { 6 })]);
    let length = [0, 1, 3, 17][random.usize(..if depth == 0 { 4 } else { 3 })];
    match random.u8(..if depth < 4 { 12 } else { 8 }) {
        0 => Tree::Unit,
        1 => Tree::Unsigned(number as _, number as _, number as _, number as _, number as _),
        2 => Tree::Signed(number as _, number as _, number as _, number as _, number),
        3 => Tree::Scalars {
            flag: random.bool(),
            single: random.f32(),
            double: random.f64(),
            letter: random.char(..),
            nothing: (),
            marker: Marker,
        },
        4 => Tree::Text(text),
        5 => Tree::Bytes(CString::new(text).unwrap()),
        6 => Tree::Address(IpAddr::from(number.to_be_bytes())),
        7 => Tree::Extension(Extension((number as _, CString::new(text).unwrap()))),
        8 => Tree::Maybe(random.bool().then(|| Box::new(tree(random, depth + 1)))),
        9 => Tree::List((0..length).map(|_| tree(random, depth + 1)).collect()),
        10 => Tree::Map((0..length).map(|key| (key - 1, tree(random, depth + 1))).collect()),
        _ => {
            let either = if random.bool() { Untagged::Number(number as _) } else { Untagged::Pair(text, None) };
            Tree::Record(Box::new(Record { either, rest: BTreeMap::from([("more".to_owned(), number as _)]) }))
        }
    }
}
