use std::borrow::Cow;
use std::fmt;

use smallvec::SmallVec;

use crate::key::Digest;

/// The most tags that one entry may carry.
pub(crate) const MAX_TAGS: usize = 4_096;

/// A label that entries carry, so that they can be invalidated together.
///
/// A tag is its text. Strings are tags, and deriving `Tag` declares the text once, so that a typo
/// does not compile:
///
/// ```
/// use cache_core::{Cache, Tag, cached};
///
/// #[derive(Tag)]
/// #[tag("product:{tenant}:{id}")]
/// struct ProductTag<'a> {
///     tenant: &'a str,
///     id: u64,
/// }
///
/// #[cached(ttl = "5m", tags(ProductTag { tenant, id }))]
/// async fn title(tenant: &str, id: u64) -> String {
///     format!("product {id} of {tenant}")
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// title("acme", 42).await;
/// Cache::global().invalidate_tag(ProductTag { tenant: "acme", id: 42 }).await?;
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tag",
    label = "expected a string or a type that derives `Tag`",
    note = "write a template such as \"product:{{id}}\", or add `#[derive(Tag)]` and `#[tag(\"…\")]` to the type"
)]
pub trait Tag {
    /// The text of the tag. Only its digest leaves the pod.
    fn text(&self) -> Cow<'_, str>;
}

impl Tag for str {
    fn text(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl Tag for String {
    fn text(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl Tag for Cow<'_, str> {
    fn text(&self) -> Cow<'_, str> {
        Cow::Borrowed(self)
    }
}

impl Tag for fmt::Arguments<'_> {
    fn text(&self) -> Cow<'_, str> {
        self.to_string().into()
    }
}

impl<T: Tag + ?Sized> Tag for &T {
    fn text(&self) -> Cow<'_, str> {
        T::text(self)
    }
}

pub(crate) fn digest_of(tag: &(impl Tag + ?Sized)) -> Digest {
    Digest::of(&[b"tag", tag.text().as_bytes()])
}

/// An entry's tags. Collect them from an iterator, or add them one by one.
#[derive(Clone, Default)]
pub struct Tags {
    /// Sorted, and without repeats.
    digests: SmallVec<[Digest; 1]>,
    /// For `explain`. Each ends with [`END_OF_TEXT`].
    texts: SmallVec<[u8; 32]>,
}

/// UTF-8 has no such byte.
const END_OF_TEXT: u8 = 0xff;

impl Tags {
    /// Adds a tag.
    #[must_use]
    pub fn with(mut self, tag: impl Tag) -> Self {
        self.add(&tag.text());
        self
    }

    pub(crate) fn add(&mut self, text: &str) {
        // One past the limit is kept, to show that the limit was passed.
        if !self.is_past_limit() {
            let digest = digest_of(text);
            if let Err(index) = self.digests.binary_search(&digest) {
                self.digests.insert(index, digest);
                self.texts.extend_from_slice(text.as_bytes());
                self.texts.push(END_OF_TEXT);
            }
        }
    }

    pub(crate) fn is_past_limit(&self) -> bool {
        self.digests.len() > MAX_TAGS
    }

    pub(crate) fn digests(&self) -> &[Digest] {
        &self.digests
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        let texts = self.texts.split(|byte| *byte == END_OF_TEXT).take(self.digests.len());
        texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect()
    }
}

/// Shows no text, since a tag may hold users' data.
impl fmt::Debug for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tags").field(&self.digests).finish()
    }
}

impl<T: Tag> FromIterator<T> for Tags {
    fn from_iter<I: IntoIterator<Item = T>>(tags: I) -> Self {
        let mut all = Self::default();
        for tag in tags {
            all.add(&tag.text());
            if all.is_past_limit() {
                break;
            }
        }
        all
    }
}
