//! `rmp-serde` is the reference for MessagePack, so the two must read any bytes alike.

use std::ffi::CString;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::value::samples::{Tree, tree};
use crate::value::{Codec, MessagePack};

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
