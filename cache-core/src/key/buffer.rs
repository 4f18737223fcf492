//! Where a key is written: on the stack while it is short, then in a buffer that the thread reuses.

use std::cell::Cell;
use std::thread::LocalKey;

/// The most bytes that the components of one key may encode to.
pub(super) const MAX_KEY_BYTES: usize = 4 << 20;

pub(crate) const SHORT: usize = 32;

/// Most keys of a layer fit in this.
const USUAL_URL_KEY: usize = 192;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A key's bytes. A short one is padded with zeros, so that it is hashed and compared in whole words.
#[derive(Clone, Copy)]
pub(crate) enum Encoded<'a> {
    Short(&'a [u8; SHORT], u8),
    Long(&'a [u8]),
}

impl<'a> Encoded<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Short(padded, length) => &padded[..length.into()],
            Self::Long(bytes) => bytes,
        }
    }
}

#[derive(Default)]
pub(super) struct Buffer {
    short: [u8; SHORT],
    length: usize,
    /// Has all the bytes once they are more than [`SHORT`].
    long: Option<Vec<u8>>,
}

impl Buffer {
    /// For a key that is to be kept, and so needs an allocation of its own anyway.
    #[inline]
    pub fn on_heap() -> Self {
        Self { short: [0; SHORT], length: 0, long: Some(Vec::with_capacity(USUAL_URL_KEY)) }
    }

    #[inline]
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.long.take().unwrap_or_else(|| self.short[..self.length].to_vec())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn extend(&mut self, more: &[u8]) {
        let end = self.length + more.len();
        if end <= SHORT && self.long.is_none() {
            let (whole, rest) = more.as_chunks();
            for (index, word) in whole.iter().enumerate() {
                self.merge(self.length + 8 * index, u64::from_le_bytes(*word));
            }
            if !rest.is_empty() {
                self.merge(end - rest.len(), rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)));
            }
        } else {
            match &mut self.long {
                Some(long) => long.extend_from_slice(more),
                None => self.long = Some(spilled(self.short, self.length, more)),
            }
        }
        self.length = end;
    }

    /// Writes whole words only. A processor stalls on reading a word that was just written in pieces.
    #[inline(always)]
    fn merge(&mut self, at: usize, bytes: u64) {
        let (shifted, (words, _)) = (u128::from(bytes) << (at % 8 * 8), self.short.as_chunks_mut());
        for (index, part) in [(at / 8, shifted as u64), (at / 8 + 1, (shifted >> 64) as u64)] {
            if let Some(word) = words.get_mut(index) {
                *word = (u64::from_le_bytes(*word) | part).to_le_bytes();
            }
        }
    }

    #[inline]
    pub fn encoded(&self) -> Encoded<'_> {
        self.long.as_deref().map_or(Encoded::Short(&self.short, self.length as u8), Encoded::Long)
    }

    #[inline]
    pub fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.long {
            Some(long) => long,
            None => &mut self.short[..self.length],
        }
    }
}

/// It takes the short key by value, so that the compiler can keep that in registers.
#[inline(never)]
fn spilled(short: [u8; SHORT], length: usize, more: &[u8]) -> Vec<u8> {
    let mut long = SCRATCH.try_with(Cell::take).unwrap_or_default();
    long.extend_from_slice(&short);
    long.truncate(length);
    long.extend_from_slice(more);
    long
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(long) = self.long.take() {
            recycle(&SCRATCH, long);
        }
    }
}

/// Lends an empty buffer beside the key's own.
pub(super) fn with_spare(work: impl FnOnce(&mut Vec<u8>)) {
    let mut spare = SPARE.try_with(Cell::take).unwrap_or_default();
    work(&mut spare);
    recycle(&SPARE, spare);
}

fn recycle(home: &'static LocalKey<Cell<Vec<u8>>>, mut long: Vec<u8>) {
    if long.len() <= MAX_KEY_BYTES {
        long.clear();
        // This fails only while the thread is ending, when the buffer will not be needed again.
        _ = home.try_with(|home| home.set(long));
    }
}
