use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use smallvec::SmallVec;

use crate::key::Digest;

/// The most tags that one entry may carry.
pub(crate) const MAX_TAGS: usize = 4_096;

pub(crate) const TOO_MANY_TAGS: &str = "the entry has more than 4,096 tags";

/// Begins the tag that every write to a table invalidates. No tag that a person writes has this character.
const TABLE: &str = "\u{1f}table ";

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
    digest_of_text(tag.text().as_bytes())
}

fn digest_of_text(text: &[u8]) -> Digest {
    Digest::of(&[b"tag", text])
}

/// `name` may have a schema, quotes and capitals, as in SQL.
pub(crate) fn table_tag(name: &str) -> String {
    let parts = Vec::from_iter(name.split('.').map(|part| part.trim().trim_matches('"').replace("\"\"", "\"")));
    format!("{TABLE}{}", parts.join(".").to_ascii_lowercase())
}

pub(super) fn table_in(tag: &str) -> Option<&str> {
    tag.strip_prefix(TABLE)
}

/// An entry's tags. Collect them from an iterator, or add them one by one.
#[derive(Clone, Default)]
pub struct Tags {
    /// Without repeats. The program's own are sorted, and are followed by those that the cache has added.
    digests: SmallVec<[Digest; 1]>,
    added: usize,
    /// Of the program's own. Each ends with [`END_OF_TEXT`].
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

    /// Makes the entry depend on every write to these tables, as [`depends_on_tables`](crate::depends_on_tables) does.
    #[must_use]
    pub fn with_tables(self, tables: impl IntoIterator<Item: AsRef<str>>) -> Self {
        tables.into_iter().fold(self, |tags, table| tags.with(table_tag(table.as_ref())))
    }

    /// Nothing may be added after this.
    pub(super) fn extend_with(&mut self, mut implied: Vec<Digest>) {
        implied.sort_unstable();
        implied.dedup();
        implied.retain(|tag| !self.contains(tag));
        self.added = implied.len();
        self.digests.extend(implied);
    }

    pub(crate) fn contains(&self, tag: &Digest) -> bool {
        let (own, added) = self.digests.split_at(self.digests.len() - self.added);
        own.binary_search(tag).is_ok() || added.binary_search(tag).is_ok()
    }

    /// Those that the program gave.
    pub(crate) fn own_digests(&self) -> &[Digest] {
        &self.digests[..self.digests.len() - self.added]
    }

    /// False if no text has a brace or names a table, which is quick to tell.
    pub(super) fn may_be_unusual(&self) -> bool {
        self.texts.iter().any(|byte| *byte == b'{' || *byte == TABLE.as_bytes()[0])
    }

    pub(crate) fn add(&mut self, text: &str) {
        self.add_written(|texts| texts.extend_from_slice(text.as_bytes()));
    }

    /// Makes no string, so a short tag takes no allocation.
    pub(crate) fn add_formatted(&mut self, text: fmt::Arguments<'_>) {
        self.add_written(|texts| texts.write_fmt(text).expect("a `Display` fails only if its writer does"));
    }

    fn add_written(&mut self, write: impl FnOnce(&mut SmallVec<[u8; 32]>)) {
        // One past the limit is kept, to show that the limit was passed.
        if self.is_past_limit() {
            return;
        }
        let start = self.texts.len();
        write(&mut self.texts);
        let digest = digest_of_text(&self.texts[start..]);
        match self.digests.binary_search(&digest) {
            Ok(_) => self.texts.truncate(start),
            Err(index) => {
                self.digests.insert(index, digest);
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

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        let texts = self.texts.split(|byte| *byte == END_OF_TEXT).take(self.own_digests().len());
        texts.filter_map(|text| str::from_utf8(text).ok())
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
