use unicode_normalization::UnicodeNormalization;

use super::{CacheKey, KeyWriter};

/// Text that is keyed by its normal form: Unicode NFC, trimmed, with each run of white space
/// folded to one space. Letter case is kept.
///
/// Use it for prose, such as a question to a model. Do not use it where white space carries
/// meaning, as in source code, YAML, tables or verse, or where the answer quotes or counts the
/// exact characters: texts that differ only in those ways would share one answer.
///
/// ```
/// use cache_core::{Normalized, cached};
///
/// #[cached(ttl = "1h")]
/// async fn answer(question: Normalized<&str>) -> String {
///     format!("an answer to {:?}", question.0)
/// }
///
/// # #[tokio::main] async fn main() {
/// let first = answer(Normalized("Is it  in stock?")).await;
/// assert_eq!(answer(Normalized(" Is it in\nstock? ")).await, first);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Normalized<T>(pub T);

impl<T: AsRef<str>> CacheKey for Normalized<T> {
    fn write_key(&self, key: &mut KeyWriter) {
        let text = self.0.as_ref();
        key.too_long |= text.len() > super::MAX_KEY_BYTES;
        if key.too_long {
            return;
        }
        key.group(|key| {
            for word in text.split_whitespace() {
                for c in word.nfc().chain([' ']) {
                    key.bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        });
    }
}
