//! Encodes values for the store: the bytes of [`MessagePack`](super::MessagePack), extended where those would
//! lose something.
//!
//! MessagePack reserves the byte `0xc1`. Here it is an escape:
//!
//! ```text
//! 0xc1, nil or escape    a `Some` around something that is written as nil
//! 0xc1, bin              a long list of `u8`, whose items would otherwise take up to two bytes each
//! ```
//!
//! Format 1 is plain MessagePack, so a value that has an escape is stored in format 2. As in
//! [`unpack`](super::unpack), the [`writer`] is compiled once, and the [`serializer`] only hands items to it.

mod serializer;
#[cfg(test)]
mod tests;
mod writer;

pub(super) use self::writer::Writer;
