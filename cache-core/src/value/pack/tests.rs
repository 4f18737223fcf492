//! Another pod must get exactly what the loading pod got, and `rmp-serde` whatever has no escape.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::value::codec::{Encoded, encode_exactly};
use crate::value::pack::writer::Writer;
use crate::value::samples::{Tree, tree};
use crate::value::{Codec, MessagePack};

#[track_caller]
fn assert_exact<T: Debug + Serialize + DeserializeOwned>(value: &T) -> Encoded {
    let encoded = encode_exactly(value, Writer::default()).unwrap();
    let copy: T = MessagePack::decode(&encoded.bytes).unwrap();
    assert!(
        format!("{copy:?}") == format!("{value:?}"),
        "{:.300} became {:.300}",
        format!("{value:?}"),
        format!("{copy:?}")
    );
    assert_eq!(encoded.is_extended, encoded.bytes != MessagePack::encode(value).unwrap());
    encoded
}

/// Everything that is written as nil, at each depth of `Option`.
#[derive(Debug, Serialize, Deserialize)]
struct Nils {
    unit: Option<()>,
    nested: Option<Option<Option<bool>>>,
    behind_newtype: Option<Newtype>,
    list: Vec<Option<Option<u8>>>,
    as_keys: BTreeMap<Option<Option<u8>>, ()>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Newtype(Option<u8>);

/// serde reads these through a buffer that does not know the types.
#[derive(Debug, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Only(T),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Only { inner: T },
}

fn nils(random: &mut fastrand::Rng) -> Nils {
    fn maybe<T>(random: &mut fastrand::Rng, value: T) -> Option<T> {
        (random.u8(..4) > 0).then_some(value)
    }
    let byte = |random: &mut fastrand::Rng| random.bool().then(|| random.u8(..));
    let twice = |random: &mut fastrand::Rng| random.bool().then(|| byte(random));
    let flag = maybe(random, true);
    let inner = maybe(random, flag);
    Nils {
        unit: random.bool().then_some(()),
        nested: maybe(random, inner),
        behind_newtype: random.bool().then(|| Newtype(byte(random))),
        list: (0..random.usize(..3)).map(|_| twice(random)).collect(),
        as_keys: (0..random.usize(..3)).map(|_| (twice(random), ())).collect(),
    }
}

#[test]
fn a_value_without_a_nested_nil_has_the_bytes_of_the_first_release() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..3_000 {
        assert!(!assert_exact::<Tree>(&tree(&mut random, 0)).is_extended);
    }
}

#[test]
fn nested_nils_read_back_wherever_they_are() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut extended = 0;
    for _ in 0..2_000 {
        extended += usize::from(assert_exact(&(nils(&mut random), tree(&mut random, 2))).is_extended);
        assert_exact(&Flattened { inner: nils(&mut random) });
        assert_exact(&Untagged::Only(nils(&mut random)));
        assert_exact(&Tagged::Only { inner: nils(&mut random) });
    }
    assert!((1_000..1_950).contains(&extended), "{extended}");
}

#[test]
fn a_long_list_of_bytes_takes_its_own_size_wherever_it_is() {
    let bytes = Vec::from_iter((0..=u8::MAX).cycle().take(100_000));
    let in_map = || BTreeMap::from([("bytes".to_owned(), bytes.clone())]);
    for encoded in [
        assert_exact(&bytes),
        assert_exact(&(Some(Some(bytes.clone())), 1)),
        assert_exact(&vec![bytes.clone()]),
        assert_exact(&Vec::from_iter(bytes.iter().copied().map(Some))),
        assert_exact(&Flattened { inner: in_map() }),
        assert_exact(&Untagged::Only(bytes.clone())),
    ] {
        assert!(encoded.bytes.len() < bytes.len() + 20, "{}", encoded.bytes.len());
    }
}

#[test]
fn other_long_lists_stay_as_they_were() {
    assert!(!assert_exact(&vec![200_u16; 100_000]).is_extended);
    assert!(!assert_exact(&vec![b'a'; 100_000]).is_extended);
    assert!(!assert_exact(&vec![[200_u8; 1]; 100_000]).is_extended);
    assert!(!assert_exact(&[vec![Some(200_u8); 100_000], vec![None]].concat()).is_extended);
}

#[test]
fn endless_escapes_are_refused() {
    assert!(<MessagePack as Codec<Untagged<u8>>>::decode(&vec![0xc1; 1 << 20]).is_err());
}
