//! Decodes MessagePack, and accepts what `rmp-serde` accepts and the escapes of [`pack`](super::pack).
//!
//! A serde decoder is compiled again for every type and every struct in it. That of `rmp-serde` parses
//! inside its generic code, which made it more than half of what a cached function added to a build.
//! Here the [`reader`] parses and is compiled once, and the [`deserializer`] only hands its items on.

mod deserializer;
mod reader;
#[cfg(test)]
mod tests;

pub(super) use self::reader::Reader;
