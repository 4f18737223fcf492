//! The encoding of keys, seen from outside: which values share an entry, and their names in Redis.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cache_core::{Cache, CacheKey, KeyWriter, Normalized, Policy};
use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::support::*;

/// Any key, as one type.
#[derive(Clone)]
struct Key(Arc<dyn Fn(&mut KeyWriter)>);

impl CacheKey for Key {
    fn write_key(&self, key: &mut KeyWriter) {
        self.0(key);
    }
}

fn key(value: impl CacheKey + 'static) -> Key {
    Key(Arc::new(move |key| key.push(&value)))
}

/// For each key, the place of the first that shares its entry.
fn entries(keys: impl IntoIterator<Item = Key>) -> Vec<usize> {
    let named = Cache::default().named::<Key, usize>("keys", Policy::new(HOUR));
    let first =
        |(place, key)| named.get_or_load_borrowed(&key, async || anyhow::Ok(place)).now_or_never().unwrap().unwrap();
    keys.into_iter().enumerate().map(first).collect()
}

macro_rules! alike {
    ($($value:expr),*) => { assert!(entries([$(key($value)),*]).iter().all(|first| *first == 0), "{}", stringify!($($value),*)) };
}

macro_rules! apart {
    ($($value:expr),*) => { assert!(entries([$(key($value)),*]).iter().enumerate().all(|(place, first)| place == *first), "{}", stringify!($($value),*)) };
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, CacheKey)]
enum Tree {
    Nothing,
    Flag(bool),
    Small(u8),
    Large { number: i64 },
    Text(String),
    Texts(String, String),
    Bytes(Vec<u8>),
    Maybe(Option<Option<Box<Tree>>>),
    Either(Result<Box<Tree>, Box<Tree>>),
    Lists(Vec<Tree>, Vec<Tree>),
    Set(BTreeSet<Tree>),
    Map(BTreeMap<Tree, Tree>),
}

/// From few and small parts, some of them the encoding's own markers, so that near misses are common.
fn trees() -> impl Strategy<Value = Tree> {
    let (text, byte) = ("[a\\x00\\x01\\x0f]{0,3}", || prop::sample::select(vec![0_u8, 1, 3, 15, 16]));
    let leaf = prop_oneof![
        Just(Tree::Nothing),
        any::<bool>().prop_map(Tree::Flag),
        byte().prop_map(Tree::Small),
        (-1..2_i64).prop_map(|number| Tree::Large { number }),
        text.prop_map(Tree::Text),
        (text, text).prop_map(|(a, b)| Tree::Texts(a, b)),
        prop::collection::vec(byte(), 0..4).prop_map(Tree::Bytes),
    ];
    leaf.prop_recursive(3, 8, 2, |tree| {
        let (boxed, list) = (tree.clone().prop_map(Box::new), prop::collection::vec(tree.clone(), 0..3));
        prop_oneof![
            prop::option::of(prop::option::of(boxed.clone())).prop_map(Tree::Maybe),
            prop::result::maybe_ok(boxed.clone(), boxed).prop_map(Tree::Either),
            (list.clone(), list).prop_map(|(a, b)| Tree::Lists(a, b)),
            prop::collection::btree_set(tree.clone(), 0..3).prop_map(Tree::Set),
            prop::collection::btree_map(tree.clone(), tree, 0..3).prop_map(Tree::Map),
        ]
    })
}

#[tokio::test]
async fn values_share_an_entry_exactly_when_they_are_equal() {
    let mut runner = TestRunner::new_with_rng(Config::default(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let strategy = trees();
    let values: Vec<_> = (0..20_000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    let mut first_equal = BTreeMap::new();
    for ((place, value), first) in values.iter().enumerate().zip(entries(values.iter().cloned().map(key))) {
        assert_eq!(first, *first_equal.entry(value).or_insert(place), "{value:?} and {:?}", values[first]);
    }
    assert!((5_000..19_000).contains(&first_equal.len()), "{} distinct values", first_equal.len());
}

#[tokio::test]
async fn borrowed_and_owned_forms_are_one_key() {
    alike!("a", String::from("a"), Box::<str>::from("a"), Arc::<str>::from("a"), Cow::Borrowed("a"));
    alike!([1_u8, 2], &[1_u8, 2][..], vec![1_u8, 2], VecDeque::from([1_u8, 2]), bytes::Bytes::from_static(&[1, 2]));
    alike!(Path::new("a/b"), PathBuf::from("a/b"));
    alike!(HashSet::from([1, 2, 3]), BTreeSet::from([3, 2, 1]));
    alike!(HashMap::from([("a", 1), ("b", 2)]), BTreeMap::from([("b", 2), ("a", 1)]));
    alike!(7_u64, 7_usize, std::num::NonZero::new(7_u64).unwrap());
    apart!("a", 'a', b"a", Path::new("a"), 97_u8, 97_i8, [1, 2], [2, 1], BTreeSet::from([1, 2]));
}

#[tokio::test]
async fn every_nan_is_one_key_and_the_zeros_are_two() {
    alike!(f64::NAN, -f64::NAN, f64::from_bits(f64::NAN.to_bits() + 1));
    apart!(0.0, -0.0, 0.0_f32, f64::NAN, f64::INFINITY);
}

#[tokio::test]
async fn json_is_keyed_whatever_its_order_and_text_by_its_normal_form() {
    let parse = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_ne!(parse(r#"{"a":1,"b":2}"#).to_string(), parse(r#"{"b":2,"a":1}"#).to_string(), "`preserve_order` is on");
    alike!(parse(r#"{"a":1,"b":{"c":2,"d":3}}"#), parse(r#"{ "b": {"d":3, "c":2}, "a": 1 }"#));
    apart!(
        json!(1),
        json!(1.0),
        json!("1"),
        json!([1]),
        json!(null),
        json!({}),
        json!([]),
        json!({"a": null}),
        json!(u64::MAX),
        json!(-1)
    );
    alike!(Normalized("caf\u{e9} au lait"), Normalized("\tcafe\u{301}\u{a0} au\r\nlait "));
    apart!(Normalized("a b"), Normalized("A b"), Normalized("ab"), Normalized("\u{fb01}"), Normalized("fi"));
}

#[derive(CacheKey)]
struct Search<T, Context> {
    text: T,
    #[cache_key(with = lowercase)]
    locale: &'static str,
    #[cache_key(skip)]
    _context: Context,
}

fn lowercase(locale: &str, key: &mut KeyWriter) {
    key.push(&locale.to_lowercase());
}

#[tokio::test]
async fn a_derived_key_has_every_field_that_is_not_skipped() {
    struct NotAKey;
    let search = |text, locale| Search { text, locale, _context: NotAKey };
    alike!(search("pen", "en"), search("pen", "EN"), Search { text: "pen", locale: "en", _context: 5 });
    apart!(search("pen", "en"), search("ink", "en"), search("pen", "de"));
}

/// A change here makes every pod of the next release miss, and ignore this one's invalidations.
#[tokio::test]
async fn digests_are_pinned() {
    let date = time::Date::from_ordinal_date(2024, 60).unwrap();
    let moment = chrono::DateTime::from_timestamp(1_709_164_800, 5).unwrap();
    let samples = [
        (
            "scalars",
            key((
                (true, 'é', 1_u8, 2_u16, 3_u32, 4_u64, 5_u128, 6_usize),
                (-1_i8, -2_i16, -3, -4_i64, -5_i128, -6_isize),
            )),
        ),
        ("floats", key((1.5_f32, -0.0, f64::NAN))),
        ("text", key(("acme", Path::new("a/b"), Normalized(" a  b ")))),
        ("choices", key((None::<u8>, Some(1), Ok::<u8, u8>(1), Err::<u8, u8>(1), 1..2, 1..=2))),
        ("collections", key((b"ab", ["a", "b"], HashSet::from([1, 2, 3]), HashMap::from([("a", 1), ("b", 2)])))),
        ("addresses", key((IpAddr::from([10, 0, 0, 1]), "[::1]:80".parse::<SocketAddr>().unwrap()))),
        ("durations", key((Duration::new(1, 2), UNIX_EPOCH - Duration::from_secs(1)))),
        ("derived", key((Search { text: 1, locale: "EN", _context: () }, Tree::Large { number: 1 }, Tree::Nothing))),
        ("uuid and url", key((uuid::Uuid::from_u128(1), url::Url::parse("https://shop.test/a").unwrap()))),
        ("decimal", key(rust_decimal::Decimal::new(-150, 2))),
        ("chrono", key((moment, moment.date_naive(), chrono::TimeDelta::seconds(1)))),
        ("time", key((date, date.midnight(), date.midnight().assume_utc(), time::Duration::SECOND))),
        ("json", key(json!({"b": [1, 2.5, "c"], "a": null, "d": true}))),
    ];
    let (fleet, mut digests) = (Fleet::redis(), String::new());
    let named = fleet.cache().await.named::<Key, ()>("golden", Policy::new(HOUR));
    for (label, key) in samples {
        named.set(&key, ()).await.unwrap();
        digests += &format!("{} {label}\n", fleet.server().keys("*:value").concat());
        named.invalidate(&key).await.unwrap();
    }
    assert_eq!(digests, include_str!("fixtures/1/digests.txt"));
}
