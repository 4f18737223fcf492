//! The identifiers of keys, tags and loads that are sent to other pods.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;
use sha2::{Digest as _, Sha256};

/// A SHA-256 digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest(#[serde(with = "serde_bytes")] [u8; 32]);

impl Digest {
    /// Each part is length-prefixed, so no two lists of parts run together.
    pub(crate) fn of(parts: &[&[u8]]) -> Self {
        let mut sha = Sha256::new();
        for part in parts {
            sha.update((part.len() as u64).to_le_bytes());
            sha.update(part);
        }
        Self(sha.finalize().into())
    }

    pub(crate) fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Lends its hexadecimal digits.
    pub(crate) fn with_text<R>(&self, read: impl FnOnce(&str) -> R) -> R {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).expect("each byte has two digits");
        read(str::from_utf8(&text).expect("digits are ASCII"))
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.as_number())
    }

    pub(crate) fn as_number(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

/// The start of a digest, which is all that memory keeps of it. It is used only to find what to
/// invalidate, so a collision just removes one entry too many.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Fingerprint(NonZeroU64);

impl Fingerprint {
    pub fn of(number: u64) -> Self {
        Self(NonZeroU64::new(number).unwrap_or(NonZeroU64::MAX))
    }

    #[inline]
    pub fn half(self) -> u32 {
        self.0.get() as u32
    }
}

/// Stands for the code that makes a name's values: the name, the shape of the values, and the function's tokens or
/// its `version`. Builds of the same source agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CodeFingerprint(pub u64);

impl CodeFingerprint {
    pub fn new(hash: u64, has_version: bool) -> Self {
        Self(hash << 1 | u64::from(has_version))
    }

    /// A version may come from a setting. Without one, all pods that run one executable have the same fingerprint.
    pub fn has_version(self) -> bool {
        self.0 & 1 == 1
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.as_number());
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// A value that no other pod, load or tag version has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "ByteArray<16>", into = "ByteArray<16>")]
pub(crate) struct Token(u128);

impl Token {
    pub fn new() -> Self {
        // Use the operating system's randomness, because other generators get the same seed in identical containers.
        static SEED: LazyLock<u128> = LazyLock::new(|| {
            // The top byte stays zero, so that a pod's tokens only grow.
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes[..15]).expect("the operating system provides random bytes");
            u128::from_le_bytes(bytes)
        });
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self::numbered(*SEED, std::process::id(), ISSUED.fetch_add(1, Ordering::SeqCst))
    }

    /// A forked process has its parent's seed and count, so its id is part of each token. Copies of a machine that
    /// start from one snapshot have the same id too, so the lowest bits are drawn anew each time.
    fn numbered(seed: u128, process: u32, number: u64) -> Self {
        const DRAWN_BITS: u32 = 28;
        let drawn = getrandom::u32().expect("the operating system provides random bytes") >> (u32::BITS - DRAWN_BITS);
        Self((seed ^ (u128::from(process) << 72)) + (u128::from(number) << DRAWN_BITS) + u128::from(drawn))
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// A process's tokens count up from one random number.
    pub fn is_from_same_process(self, other: Self) -> bool {
        self.0.abs_diff(other.0) <= u128::from(u64::MAX)
    }

    /// A token that changes whenever either of the two is replaced by a new one.
    pub fn combined_with(self, other: Self) -> Self {
        // One pod's tokens differ in their low bits alone, so a plain XOR could give the same for two pairs.
        Self(self.0 ^ other.0.rotate_left(64))
    }
}

impl From<ByteArray<16>> for Token {
    fn from(bytes: ByteArray<16>) -> Self {
        Self::from_bytes(bytes.into_array())
    }
}

impl From<Token> for ByteArray<16> {
    fn from(token: Token) -> Self {
        Self::new(token.to_bytes())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Token {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_process_do_not_repeat_its_tokens() {
        let tokens = |process| [0, 1, 2].map(|number| Token::numbered(7 << 100, process, number));
        let (parent, child, restored) = (tokens(40), tokens(41), tokens(40));
        assert!(parent.is_sorted() && parent[0].is_from_same_process(parent[2]));
        assert!(child.iter().all(|token| !token.is_from_same_process(parent[0])));
        assert_ne!(parent, restored);
    }
}
