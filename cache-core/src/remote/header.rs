//! Format 2: a value that begins with a header, which cites what the value depends on.
//!
//! Numbers are little-endian.
//!
//! ```text
//! header   = length: u32, body, CRC-32 of the body     (the length counts those two)
//! body     = was_marked: u8, citation*
//! citation = token: 16 bytes, marks: u64, then one of
//!            't', tag: 32 bytes
//!            'k', key: 32 bytes, name
//!            'n', name
//!            's'     the token names a record with further citations, which the keys of a batch share
//!            'c'     the token is zero, and `marks` is the fingerprint of a cached call's code
//!            'e'     the token is zero, and `marks` stands for the executable that has that code
//!            'l'     the token is zero, and `marks` is a hash of the durations that the lifetime came from
//! name     = length: u32, UTF-8
//! ```
//!
//! The value's own bytes and checksum follow, as in format 1.

use std::sync::Arc;

use super::checksum::{add_checksum, strip_checksum};
use super::dependency::{Citation, Dependency, Version};
use super::notice::KeyId;
use crate::key::{CodeFingerprint, Digest, Token};

/// Room for as many tags and keys as an entry may have, with names of 800 bytes.
pub(crate) const MAX_HEADER_BYTES: usize = 4 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// A mark came during the load. The cited versions count it, so they cannot show it.
    pub was_marked: bool,
    pub citations: Vec<Citation>,
    pub shared_set: Option<Token>,
    /// Of the cached calls that made the value.
    pub code: Vec<CodeFingerprint>,
    pub executable: Option<u64>,
    /// For a value that brings its own lifetime: a hash of the durations that its writer had.
    pub terms: Option<u64>,
}

impl Header {
    /// The header and then the value. `None` if the header is past its limit.
    pub fn before(&self, value: &[u8]) -> Option<Vec<u8>> {
        let mut body = vec![u8::from(self.was_marked)];
        for citation in &self.citations {
            write_citation(&mut body, citation)?;
        }
        if let Some(token) = self.shared_set {
            write_item(&mut body, Version { token, marks: 0 }, b's');
        }
        let others = [(b'e', self.executable), (b'l', self.terms)].map(|(kind, number)| Some((kind, number?)));
        for (kind, number) in self.code.iter().map(|code| (b'c', code.0)).chain(others.into_iter().flatten()) {
            write_item(&mut body, Version { token: Token::from_bytes([0; 16]), marks: number }, kind);
        }
        add_checksum(&mut body);
        let length = length_of(&body)?;
        Some([&length, body.as_slice(), value].concat())
    }

    /// Takes the header off the front of `bytes`. `None` if it is damaged.
    pub fn take_from(bytes: &mut Vec<u8>) -> Option<Self> {
        let mut rest = Reader(bytes);
        let mut body = Reader(strip_checksum(rest.with_length()?)?);
        let [was_marked] = body.array()?;
        let mut header = Self { was_marked: was_marked != 0, ..Self::default() };
        while !body.0.is_empty() {
            body.add_item_to(&mut header)?;
        }
        let length = bytes.len() - rest.0.len();
        bytes.drain(..length);
        Some(header)
    }
}

fn write_item(body: &mut Vec<u8>, version: Version, kind: u8) {
    body.extend(version.token.to_bytes());
    body.extend(version.marks.to_le_bytes());
    body.push(kind);
}

fn write_citation(body: &mut Vec<u8>, Citation { dependency, version }: &Citation) -> Option<()> {
    let (kind, digest, name) = match dependency {
        Dependency::Tag(tag) => (b't', Some(tag), None),
        Dependency::Key(key) => (b'k', Some(&key.digest), Some(&key.name)),
        Dependency::Name(name) => (b'n', None, Some(name)),
    };
    write_item(body, *version, kind);
    if let Some(digest) = digest {
        body.extend(digest.as_bytes());
    }
    if let Some(name) = name {
        body.extend(length_of(name.as_bytes())?);
        body.extend(name.as_bytes());
    }
    Some(())
}

fn length_of(bytes: &[u8]) -> Option<[u8; 4]> {
    let fits = bytes.len() + size_of::<u32>() <= MAX_HEADER_BYTES;
    fits.then(|| (bytes.len() as u32).to_le_bytes())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn with_length(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    fn name(&mut self) -> Option<Arc<str>> {
        str::from_utf8(self.with_length()?).ok().map(Arc::from)
    }

    fn add_item_to(&mut self, header: &mut Header) -> Option<()> {
        let token = Token::from_bytes(self.array()?);
        let marks = u64::from_le_bytes(self.array()?);
        let dependency = match self.array()? {
            [b't'] => Dependency::Tag(Digest::from_bytes(self.array()?)),
            [b'k'] => {
                let digest = Digest::from_bytes(self.array()?);
                Dependency::Key(Arc::new(KeyId { name: self.name()?, digest }))
            }
            [b'n'] => Dependency::Name(self.name()?),
            [b's'] => {
                header.shared_set = Some(token);
                return Some(());
            }
            [b'c'] => {
                header.code.push(CodeFingerprint(marks));
                return Some(());
            }
            [b'e'] => {
                header.executable = Some(marks);
                return Some(());
            }
            [b'l'] => {
                header.terms = Some(marks);
                return Some(());
            }
            _ => return None,
        };
        header.citations.push(Citation { dependency, version: Version { token, marks } });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_reads_back_and_any_damage_to_it_is_noticed() {
        let digest = Digest::of(&[b"any"]);
        let key = Arc::new(KeyId { name: "naïve name".into(), digest });
        let cite = |dependency| Citation { dependency, version: Version { token: Token::new(), marks: 3 } };
        let citations = [Dependency::Tag(digest), Dependency::Key(key), Dependency::Name("".into())].map(cite);
        let header = Header {
            was_marked: true,
            citations: citations.into(),
            shared_set: Some(Token::new()),
            code: vec![CodeFingerprint(7)],
            executable: Some(9),
            terms: Some(8),
        };

        let mut bytes = header.before(b"value").unwrap();
        for at in 0..bytes.len() - b"value".len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!(Header::take_from(&mut flipped), None, "flipped at {at}");
            assert_eq!(Header::take_from(&mut bytes[..at].to_vec()), None, "cut at {at}");
        }
        assert_eq!(Header::take_from(&mut bytes), Some(header));
        assert_eq!(bytes, b"value");
    }
}
