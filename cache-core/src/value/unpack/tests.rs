//! Release 0.1.0 decodes with `rmp-serde`, so the two must read any bytes alike.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Debug;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::value::{Codec, MessagePack};

/// One variant for each part of serde's data model.
#[derive(Debug, Serialize, Deserialize)]
enum Tree {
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
struct Marker;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename = "_ExtStruct")]
struct Extension((i8, CString));

#[derive(Debug, Serialize, Deserialize)]
struct Record {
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

fn tree(random: &mut fastrand::Rng, depth: u32) -> Tree {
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

/// Returns whether the bytes decode.
#[track_caller]
fn assert_read_alike<T: Debug + Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let mut theirs = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    theirs.set_max_depth(128);
    let Ok(expected) = T::deserialize(&mut theirs) else { return false };
    let ours: T = MessagePack::decode(bytes).unwrap_or_else(|error| panic!("{error}: {expected:?}"));
    assert_eq!(format!("{ours:?}"), format!("{expected:?}"));
    true
}

#[test]
fn whatever_is_written_reads_as_it_did() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        assert!(assert_read_alike::<Tree>(&MessagePack::encode(&tree(&mut random, 0)).unwrap()));
    }
}

#[test]
fn damaged_bytes_never_panic_and_read_as_they_did_if_they_did() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut still_readable = 0;
    for _ in 0..20_000 {
        let mut bytes = MessagePack::encode(&tree(&mut random, 1)).unwrap();
        let cut = &bytes[..random.usize(..bytes.len())];
        assert!(<MessagePack as Codec<Tree>>::decode(cut).is_err());
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        _ = <MessagePack as Codec<Tree>>::decode(&bytes);
        still_readable += usize::from(assert_read_alike::<Tree>(&bytes));
    }
    assert!(still_readable > 1_000, "{still_readable}");
}

#[test]
fn bytes_read_as_a_list_and_unknown_fields_are_skipped() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Narrower {
        kept: Vec<u8>,
    }

    #[derive(Serialize, Deserialize)]
    struct Wider {
        dropped: Vec<Tree>,
        kept: CString,
    }

    let mut random = fastrand::Rng::with_seed(3);
    let wider = Wider { dropped: (0..100).map(|_| tree(&mut random, 1)).collect(), kept: c"kept".into() };
    assert!(assert_read_alike::<Narrower>(&MessagePack::encode(&wider).unwrap()));
}

#[test]
fn the_limit_on_nesting_is_what_it_was() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Nested(Vec<Nested>);

    let nested = |depth: usize| [vec![0x91; depth - 1], vec![0x90]].concat();
    assert!(assert_read_alike::<Nested>(&nested(127)));
    assert!(!assert_read_alike::<Nested>(&nested(128)));
    assert!(<MessagePack as Codec<Nested>>::decode(&nested(128)).is_err());
}
