//! A value's bytes as a store has them: compressed if that pays, and with a checksum.
//!
//! ```text
//! payload = bytes, CRC-32
//!         | length: u32, LZ4 block, CRC-32 with every bit flipped
//! ```
//!
//! So a value that is not compressed is as it was in format 1, and pays nothing.

use std::borrow::Cow;

use super::checksum::{add_checksum, strip_checksum};
use crate::value::MAX_VALUE_BYTES;

/// A shorter value saves no packet, and no page of a database.
const LEAST_COMPRESSED: usize = 4 << 10;

/// No block grows by more than this, so a few bytes cannot make a reader allocate much.
const BEST_RATIO: usize = 255;

pub(crate) fn pack(mut bytes: Vec<u8>) -> Vec<u8> {
    let compressed = (bytes.len() >= LEAST_COMPRESSED).then(|| lz4_flex::block::compress(&bytes));
    // Each reader pays for it, so it must save an eighth.
    let Some(block) = compressed.filter(|block| block.len() <= bytes.len() / 8 * 7) else {
        add_checksum(&mut bytes);
        return bytes;
    };
    let mut payload = [&(bytes.len() as u32).to_le_bytes(), block.as_slice()].concat();
    payload.extend((!crc32fast::hash(&payload)).to_le_bytes());
    payload
}

/// `None` if it is damaged, or would be past the limit on a value.
pub(crate) fn unpack(payload: &[u8]) -> Option<Cow<'_, [u8]>> {
    if let Some(bytes) = strip_checksum(payload) {
        return Some(Cow::Borrowed(bytes));
    }
    let (body, _) =
        payload.split_last_chunk().filter(|(body, sum)| !crc32fast::hash(body) == u32::from_le_bytes(**sum))?;
    let (length, block) = body.split_first_chunk()?;
    let length = u32::from_le_bytes(*length) as usize;
    if length > MAX_VALUE_BYTES.min(BEST_RATIO * block.len()) {
        return None;
    }
    let mut bytes = vec![0; length];
    (lz4_flex::block::decompress_into(block, &mut bytes).ok()? == length).then_some(Cow::Owned(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_value_that_shrinks_is_compressed() {
        let mut random = fastrand::Rng::with_seed(0);
        let noise = Vec::from_iter((0..100_000).map(|_| random.u8(..)));
        for (bytes, shrinks) in
            [(vec![7; 4_095], false), (vec![7; 4_096], true), (noise, false), (vec![0; 16 << 20], true)]
        {
            let payload = pack(bytes.clone());
            assert!(if shrinks { payload.len() < bytes.len() / 50 } else { payload.len() == bytes.len() + 4 });
            assert!(unpack(&payload).unwrap() == bytes);
        }
    }

    #[test]
    fn a_payload_that_is_damaged_or_grows_past_the_limit_does_not_open() {
        assert!(unpack(&pack(vec![0; MAX_VALUE_BYTES + 1])).is_none());
        let payload = pack(b"a line of text\n".repeat(500));
        for at in 0..payload.len() {
            assert!(unpack(&payload[..at]).is_none(), "cut at {at}");
            let mut flipped = payload.clone();
            flipped[at] ^= 0x40;
            assert!(unpack(&flipped).is_none(), "flipped at {at}");

            // With a right checksum it may open, to the length that it states.
            flipped.truncate(payload.len() - 4);
            flipped.extend((!crc32fast::hash(&flipped)).to_le_bytes());
            assert!(unpack(&flipped).is_none_or(|bytes| bytes.len() == 7_500), "forged at {at}");
        }
    }

    /// Later releases must open it too.
    #[test]
    fn a_compressed_payload_of_release_0_3_opens() {
        let payload = hex::decode("001000001f070100fffffffffffffffffffffffffffffff560070707070707c171633d").unwrap();
        assert!(*unpack(&payload).unwrap() == [7; 4_096]);
    }
}
