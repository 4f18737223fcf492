//! Stored bytes end in a CRC-32, because some formats decode a truncated value without complaint.

pub(crate) fn add_checksum(bytes: &mut Vec<u8>) {
    let checksum = crc32fast::hash(bytes);
    bytes.extend(checksum.to_le_bytes());
}

/// `None` if the bytes are damaged.
pub(crate) fn strip_checksum(stored: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = stored.split_last_chunk()?;
    (crc32fast::hash(bytes) == u32::from_le_bytes(*checksum)).then_some(bytes)
}
